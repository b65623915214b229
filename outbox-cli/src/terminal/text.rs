use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::time::Duration;

/// False for what a terminal would act on or hide: controls, line breaks, bidi and other format
/// characters. The standard library knows them, and spares accents that follow a letter.
fn is_printable(c: char) -> bool {
    match c.is_ascii() {
        true => !c.is_ascii_control(),
        false => String::from_iter(['a', c]).escape_debug().count() == 2,
    }
}

/// The text on one line, with whatever is not printable spelled out, as `\n` or `\u{1b}`.
pub fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for c in text.chars() {
        match is_printable(c) {
            true => inert.push(c),
            false => inert.extend(c.escape_default()),
        }
    }
    inert
}

/// The text as one printable word for bash or zsh, in a command that an operator will paste.
pub fn shell_word(text: &str) -> String {
    let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"_-.:/@".contains(&b);
    if !text.is_empty() && text.bytes().all(is_plain) {
        text.into()
    } else if text.chars().all(is_printable) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        let spell = |b| if is_plain(b) { char::from(b).into() } else { format!(r"\x{b:02x}") };
        format!("$'{}'", text.bytes().map(spell).collect::<String>())
    }
}

/// Prints one [`inert`] line to stdout.
pub fn print_line(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(&line.to_string()))
}

/// Prints one [`inert`] line to stderr, where it is out of a pipeline's way.
pub fn print_note(line: impl Display) -> io::Result<()> {
    writeln!(io::stderr(), "{}", inert(&line.to_string()))
}

/// Prints JSON that reads back exactly, and is inert too: JSON itself lets C1 and bidi controls by.
pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    let mut json = String::new();
    for c in format!("{value:#}").chars() {
        if c == '\n' || is_printable(c) {
            json.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(json, r"\u{unit:04x}");
            }
        }
    }
    writeln!(io::stdout(), "{json}")
}

/// `1 event`, or `3 events`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A span in its two largest units, such as `3h 12m`.
pub fn rough(span: Duration) -> String {
    let seconds = span.as_secs();
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A span in words that cannot be misread, such as `6 minutes`. Past two days, it is in whole days.
pub fn spelled(span: Duration) -> String {
    let seconds = span.as_secs();
    match seconds {
        86_400 | 172_800.. => counted(seconds / 86_400, "day"),
        3600.. if seconds.is_multiple_of(3600) => counted(seconds / 3600, "hour"),
        60.. if seconds.is_multiple_of(60) => counted(seconds / 60, "minute"),
        _ => counted(seconds, "second"),
    }
}
