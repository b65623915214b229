//! Talking to an operator. Ids and error texts are written by others, and must stay text.

mod confirm;
mod progress;
mod table;
mod text;

pub use confirm::Consent;
pub use progress::drive;
pub use table::Table;
pub use text::{counted, inert, print_json, print_line, print_note, rough, shell_word, spelled};
