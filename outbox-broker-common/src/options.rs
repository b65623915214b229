use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use outbox_core::{BrokerError, Secret};
use tokio::runtime::Handle;

/// A user's options by name, each given as text, a file or a function. The last value for a name
/// wins. Which names and values are valid is for the adapter to check.
///
/// `Debug` shows only the names, because any value may be a secret.
#[derive(Clone)]
pub struct Options {
    broker: &'static str,
    values: BTreeMap<String, Value>,
    /// What a function's failure counts as.
    function_failure: fn(String) -> BrokerError,
}

#[derive(Clone)]
enum Value {
    Text(String),
    File(PathBuf),
    Function(Secret),
}

impl Options {
    /// No options yet. Errors call the broker by this name.
    pub fn new(broker: &'static str) -> Self {
        Self { broker, values: BTreeMap::new(), function_failure: BrokerError::Misconfigured }
    }

    /// Makes a function's failure count as an outage. A relay keeps trying after any error, but a
    /// consumer would end because its source of tokens was down for a moment.
    pub fn for_subscriber(&mut self) {
        self.function_failure = BrokerError::Unavailable;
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

    /// Sets an option to whatever `secret` gives when it is [read](Self::read).
    pub fn set_from(&mut self, name: &str, secret: Secret) {
        self.values.insert(name.into(), Value::Function(secret));
    }

    /// The value of an option that was given as text.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self.values.get(name)? {
            Value::Text(text) => Some(text),
            Value::File(_) | Value::Function(_) => None,
        }
    }

    /// Every option with its present value, for a new connection. It blocks, so call it on a thread
    /// that may, and that has entered the runtime.
    pub fn read(&self) -> Result<BTreeMap<&str, String>, BrokerError> {
        let mut present = BTreeMap::new();
        for (name, value) in &self.values {
            let text = match value {
                Value::Text(text) => text.clone(),
                Value::File(path) => self.read_file(name, path)?,
                Value::Function(secret) => self.call(name, secret)?,
            };
            present.insert(name.as_str(), text);
        }
        Ok(present)
    }

    /// The longest that [`read`](Self::read) waits for functions.
    pub fn longest_read(&self) -> Duration {
        let functions = self.values.values().filter(|value| matches!(value, Value::Function(_)));
        functions.map(|_| Secret::DEADLINE).sum()
    }

    fn call(&self, name: &str, secret: &Secret) -> Result<String, BrokerError> {
        wait_for(secret.clone()).map_err(|why| {
            let broker = self.broker;
            (self.function_failure)(format!("cannot get the {broker} option {name:?}: {why}"))
        })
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

fn wait_for(secret: Secret) -> Result<String, String> {
    let runtime = Handle::try_current().map_err(|_| "its function needs a tokio runtime")?;
    let (done, answer) = mpsc::channel();
    // As a task, so that a panic or the end of the runtime only drops `done`.
    runtime.spawn(async move { done.send(secret.fetch(tokio::time::sleep).await) });
    answer.recv().map_err(|_| "its function stopped unexpectedly")?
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
