//! What differs between sqlx's databases: binding, reading, and error codes.

use futures_util::stream::BoxStream;
use outbox_sql::Dialect;
use outbox_sql::driver::{Param, Value};
use sqlx::error::{BoxDynError, DatabaseError};
use sqlx::{Arguments, AssertSqlSafe, Decode, Either, Executor, Row, TypeInfo, ValueRef};

/// A statement's rows, and then its count of rows matched.
type Results<'c, DB> = BoxStream<
    'c,
    Result<Either<<DB as sqlx::Database>::QueryResult, <DB as sqlx::Database>::Row>, sqlx::Error>,
>;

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

    fn values(row: &Self::Row) -> Result<Vec<Value>, BoxDynError>;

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

/// Reads each column with `read`, which is given the name of its type.
#[cfg(any(feature = "mysql", feature = "sqlite"))]
fn read_row<R: Row>(
    row: &R,
    read: impl Fn(<R::Database as sqlx::Database>::ValueRef<'_>, &str) -> Result<Value, BoxDynError>,
) -> Result<Vec<Value>, BoxDynError>
where
    usize: sqlx::ColumnIndex<R>,
{
    let mut values = Vec::with_capacity(row.len());
    for (index, column) in row.columns().iter().enumerate() {
        let value = row.try_get_raw(index)?;
        values.push(match value.is_null() {
            true => Value::Null,
            false => read(value, sqlx::Column::type_info(column).name())?,
        });
    }
    Ok(values)
}

#[cfg(feature = "postgres")]
impl Sealed for sqlx::Postgres {
    const DIALECT: Dialect = Dialect::Postgres;

    common!(Arguments::add);

    fn values(row: &Self::Row) -> Result<Vec<Value>, BoxDynError> {
        use sqlx::postgres::PgValueFormat::Text;
        let decoded = |index| row.try_get_raw(index).map_err(BoxDynError::from);
        let mut values = Vec::with_capacity(row.len());
        for (index, column) in row.columns().iter().enumerate() {
            // It is only borrowed. Moving each value would be a sixth of all the relay's work.
            let value = match &row.try_get_raw(index) {
                Ok(value) if value.is_null() => Value::Null,
                Ok(value) => match sqlx::Column::type_info(column).name() {
                    "INT8" | "INT4" | "INT2" if value.format() == Text => {
                        Value::Int(value.as_str()?.parse()?)
                    }
                    "INT8" | "INT4" | "INT2" => {
                        Value::Int(Decode::<Self>::decode(decoded(index)?)?)
                    }
                    "BYTEA" => Value::Bytes(Decode::<Self>::decode(decoded(index)?)?),
                    _ => Value::Bytes(value.as_bytes()?.to_vec()),
                },
                Err(error) => return Err(error.to_string().into()),
            };
            values.push(value);
        }
        Ok(values)
    }
}

#[cfg(feature = "mysql")]
impl Sealed for sqlx::MySql {
    const DIALECT: Dialect = Dialect::MySql;

    common!(|_, _| Err("MySQL has no arrays".into()));

    fn values(row: &Self::Row) -> Result<Vec<Value>, BoxDynError> {
        read_row(row, |value, kind| {
            if kind.ends_with("INT UNSIGNED") {
                Ok(Value::Int(<u64 as Decode<Self>>::decode(value)?.try_into()?))
            } else if kind.ends_with("INT") || kind == "BOOLEAN" {
                Decode::<Self>::decode(value).map(Value::Int)
            } else {
                Decode::<Self>::decode(value).map(Value::Bytes)
            }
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

    fn values(row: &Self::Row) -> Result<Vec<Value>, BoxDynError> {
        // Each value has a type of its own, whatever its column declares.
        read_row(row, |value, _| {
            if value.type_info().name() == "INTEGER" {
                Decode::<Self>::decode(value).map(Value::Int)
            } else {
                Decode::<Self>::decode(value).map(Value::Bytes)
            }
        })
    }
}
