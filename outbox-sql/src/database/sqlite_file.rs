//! Noticing that a SQLite database's file has been replaced or removed.
//!
//! An open connection goes on with the old file, which no writer sees any more. Opening the new one
//! instead is not safe: it could be paired with the old one's write-ahead log.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use crate::Dialect;
use crate::driver::{Connection, DbError, DbErrorKind, Executor, Pool, Statement};

/// The file that a pool's first connection opened.
#[derive(Debug, Default)]
pub(crate) struct SqliteFile {
    /// `None` for a database in memory.
    opened: OnceLock<Option<(PathBuf, Identity)>>,
}

/// A file's device and inode.
type Identity = (u64, u64);

impl SqliteFile {
    /// Notes which file `connection` has open, unless that is known.
    pub async fn note(&self, connection: &mut dyn Executor) -> Result<(), DbError> {
        if connection.dialect() == Dialect::Sqlite && self.opened.get().is_none() {
            let query = "SELECT file FROM pragma_database_list WHERE name = 'main'";
            let rows = connection.query(&Statement::plain(query)).await?;
            let path = rows.first().and_then(|row| row.text(0)).map(PathBuf::from);
            let file = path.and_then(|path| identity(&path).map(|identity| (path, identity)));
            self.opened.get_or_init(|| file);
        }
        Ok(())
    }

    /// Fails if another file, or none, now has the name of the one that was noted.
    pub fn check(&self) -> Result<(), DbError> {
        match self.opened.get() {
            Some(Some((path, opened))) if identity(path) != Some(*opened) => Err(DbError::new(
                DbErrorKind::Login,
                format_args!("{} was replaced or removed while it was open", path.display()),
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(unix)]
fn identity(path: &Path) -> Option<Identity> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody replace or remove a file that is open.
#[cfg(not(unix))]
fn identity(_: &Path) -> Option<Identity> {
    None
}

/// A pool that gives no more connections once its SQLite file is gone.
pub(crate) struct WatchedPool {
    pub pool: Arc<dyn Pool>,
    pub file: Arc<SqliteFile>,
}

#[async_trait]
impl Pool for WatchedPool {
    fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    async fn connect(&self) -> Result<Box<dyn Connection>, DbError> {
        self.file.check()?;
        let mut connection = self.pool.connect().await?;
        self.file.note(&mut *connection).await?;
        Ok(connection)
    }
}
