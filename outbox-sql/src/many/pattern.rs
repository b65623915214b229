//! Names of outboxes in which the schema may have a `*`.

use std::fmt;

use super::SqlStores;
use crate::database::names::TableName;
use crate::driver::IntoPool;
use crate::{Error, Outbox};

/// Names many outboxes of one database, such as `tenant_*.outbox`: that table in every schema that
/// matches. On MySQL a schema is a database.
///
/// It holds no connection. A writer still enqueues through the [`Outbox`] of its own tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outboxes {
    pub(super) patterns: Vec<Pattern>,
}

/// A table's name, whose schema may have a `*`. Only without one is it safe inside SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pattern(TableName);

impl Outboxes {
    /// The outboxes that match any of `tables`, each `[SCHEMA.]NAME`. In the schema, a `*` stands
    /// for any text. Case matters.
    pub fn matching(tables: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let mut patterns = Vec::new();
        for table in tables {
            let pattern = Pattern::parse(table.as_ref())?;
            if !patterns.contains(&pattern) {
                patterns.push(pattern);
            }
        }
        if patterns.is_empty() {
            return Err(Error::InvalidSetting("no table is named; name at least one".into()));
        }
        Ok(Self { patterns })
    }

    /// The outbox, if only one table is named and it has no `*`.
    pub fn only(&self) -> Option<Outbox> {
        let [pattern] = &self.patterns[..] else { return None };
        pattern.exact().map(|name| Outbox { name: name.clone().into() })
    }

    /// Their stores, which share a driver's pool.
    pub fn stores<Driver>(&self, pool: impl IntoPool<Driver>) -> SqlStores {
        SqlStores::new(self.clone(), pool.into_pool().into())
    }
}

/// Shows the names as they were given.
impl fmt::Display for Outboxes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.patterns.iter().map(|Pattern(name)| name.to_string());
        f.write_str(&Vec::from_iter(names).join(", "))
    }
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, Error> {
        if !text.contains('*') {
            return TableName::parse(text).map(Self);
        }
        let parsed = text.trim().split_once('.').and_then(|(schema, name)| {
            let sample = TableName::parse(&format!("{}.{name}", schema.replace('*', "x"))).ok()?;
            let schema = schema.trim_matches(['"', '`']).to_owned();
            Some(Self(TableName { schema: Some(schema), name: sample.name }))
        });
        parsed.ok_or_else(|| {
            Error::InvalidSetting(format!(
                "{text:?} cannot name tables; use SCHEMA.NAME, of letters, digits, `_` and `-`, with \
                 a `*` only in SCHEMA, as in tenant_*.outbox"
            ))
        })
    }

    /// The one table that it names, unless it has a `*`.
    pub fn exact(&self) -> Option<&TableName> {
        Some(&self.0).filter(|name| !name.schema.as_ref().is_some_and(|it| it.contains('*')))
    }

    /// The table's name without its schema, which is always safe inside SQL.
    pub fn table(&self) -> TableName {
        TableName { schema: None, name: self.0.name.clone() }
    }

    pub fn matches(&self, schema: &str) -> bool {
        let mut pieces = self.0.schema.as_deref().unwrap_or_default().split('*');
        let Some(mut rest) = schema.strip_prefix(pieces.next().unwrap_or_default()) else {
            return false;
        };
        let Some(last) = pieces.next_back() else { return rest.is_empty() };
        for piece in pieces {
            let Some((_, after)) = rest.split_once(piece) else { return false };
            rest = after;
        }
        rest.ends_with(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_is_special() {
        for (pattern, matching, other) in [
            (
                "tenant_*",
                &["tenant_", "tenant_a b"][..],
                &["tenantx1", "Tenant_1", "a_tenant_"][..],
            ),
            ("*_eu", &["_eu", "a_eu_eu"], &["a_eu2"]),
            ("a*b*b", &["abb", "axbybzb"], &["ab", "abbc"]),
            ("aa*aa", &["aaaa"], &["aaa"]),
        ] {
            let pattern = Pattern::parse(&format!("{pattern}.outbox")).unwrap();
            assert!(matching.iter().all(|schema| pattern.matches(schema)), "{pattern:?}");
            assert!(!other.iter().any(|schema| pattern.matches(schema)), "{pattern:?}");
        }
    }

    #[test]
    fn a_star_is_only_for_the_schema() {
        for table in ["*", "outbox_*", "a.*", "a*.b*", "a*'.outbox", "a*.b.c", "a*."] {
            let error = Outboxes::matching([table]).unwrap_err().to_string();
            assert!(error.contains("only in SCHEMA"), "{table}: {error}");
        }
    }
}
