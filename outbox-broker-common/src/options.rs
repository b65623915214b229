use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use outbox_core::BrokerError;

/// A user's options by name, each given as text or as a file. The last value for a name wins.
/// Which names and values are valid is for the adapter to check.
///
/// `Debug` shows only the names, because any value may be a secret.
#[derive(Clone)]
pub struct Options {
    broker: &'static str,
    values: BTreeMap<String, Value>,
}

#[derive(Clone)]
enum Value {
    Text(String),
    File(PathBuf),
}

impl Options {
    /// No options yet. Errors call the broker by this name.
    pub fn new(broker: &'static str) -> Self {
        Self { broker, values: BTreeMap::new() }
    }

    /// Sets an option to this text.
    pub fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.into(), Value::Text(value.into()));
    }

    /// Sets an option to whatever a file holds when it is [read](Self::read), so that a secret can
    /// be rotated. Returns what it holds now.
    pub fn set_from_file(&mut self, name: &str, path: &Path) -> Result<String, BrokerError> {
        let value = self.read_file(name, path)?;
        self.values.insert(name.into(), Value::File(path.into()));
        Ok(value)
    }

    /// The value of an option that was given as text.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.values.get(name)? {
            Value::Text(text) => Some(text),
            Value::File(_) => None,
        }
    }

    /// Every option with its present value, for a new connection. It reads the files, and so
    /// blocks.
    pub fn read(&self) -> Result<BTreeMap<&str, String>, BrokerError> {
        let mut present = BTreeMap::new();
        for (name, value) in &self.values {
            let text = match value {
                Value::Text(text) => text.clone(),
                Value::File(path) => self.read_file(name, path)?,
            };
            present.insert(name.as_str(), text);
        }
        Ok(present)
    }

    /// The file's text, less the byte-order mark and final line breaks that editors add.
    fn read_file(&self, name: &str, path: &Path) -> Result<String, BrokerError> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            BrokerError::Misconfigured(format!(
                "cannot read the {} option {name:?} from {path:?}: {error}",
                self.broker
            ))
        })?;
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_again_each_time_until_text_replaces_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut options = Options::new("Kafka");
        std::fs::write(&file, "\u{feff} old \r\n").unwrap();
        assert_eq!(options.set_from_file("password", file.path()).unwrap(), " old ");
        std::fs::write(&file, "new\n").unwrap();
        assert_eq!(options.read().unwrap()["password"], "new");
        drop(file);
        let error = options.read().unwrap_err().to_string();
        assert!(error.starts_with("cannot read the Kafka option \"password\""), "{error}");
        options.set("password", "typed");
        assert_eq!(options.read().unwrap()["password"], "typed");
        assert_eq!(format!("{options:?}"), r#"["password"]"#);
    }
}
