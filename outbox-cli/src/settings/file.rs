//! Reading `outbox.toml`. No error quotes a value or a line, which may hold a password.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, Command};
use toml::{Table, Value};

use super::databases::{self, LIST};
use super::values::read_text;
use super::{Offer, all_settings, is_list, name};

const DEFAULT_PATH: &str = "outbox.toml";

#[derive(Default)]
pub struct File {
    pub top: Keys,
    /// Its `[databases.NAME]` tables, by name.
    pub databases: BTreeMap<String, Keys>,
}

/// The settings of one table of the file.
#[derive(Default)]
pub struct Keys {
    /// Where they are, for errors.
    place: String,
    /// By flag name, as they would be typed.
    values: BTreeMap<String, Vec<String>>,
}

impl File {
    /// One file serves every command, so a key is known if any command under `root` has it.
    pub fn read(path: Option<PathBuf>, root: &Command) -> Result<Self> {
        let Some(path) = path.or(Some(PathBuf::from(DEFAULT_PATH)).filter(|path| path.exists()))
        else {
            return Ok(Self::default());
        };
        let text = read_text(&path).context("cannot read the settings file")?;
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(before).filter(|byte| *byte == b'\n').count();
            // It comes with text that is copied from a web page, and no editor shows it.
            let problem = match text.lines().nth(line - 1).is_some_and(|it| it.contains('\u{a0}')) {
                true => "it has a non-breaking space; type its spaces again",
                false => error.message(),
            };
            anyhow!("{}, line {line}, is not valid TOML: {problem}", path.display())
        })?;
        let known = all_settings(root);
        let mut databases = BTreeMap::new();
        if let Some(list) = table.remove(LIST) {
            let wrong =
                || anyhow!("{LIST:?} in {} must be tables, such as [{LIST}.shop]", path.display());
            let Value::Table(list) = list else { return Err(wrong()) };
            for (database, table) in list {
                let Value::Table(table) = table else { return Err(wrong()) };
                databases::check_name(&database)?;
                let place = format!("[{LIST}.{database}] of {}", path.display());
                let keys = Keys::read(table, place, &known)?;
                databases::check_keys(&keys)?;
                databases.insert(database, keys);
            }
        }
        Ok(Self { top: Keys::read(table, path.display().to_string(), &known)?, databases })
    }
}

impl Keys {
    fn read(table: Table, within: String, known: &[&Arg]) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (key, value) in table {
            let flag = key.replace('_', "-");
            let place = format!("{key:?} in {within}");
            let Some(setting) = known.iter().find(|setting| name(setting) == flag) else {
                let names: BTreeSet<_> =
                    known.iter().map(|setting| name(setting).replace('-', "_")).collect();
                bail!(
                    "{place} is not a setting; the settings are {}",
                    Vec::from_iter(names).join(", ")
                );
            };
            if !is_list(setting) && (value.is_array() || value.is_table()) {
                bail!("{place} takes a single value");
            }
            if values.insert(flag, flatten(None, value)).is_some() {
                bail!("{place} is set twice, once with `-` and once with `_`");
            }
        }
        Ok(Self { place: within, values })
    }

    pub fn has(&self, flag: &str) -> bool {
        self.values.contains_key(flag)
    }

    /// Names the key for `flag`, and where it is.
    pub fn origin(&self, flag: &str) -> String {
        format!("{} in {}", flag.replace('-', "_"), self.place)
    }

    pub fn get<'a>(&self, setting: &'a Arg) -> Offer<'a> {
        let values = self.values.get(name(setting)).cloned().unwrap_or_default();
        Offer { setting, values, origin: self.origin(name(setting)) }
    }
}

/// A table becomes `KEY=VALUE`s. TOML reads an unquoted `sasl.username` as a table too.
fn flatten(key: Option<&str>, value: Value) -> Vec<String> {
    let text = match value {
        Value::Array(items) => {
            return items.into_iter().flat_map(|item| flatten(key, item)).collect();
        }
        Value::Table(table) => {
            let nested = |inner: String| key.map_or(inner.clone(), |key| format!("{key}.{inner}"));
            return table
                .into_iter()
                .flat_map(|(inner, value)| flatten(Some(&nested(inner)), value))
                .collect();
        }
        Value::String(text) => text,
        other => other.to_string(),
    };
    vec![key.map_or(text.clone(), |key| format!("{key}={text}"))]
}
