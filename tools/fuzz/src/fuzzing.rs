//! libFuzzer's way in. `PARSER` names what to fuzz; without it, the names are listed.

use std::sync::LazyLock;
use std::{env, fs, process};

use crate::{PARSERS, Parser};

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    let Ok(wanted) = env::var("PARSER") else {
        PARSERS.iter().for_each(|(name, _)| println!("{name}"));
        process::exit(0);
    };
    let found = PARSERS.iter().find(|(name, _)| *name == wanted);
    &found.unwrap_or_else(|| panic!("no parser is named {wanted:?}")).1
});

/// The working directory is the corpus.
fn write_examples() {
    for (number, example) in CHOSEN.examples.iter().enumerate() {
        fs::write(format!("example-{number}"), example).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_examples(), |input: &[u8]| {
    (CHOSEN.property)(&String::from_utf8_lossy(input));
});
