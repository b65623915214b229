//! What differs between sqlx's databases: binding, reading, and error codes.

use futures_util::stream::BoxStream;
use outbox_sql::Dialect;
use outbox_sql::driver::{Param, Value};
use sqlx::error::{BoxDynError, DatabaseError};
use sqlx::{Arguments, AssertSqlSafe, Decode, Either, Executor, Row, ValueRef};

/// A statement's rows, and then its count of rows matched.
type Results<'c, DB> = BoxStream<
    'c,
    Result<Either<<DB as sqlx::Database>::QueryResult, <DB as sqlx::Database>::Row>, sqlx::Error>,
>;

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Int,
    Unsigned,
    /// Bytes that the server may have encoded.
    Bytes,
    Text,
}

/// A database that the outbox runs on: sqlx's `Postgres`, `MySql` or `Sqlite`.
pub trait Backend: sqlx::Database + Sealed {}

impl<DB: Sealed> Backend for DB {}

/// Not exported, so that nobody else implements or calls it.
pub trait Sealed: sqlx::Database {
    const DIALECT: Dialect;

    fn run<'c>(
        connection: &'c mut Self::Connection,
        sql: String,
        params: &[Param<'_>],
        keep_prepared: bool,
    ) -> Result<Results<'c, Self>, BoxDynError>;

    /// How to read a column of the type with this name.
    fn kind(type_name: &str) -> Kind;

    /// Adds the values of `row`, whose columns are of these `kinds`, to `values`.
    fn read(row: &Self::Row, kinds: &[Kind], values: &mut Vec<Value>) -> Result<(), BoxDynError>;

    fn rows_matched(result: &Self::QueryResult) -> u64;

    fn keeps_prepared_statements(connection: &Self::Connection) -> bool;

    fn code(error: &dyn DatabaseError) -> String {
        error.code().unwrap_or_default().into_owned()
    }
}

/// The parts that read the same for each database, but whose trait bounds would fill a page.
macro_rules! common {
    ($texts:expr) => {
        fn run<'c>(
            connection: &'c mut Self::Connection,
            sql: String,
            params: &[Param<'_>],
            keep_prepared: bool,
        ) -> Result<Results<'c, Self>, BoxDynError> {
            let sql = AssertSqlSafe(sql);
            if params.is_empty() {
                return Ok(connection.fetch_many(sqlx::raw_sql(sql)));
            }
            let mut arguments = Self::Arguments::default();
            for param in params {
                match param {
                    Param::Int(value) => arguments.add(value),
                    Param::Text(value) => arguments.add(value.as_deref()),
                    Param::Bytes(value) => arguments.add(value),
                    Param::Texts(values) => $texts(&mut arguments, values),
                }?;
            }
            Ok(connection.fetch_many(sqlx::query_with(sql, arguments).persistent(keep_prepared)))
        }

        fn rows_matched(result: &Self::QueryResult) -> u64 {
            result.rows_affected()
        }

        fn keeps_prepared_statements(connection: &Self::Connection) -> bool {
            sqlx::Connection::cached_statements_size(connection) > 0
        }
    };
}

/// Reads each column that is not null with `read`.
#[cfg(any(feature = "mysql", feature = "sqlite"))]
fn read_row<R: Row>(
    row: &R,
    kinds: &[Kind],
    values: &mut Vec<Value>,
    read: impl Fn(<R::Database as sqlx::Database>::ValueRef<'_>, Kind) -> Result<Value, BoxDynError>,
) -> Result<(), BoxDynError>
where
    usize: sqlx::ColumnIndex<R>,
{
    for (index, kind) in kinds.iter().enumerate() {
        let value = row.try_get_raw(index)?;
        values.push(if value.is_null() { Value::Null } else { read(value, *kind)? });
    }
    Ok(())
}

#[cfg(feature = "postgres")]
impl Sealed for sqlx::Postgres {
    const DIALECT: Dialect = Dialect::Postgres;

    common!(Arguments::add);

    fn kind(type_name: &str) -> Kind {
        match type_name {
            "INT8" | "INT4" | "INT2" => Kind::Int,
            "BYTEA" => Kind::Bytes,
            _ => Kind::Text,
        }
    }

    fn read(row: &Self::Row, kinds: &[Kind], values: &mut Vec<Value>) -> Result<(), BoxDynError> {
        use sqlx::postgres::PgValueFormat::Text;
        let decoded = |index| row.try_get_raw(index).map_err(BoxDynError::from);
        for (index, kind) in kinds.iter().enumerate() {
            // It is only borrowed. Moving each value would be a sixth of all the relay's work.
            match (&row.try_get_raw(index), kind) {
                (Ok(value), _) if value.is_null() => values.push(Value::Null),
                (Ok(value), Kind::Text) => values.push(Value::Bytes(value.as_bytes()?.to_vec())),
                (Ok(value), Kind::Int) if value.format() == Text => {
                    values.push(Value::Int(value.as_str()?.parse()?))
                }
                (Ok(_), Kind::Int | Kind::Unsigned) => {
                    values.push(Value::Int(Decode::<Self>::decode(decoded(index)?)?))
                }
                (Ok(_), Kind::Bytes) => {
                    values.push(Value::Bytes(Decode::<Self>::decode(decoded(index)?)?))
                }
                (Err(error), _) => return Err(error.to_string().into()),
            }
        }
        Ok(())
    }
}

#[cfg(feature = "mysql")]
impl Sealed for sqlx::MySql {
    const DIALECT: Dialect = Dialect::MySql;

    common!(|_, _| Err("MySQL has no arrays".into()));

    fn kind(type_name: &str) -> Kind {
        if type_name.ends_with("INT UNSIGNED") {
            Kind::Unsigned
        } else if type_name.ends_with("INT") || type_name == "BOOLEAN" {
            Kind::Int
        } else {
            Kind::Bytes
        }
    }

    fn read(row: &Self::Row, kinds: &[Kind], values: &mut Vec<Value>) -> Result<(), BoxDynError> {
        read_row(row, kinds, values, |value, kind| match kind {
            Kind::Unsigned => Ok(Value::Int(<u64 as Decode<Self>>::decode(value)?.try_into()?)),
            Kind::Int => Decode::<Self>::decode(value).map(Value::Int),
            Kind::Bytes | Kind::Text => Decode::<Self>::decode(value).map(Value::Bytes),
        })
    }

    fn code(error: &dyn DatabaseError) -> String {
        let error = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>();
        error.map_or(0, |error| error.number()).to_string()
    }
}

#[cfg(feature = "sqlite")]
impl Sealed for sqlx::Sqlite {
    const DIALECT: Dialect = Dialect::Sqlite;

    common!(|_, _| Err("SQLite has no arrays".into()));

    fn kind(type_name: &str) -> Kind {
        if type_name == "INTEGER" { Kind::Int } else { Kind::Bytes }
    }

    fn read(row: &Self::Row, kinds: &[Kind], values: &mut Vec<Value>) -> Result<(), BoxDynError> {
        // Each value has a type of its own, whatever its column declares.
        read_row(row, kinds, values, |value, _| {
            if Self::kind(sqlx::TypeInfo::name(&*value.type_info())) == Kind::Int {
                Decode::<Self>::decode(value).map(Value::Int)
            } else {
                Decode::<Self>::decode(value).map(Value::Bytes)
            }
        })
    }
}
