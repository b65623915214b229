//! A quick hash for the relay's own bookkeeping. The standard library's costs several times as much,
//! and each event is hashed three times.

/// Any odd number with well-mixed bits will do. This is the fraction of the golden ratio.
const MULTIPLIER: u128 = 0x9e37_79b9_7f4a_7c15;

/// Mixes `text` into `state`, which is a seed or an earlier hash.
pub(crate) fn hash(state: u64, text: &str) -> u64 {
    let mix = |state: u64, word: u64| {
        let product = u128::from(state ^ word) * MULTIPLIER;
        (product >> 64) as u64 ^ product as u64
    };
    let (words, rest) = text.as_bytes().as_chunks();
    let state = words.iter().map(|word| u64::from_le_bytes(*word)).fold(state, mix);
    // The leading one tells where the text ends.
    mix(state, rest.iter().fold(1, |word, byte| word << 8 | u64::from(*byte)))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::hash;

    #[test]
    fn similar_texts_and_their_splits_all_differ_and_spread_over_the_low_bits() {
        let texts = (0..20_000).map(|n| format!("{}{n}", "\0order-of-mine-".repeat(n % 3)));
        let splits = |text: String| [0, 1].map(|at| hash(hash(7, &text[..at]), &text[at..]));
        let hashes: HashSet<u64> = texts.flat_map(splits).collect();
        assert_eq!(hashes.len(), 40_000);
        assert_eq!(HashSet::<u64>::from_iter(hashes.iter().map(|hash| hash % 1024)).len(), 1024);
    }
}
