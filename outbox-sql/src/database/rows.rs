//! Reading rows by their columns' names. A value that is missing or of another type is an error.

use outbox_core::Timestamp;

use crate::Error;
use crate::driver::{DbError, DbErrorKind, Row, Value};

/// Declares a struct whose fields are read from the columns of the same names. A column that may
/// be null is an `Option`.
macro_rules! row {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),* $(,)?
        }
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type),*
        }

        impl $crate::database::rows::FromRow for $name {
            fn from_row(mut row: $crate::driver::Row) -> Result<Self, $crate::Error> {
                Ok(Self { $($field: $crate::database::rows::take(&mut row, stringify!($field))?),* })
            }
        }
    };
}
pub(crate) use row;

/// What a row can be read as: a struct declared with [`row!`], or the value of its only column.
pub(crate) trait FromRow: Sized {
    fn from_row(row: Row) -> Result<Self, Error>;
}

/// Reads the result of a query.
pub(crate) trait Rows {
    fn all<T: FromRow>(self) -> Result<Vec<T>, Error>;

    /// The first row, if there is one.
    fn optional<T: FromRow>(self) -> Result<Option<T>, Error>;

    /// The first row, which must be there.
    fn one<T: FromRow>(self) -> Result<T, Error>;
}

impl Rows for Vec<Row> {
    fn all<T: FromRow>(self) -> Result<Vec<T>, Error> {
        self.into_iter().map(T::from_row).collect()
    }

    fn optional<T: FromRow>(self) -> Result<Option<T>, Error> {
        self.into_iter().next().map(T::from_row).transpose()
    }

    fn one<T: FromRow>(self) -> Result<T, Error> {
        self.optional()?.ok_or_else(|| unexpected("no row"))
    }
}

/// Takes the value of one column out of a row.
pub(crate) fn take<T: FromValue>(row: &mut Row, column: &str) -> Result<T, Error> {
    let position = row.names.iter().position(|name| name.eq_ignore_ascii_case(column));
    let value = position.and_then(|position| row.values.get_mut(position));
    let value = value.ok_or_else(|| unexpected(&format!("no column {column}")))?;
    T::from_value(std::mem::replace(value, Value::Null))
        .ok_or_else(|| unexpected(&format!("a value for {column} that is null or out of place")))
}

fn unexpected(what: &str) -> Error {
    let why = format!("a query got {what}; see whether `outbox doctor` finds the tables altered");
    DbError::new(DbErrorKind::Other, why).into()
}

impl<T: FromValue> FromRow for T {
    fn from_row(mut row: Row) -> Result<Self, Error> {
        match &*row.names.clone() {
            [column] => take(&mut row, column),
            _ => Err(unexpected("more columns than it asked for")),
        }
    }
}

/// What a column can be read as.
pub(crate) trait FromValue: Sized {
    /// `None` if the value does not fit.
    fn from_value(value: Value) -> Option<Self>;
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            value => T::from_value(value).map(Some),
        }
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl FromValue for $type {
            fn from_value(value: Value) -> Option<Self> {
                match value {
                    Value::Int(number) => Self::try_from(i128::from(number)).ok(),
                    Value::Null | Value::Bytes(_) => None,
                }
            }
        }
    )*};
}
integers!(i64, u64, u32, usize);

/// From an integer, as the dialects have no boolean in common.
impl FromValue for bool {
    fn from_value(value: Value) -> Option<Self> {
        i64::from_value(value).map(|number| number != 0)
    }
}

/// From microseconds since the Unix epoch.
impl FromValue for Timestamp {
    fn from_value(value: Value) -> Option<Self> {
        i64::from_value(value).map(Self::from_micros)
    }
}

impl FromValue for Vec<u8> {
    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Null => None,
            Value::Int(number) => Some(number.to_string().into_bytes()),
            Value::Bytes(bytes) => Some(bytes),
        }
    }
}

/// With anything that is not UTF-8 replaced, as SQLite's columns can hold any bytes.
impl FromValue for String {
    fn from_value(value: Value) -> Option<Self> {
        let lossy = |bytes: &[u8]| Self::from_utf8_lossy(bytes).into_owned();
        Some(Self::from_utf8(Vec::from_value(value)?).unwrap_or_else(|it| lossy(it.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    row! {
        #[derive(Debug, PartialEq)]
        struct Lane {
            lane: u32,
            owner: Option<String>,
        }
    }

    fn read(columns: &[(&str, Value)]) -> Result<Lane, String> {
        let names = columns.iter().map(|(name, _)| (*name).to_owned()).collect();
        let values = columns.iter().map(|(_, value)| value.clone()).collect();
        vec![Row { names, values }].one().map_err(|error: Error| error.to_string())
    }

    #[test]
    fn columns_are_found_by_name_in_any_order_and_case() {
        let lane = read(&[("OWNER", Value::Null), ("lane", Value::Int(3))]);
        assert_eq!(lane, Ok(Lane { lane: 3, owner: None }));
    }

    #[test]
    fn a_missing_null_or_negative_value_is_an_error_that_names_its_column() {
        assert!(read(&[("lane", Value::Int(3))]).unwrap_err().contains("no column owner"));
        for lane in [Value::Null, Value::Int(-1)] {
            let error = read(&[("lane", lane), ("owner", Value::Null)]).unwrap_err();
            assert!(error.contains("value for lane"), "{error}");
        }
    }
}
