//! What the database's catalogue says about a table.

use super::statements::Statements;
use crate::database::Database;
use crate::database::names::TableName;
use crate::database::rows::{Rows, row};
use crate::driver::Row;
use crate::{Dialect, Error};

/// Looks up one table.
pub(super) struct Catalogue<'a> {
    database: &'a Database,
    pub table: TableName,
}

row! {
    pub(super) struct Trigger {
        pub body: String,
        pub is_disabled: bool,
    }
}

row! {
    #[derive(Clone, Debug)]
    pub(super) struct Column {
        pub name: String,
        pub declared_type: String,
        pub is_auto_numbered: bool,
        pub is_nullable: bool,
    }
}

/// What a column's declared type says that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Integer,
    Text,
    Json,
    /// MySQL's usual way to keep a UUID.
    SixteenBytes,
    Bytes,
    Time,
    Other,
}

impl<'a> Catalogue<'a> {
    pub fn of(database: &'a Database, table: &TableName) -> Self {
        Self { database, table: table.clone() }
    }

    /// Finds the table that an operator has named as `[SCHEMA.]NAME`.
    pub async fn find(database: &'a Database, name: &str) -> Result<Self, Error> {
        let table = Self::of(database, &TableName::parse(name)?).name_with_schema().await?;
        let catalogue = Self::of(database, &table);
        if catalogue.columns().await?.is_empty() {
            return Err(Error::Schema(format!(
                "this database has no table named {table} that this role can see; check its schema and case"
            )));
        }
        Ok(catalogue)
    }

    /// A trigger names tables so, because it must not depend on the search path of whoever fires it.
    pub async fn name_with_schema(&self) -> Result<TableName, Error> {
        if self.table.schema.is_some() {
            return Ok(self.table.clone());
        }
        match self.query("find_schema").await?.optional::<Option<String>>()?.flatten() {
            Some(schema) => TableName::parse(&format!("{schema}.{}", self.table)),
            None => Ok(self.table.clone()),
        }
    }

    pub async fn columns(&self) -> Result<Vec<Column>, Error> {
        let mut columns: Vec<Column> = self.query("list_columns").await?.all()?;
        columns.iter_mut().for_each(|column| column.declared_type.make_ascii_lowercase());
        Ok(columns)
    }

    /// The trigger that forwards new rows, if the table is bridged.
    pub async fn forward_trigger(&self) -> Result<Option<Trigger>, Error> {
        self.query("find_forward_trigger").await?.optional()
    }

    /// Whether an adoption of the table has begun, and has not ended.
    pub async fn has_ledger(&self) -> Result<bool, Error> {
        let query = self.table.exists(self.database.dialect(), "_outbox_adopted");
        Ok(!self.database.rows(query).await?.is_empty())
    }

    /// On Postgres, only the owner can make a trigger fire in every session.
    pub async fn check_owner(&self) -> Result<(), Error> {
        match self.query("find_other_owner").await?.optional::<String>()? {
            Some(owner) => Err(Error::Schema(format!(
                "only the owner of {} can bridge it; connect as {owner}, or pass --print and have \
                 that role run the script",
                self.table
            ))),
            None => Ok(()),
        }
    }

    pub fn statements(&self) -> Statements {
        Statements::new(self.database.dialect(), &self.table, &self.database.tables.name)
    }

    async fn query(&self, name: &str) -> Result<Vec<Row>, Error> {
        self.database.rows(self.statements().render(name)).await
    }
}

impl Column {
    pub fn kind(&self) -> Kind {
        let declared = &self.declared_type;
        match declared.split(['(', ' ']).next().unwrap_or_default() {
            _ if declared.ends_with("[]") => Kind::Other,
            _ if declared.ends_with("binary(16)") => Kind::SixteenBytes,
            "smallint" | "mediumint" | "int" | "integer" | "bigint" | "numeric" | "decimal" => {
                Kind::Integer
            }
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum"
            | "uuid" => Kind::Text,
            "json" | "jsonb" => Kind::Json,
            "bytea" | "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Kind::Bytes
            }
            "timestamp" | "datetime" => Kind::Time,
            _ => Kind::Other,
        }
    }

    /// Whether its times are instants: Postgres's `timestamptz`, or MySQL's `TIMESTAMP`.
    pub fn has_zone(&self, dialect: Dialect) -> bool {
        match dialect {
            Dialect::Postgres => self.declared_type.ends_with("with time zone"),
            Dialect::MySql => self.declared_type.starts_with("timestamp"),
            Dialect::Sqlite => false,
        }
    }

    /// Only a column with such a name is given a role, so no other name goes into SQL.
    pub fn has_plain_name(&self) -> bool {
        self.name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | ' '))
    }

    pub fn quoted(&self, dialect: Dialect) -> String {
        let quote = if dialect == Dialect::MySql { '`' } else { '"' };
        format!("{quote}{}{quote}", self.name)
    }
}
