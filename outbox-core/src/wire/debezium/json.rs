/// A JSON string as Java's Jackson spells it. One byte's difference in a key would move its
/// aggregate to another partition.
pub(super) fn quoted(text: &str) -> String {
    let mut json = String::with_capacity(text.len() + 2);
    json.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => json.extend(['\\', c]),
            '\u{8}' => json.push_str(r"\b"),
            '\u{c}' => json.push_str(r"\f"),
            '\n' | '\r' | '\t' => json.extend(c.escape_default()),
            ' '..='\u{ffff}' => json.push(c),
            _ => c
                .encode_utf16(&mut [0; 2])
                .iter()
                .for_each(|unit| json += &format!(r"\u{unit:04X}")),
        }
    }
    json.push('"');
    json
}
