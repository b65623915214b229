//! A URL's parameters. Whoever honours one takes it, and what is left is harmless or refused.

use std::time::Duration;

use super::{Result, refuse};

/// Other clients' names for a parameter, and its key.
const ALIASES: &[(&str, &str)] = &[
    ("currentschema", "searchpath"),
    ("schemasearchpath", "searchpath"),
    ("sslca", "sslrootcert"),
    ("unixsocket", "socket"),
    ("username", "user"),
];

/// These size another client's pool and caches, or bound its waits. We have our own.
const TUNING: &[&str] = &[
    "busytimeout",
    "checkouttimeout",
    "connectionlimit",
    "maxconnectionlifetime",
    "maxidleconnectionlifetime",
    "pool",
    "poolsize",
    "pooltimeout",
    "preparedstatements",
    "reapingfrequency",
    "reconnect",
    "sockettimeout",
    "statementcachesize",
    "tcpkeepalive",
    "timeout",
];

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Parameter {
    /// As it was written, or the variable that gave it.
    pub name: String,
    /// In lower case and without `-` or `_`, so that `sslMode` and `ssl_mode` are `sslmode`.
    key: String,
    pub value: String,
}

impl Parameter {
    /// The meaning of its value, which may be in any case, and have `_` for `-`.
    pub fn choose<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let value = self.value.to_ascii_lowercase().replace('_', "-");
        match choices.iter().find(|(choice, _)| *choice == value) {
            Some((_, meaning)) => Ok(*meaning),
            None => {
                let values = Vec::from_iter(choices.iter().map(|(choice, _)| *choice)).join(", ");
                refuse(format!("that value of {} is not supported; use one of {values}", self.name))
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Parameters(Vec<Parameter>);

impl Parameters {
    /// As in libpq, a repeated parameter has its last value. Of two spellings, each client would
    /// read only its own, so they must agree.
    pub fn insert(&mut self, name: String, value: String) -> Result<()> {
        let key = name.to_ascii_lowercase().replace(['-', '_'], "");
        let alias = ALIASES.iter().find(|(alias, _)| *alias == key);
        let key = alias.map_or(key, |(_, key)| (*key).to_owned());
        if let Some(earlier) = self.take(&key)
            && earlier.name != name
            && earlier.value != value
        {
            return refuse(format!("{} and {name} disagree; use one of them", earlier.name));
        }
        self.0.push(Parameter { name, key, value });
        Ok(())
    }

    pub fn or_insert(&mut self, key: &str, name: &str, value: String) {
        if self.get(key).is_none() {
            self.0.push(Parameter { name: name.into(), key: key.into(), value });
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|it| it.key == key).map(|it| it.value.as_str())
    }

    pub fn take(&mut self, key: &str) -> Option<Parameter> {
        self.0.extract_if(.., |it| it.key == key).next()
    }

    pub fn take_prefixed(&mut self, prefix: &str) -> Vec<Parameter> {
        self.0.extract_if(.., |it| it.key.starts_with(prefix)).collect()
    }

    /// Takes a value, unless it is empty.
    pub fn text(&mut self, key: &str) -> Option<String> {
        self.take(key).map(|it| it.value).filter(|value| !value.is_empty())
    }

    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.take(key).map(|it| it.choose(choices)).transpose()
    }

    /// Takes a parameter whose listed values describe what we do anyway.
    pub fn allow(&mut self, key: &str, values: &[&str]) -> Result<()> {
        self.choice(key, &Vec::from_iter(values.iter().map(|value| (*value, ())))).map(drop)
    }

    pub fn number(&mut self, key: &str) -> Result<Option<usize>> {
        let Some(Parameter { name, value, .. }) = self.take(key) else { return Ok(None) };
        match value.trim().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => refuse(format!("{name} cannot be read; use a whole number")),
        }
    }

    /// Zero means for ever to `psql`, but a relay must get to its next attempt.
    pub fn connect_timeout(&mut self) -> Result<Duration> {
        Ok(match self.number("connecttimeout")? {
            None => DEFAULT_CONNECT_TIMEOUT,
            Some(0) => LONGEST_CONNECT_TIMEOUT,
            Some(seconds) => Duration::from_secs(seconds as u64).min(LONGEST_CONNECT_TIMEOUT),
        })
    }

    /// Refuses whatever nobody has taken, unless its key is among the `harmless`.
    pub fn finish(self, harmless: &[&str]) -> Result<()> {
        let is_harmless = |key: &str| TUNING.contains(&key) || harmless.contains(&key);
        match self.0.iter().find(|it| !is_harmless(&it.key)) {
            Some(Parameter { name, .. }) => refuse(format!(
                "{name} is not supported, and ignoring it may not be safe; correct or remove it"
            )),
            None => Ok(()),
        }
    }
}
