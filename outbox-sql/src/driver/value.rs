use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use crate::Dialect;

/// SQL in its dialect's own form, with the values to bind in order.
pub struct Statement<'a> {
    /// The text. It holds no user's text except validated table names.
    pub sql: Cow<'a, str>,
    /// The values.
    pub params: Vec<Param<'a>>,
}

impl<'a> Statement<'a> {
    /// `sql` has a `?` for each of `params`, and no other question mark.
    pub(crate) fn new(dialect: Dialect, sql: String, params: Vec<Param<'a>>) -> Self {
        if dialect != Dialect::Postgres || params.is_empty() {
            return Self { sql: sql.into(), params };
        }
        let mut numbered = String::with_capacity(sql.len() + 4 * params.len());
        for (index, piece) in sql.split('?').enumerate() {
            if index > 0 {
                let _ = write!(numbered, "${index}");
            }
            numbered.push_str(piece);
        }
        Self { sql: numbered.into(), params }
    }

    pub(crate) fn plain(sql: &'a str) -> Self {
        Self { sql: sql.into(), params: Vec::new() }
    }
}

/// A value to bind. `None` is a null of that type.
#[derive(Clone)]
pub enum Param<'a> {
    /// `bigint`.
    Int(Option<i64>),
    /// `text`. JSON is bound as this too, because a driver's JSON types rewrite it.
    Text(Option<Cow<'a, str>>),
    /// `bytea`, or a blob.
    Bytes(Option<&'a [u8]>),
    /// `text[]`, on Postgres only.
    Texts(Vec<String>),
}

impl From<i64> for Param<'_> {
    fn from(value: i64) -> Self {
        Self::Int(Some(value))
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value.into()))
    }
}

impl<'a> From<Option<&'a str>> for Param<'a> {
    fn from(value: Option<&'a str>) -> Self {
        Self::Text(value.map(Cow::from))
    }
}

impl From<String> for Param<'_> {
    fn from(value: String) -> Self {
        Self::Text(Some(value.into()))
    }
}

/// A value that was read. Queries select only integers, text and bytes.
#[derive(Clone, PartialEq, Eq)]
pub enum Value {
    /// SQL's null.
    Null,
    /// An integer of any width.
    Int(i64),
    /// Text or bytes, as stored. Text is not checked for UTF-8 here, so that one bad row cannot
    /// fail a whole query. SQLite's columns can hold anything: a real number is read as its text.
    Bytes(Vec<u8>),
}

/// A row, with its columns in the order in which they were selected.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Row {
    /// The columns' names. All rows of one result can share them.
    pub names: Arc<[String]>,
    /// The columns' values.
    pub values: Vec<Value>,
}

impl Row {
    /// The integer in this column, if that is what it holds.
    pub fn int(&self, column: usize) -> Option<i64> {
        match self.values.get(column)? {
            Value::Int(value) => Some(*value),
            Value::Null | Value::Bytes(_) => None,
        }
    }

    /// The text in this column, with anything that is not UTF-8 replaced.
    pub fn text(&self, column: usize) -> Option<String> {
        match self.values.get(column)? {
            Value::Null => None,
            Value::Int(value) => Some(value.to_string()),
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        }
    }
}
