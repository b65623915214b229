//! What differs between diesel's backends: binding values, and reading them.

use std::cell::RefCell;
use std::sync::Arc;

use diesel::backend::Backend;
use diesel::deserialize::{self, QueryableByName};
use diesel::query_builder::{BoxedSqlQuery, SqlQuery};
use diesel::row::{Field, NamedRow};
use diesel::sql_types::{BigInt, Binary, Nullable, Text};
use outbox_sql::Dialect;
use outbox_sql::driver::{DbError, Param, Row, Statement, Value};

/// diesel never caches such a statement, so it leaves no named one for a pooler to hand to another
/// client.
pub type Query<'a, DB> = BoxedSqlQuery<'a, DB, SqlQuery>;

/// A backend that the outbox runs on.
pub trait Database: Backend + 'static {
    const DIALECT: Dialect;

    fn query<'a>(statement: &'a Statement<'_>) -> Result<Query<'a, Self>, DbError>;

    /// Copies the values, so that it can cross to another thread.
    #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
    fn owned_query(statement: &Statement<'_>) -> Result<Query<'static, Self>, DbError>;

    fn value(raw: Self::RawValue<'_>) -> deserialize::Result<Value>;
}

/// A row of any shape.
pub struct AnyRow(Row);

pub(crate) fn rows(loaded: Vec<AnyRow>) -> Vec<Row> {
    loaded.into_iter().map(|row| row.0).collect()
}

impl<DB: Database> QueryableByName<DB> for AnyRow {
    fn build<'a>(row: &impl NamedRow<'a, DB>) -> deserialize::Result<Self> {
        let values = (0..row.field_count()).map(|column| {
            let field = diesel::row::Row::get(row, column).ok_or("a row ended early")?;
            field.value().map_or(Ok(Value::Null), DB::value)
        });
        Ok(Self(Row { names: names(row), values: values.collect::<deserialize::Result<_>>()? }))
    }
}

/// diesel builds each row by itself, so this is how the rows of one result share their names.
fn names<'a, DB: Backend>(row: &impl NamedRow<'a, DB>) -> Arc<[String]> {
    thread_local!(static LAST: RefCell<Arc<[String]>> = RefCell::default());
    let fields = || (0..row.field_count()).filter_map(|column| diesel::row::Row::get(row, column));
    LAST.with_borrow_mut(|last| {
        let is_same = last.len() == row.field_count()
            && fields().zip(last.iter()).all(|(field, name)| field.field_name() == Some(name));
        if !is_same {
            *last = fields().map(|field| field.field_name().unwrap_or_default().into()).collect();
        }
        last.clone()
    })
}

/// A macro, because a generic function would need a page of trait bounds.
macro_rules! query {
    ($texts:expr) => {
        fn query<'a>(statement: &'a Statement<'_>) -> Result<Query<'a, Self>, DbError> {
            query!(statement, std::convert::identity, $texts)
        }

        #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
        fn owned_query(statement: &Statement<'_>) -> Result<Query<'static, Self>, DbError> {
            query!(statement, ToOwned::to_owned, $texts)
        }
    };
    ($statement:ident, $borrow_or_copy:path, $texts:expr) => {{
        let mut query: Query<Self> = diesel::sql_query(&*$statement.sql).into_boxed();
        for param in &$statement.params {
            query = match param {
                Param::Int(value) => query.bind::<Nullable<BigInt>, _>(*value),
                Param::Text(value) => {
                    query.bind::<Nullable<Text>, _>(value.as_deref().map($borrow_or_copy))
                }
                Param::Bytes(value) => {
                    query.bind::<Nullable<Binary>, _>(value.map($borrow_or_copy))
                }
                Param::Texts(values) => $texts(query, values)?,
            };
        }
        Ok(query)
    }};
}

#[cfg(any(feature = "postgres", feature = "async-postgres"))]
fn bind_array<'a>(
    query: Query<'a, diesel::pg::Pg>,
    values: &[String],
) -> Result<Query<'a, diesel::pg::Pg>, DbError> {
    Ok(query.bind::<diesel::sql_types::Array<Text>, _>(values.to_vec()))
}

#[cfg(any(feature = "mysql", feature = "async-mysql", feature = "sqlite"))]
fn no_arrays<Q>(_: Q, _: &[String]) -> Result<Q, DbError> {
    Err(DbError::new(outbox_sql::driver::DbErrorKind::Other, "only Postgres has arrays"))
}

#[cfg(any(feature = "postgres", feature = "async-postgres"))]
impl Database for diesel::pg::Pg {
    const DIALECT: Dialect = Dialect::Postgres;

    query!(bind_array);

    fn value(raw: diesel::pg::PgValue<'_>) -> deserialize::Result<Value> {
        const INT8: u32 = 20;
        const INT2: u32 = 21;
        const INT4: u32 = 23;
        const JSONB: u32 = 3802;
        let bytes = raw.as_bytes();
        Ok(match raw.get_oid().get() {
            INT8 => Value::Int(i64::from_be_bytes(bytes.try_into()?)),
            INT4 => Value::Int(i32::from_be_bytes(bytes.try_into()?).into()),
            INT2 => Value::Int(i16::from_be_bytes(bytes.try_into()?).into()),
            // Its text comes after the number of its format.
            JSONB => Value::Bytes(bytes.get(1..).unwrap_or_default().to_vec()),
            _ => Value::Bytes(bytes.to_vec()),
        })
    }
}

#[cfg(any(feature = "mysql", feature = "async-mysql"))]
impl Database for diesel::mysql::Mysql {
    const DIALECT: Dialect = Dialect::MySql;

    query!(no_arrays);

    fn value(raw: diesel::mysql::MysqlValue<'_>) -> deserialize::Result<Value> {
        use diesel::mysql::MysqlType as T;
        match raw.value_type() {
            T::Tiny | T::Short | T::Long | T::LongLong => {}
            T::UnsignedTiny | T::UnsignedShort | T::UnsignedLong | T::UnsignedLongLong => {}
            _ => return Ok(Value::Bytes(raw.as_bytes().to_vec())),
        }
        deserialize::FromSql::<BigInt, Self>::from_sql(raw).map(Value::Int)
    }
}

#[cfg(feature = "sqlite")]
impl Database for diesel::sqlite::Sqlite {
    const DIALECT: Dialect = Dialect::Sqlite;

    query!(no_arrays);

    fn value(mut raw: diesel::sqlite::SqliteValue<'_, '_, '_>) -> deserialize::Result<Value> {
        // Each value has a type of its own, whatever its column declares.
        Ok(match raw.value_type() {
            None => Value::Null,
            Some(diesel::sqlite::SqliteType::Long) => Value::Int(raw.read_long()),
            Some(_) => Value::Bytes(raw.read_blob().to_vec()),
        })
    }
}
