//! Inputs without a fuzzer: the examples, cut up and spliced at random.

use std::panic::catch_unwind;

use fastrand::Rng;

use crate::Parser;

const AWKWARD: &[u8] = b"\0\t\r\n \"#%'*,-./0:=>?@[\\]`{|}\xff";

pub fn check(parser: &Parser) {
    let mut rng = Rng::with_seed(1);
    for round in 0..3000 {
        let mut input = parser.examples[round % parser.examples.len()].as_bytes().to_vec();
        for _ in 0..rng.usize(..4) {
            let other = rng.choice(parser.examples).unwrap().as_bytes();
            let (cut, piece) = (stretch(&mut rng, input.len()), stretch(&mut rng, other.len()));
            match rng.u8(..3) {
                0 => drop(input.splice(cut, other[piece].to_vec())),
                1 => input.insert(cut.start, *rng.choice(AWKWARD).unwrap()),
                _ => input.insert(cut.start, rng.u8(..)),
            }
        }
        let input = String::from_utf8_lossy(&input);
        assert!(catch_unwind(|| (parser.property)(&input)).is_ok(), "the input was {input:?}");
    }
}

fn stretch(rng: &mut Rng, length: usize) -> std::ops::Range<usize> {
    let start = rng.usize(..=length);
    start..length.min(start + rng.usize(..12))
}
