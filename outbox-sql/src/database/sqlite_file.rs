//! Noticing that a SQLite database's file has been replaced or removed.
//!
//! An open connection goes on with the old file, which no writer sees any more. Opening the new one
//! instead is not safe: it could be paired with the old one's write-ahead log.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use crate::Dialect;
use crate::driver::{Connection, DbError, DbErrorKind, Executor, Pool, Statement};

/// Reading the schema makes the connection open the write-ahead log, if there is one.
const FILE: &str = "SELECT file FROM pragma_database_list \
    WHERE name = 'main' AND (SELECT count(*) FROM sqlite_master) >= 0";
/// A number that each connection keeps for itself, and that starts at 0.
const MARK: &str = "PRAGMA temp.user_version";

/// The file that a pool's first connection opened.
#[derive(Debug, Default)]
pub(crate) struct SqliteFile {
    /// `None` for a database in memory.
    opened: OnceLock<Option<(PathBuf, Identity)>>,
    log_was_replaced: AtomicBool,
}

/// A file's device and inode.
type Identity = (u64, u64);

impl SqliteFile {
    /// Notes which files `connection` has open, and fails if they are no longer the database's.
    pub async fn note(&self, connection: &mut dyn Executor) -> Result<(), DbError> {
        if connection.dialect() != Dialect::Sqlite {
            return Ok(());
        }
        let mark = connection.query(&Statement::plain(MARK)).await?;
        let mark = mark.first().and_then(|row| row.int(0)).filter(|mark| *mark != 0);
        if mark.is_none() || self.opened.get().is_none() {
            let rows = connection.query(&Statement::plain(FILE)).await?;
            let path = rows.first().and_then(|row| row.text(0)).map(PathBuf::from);
            let file = path.and_then(|path| identity(&path).map(|identity| (path, identity)));
            self.opened.get_or_init(|| file);
        }
        // A restore may copy over the file and remove its log. The log's index also goes when the last
        // connection closes, so only one that is still open can tell.
        match (mark, self.mark_of_the_log()) {
            (None, Some(log)) => connection.script(&format!("{MARK} = {log}")).await?,
            (Some(mark), log) if log != Some(mark) => self.log_was_replaced.store(true, Relaxed),
            _ => {}
        }
        self.check()
    }

    /// Fails if another file, or none, now has the name of the one that was noted.
    pub fn check(&self) -> Result<(), DbError> {
        let Some(Some((path, opened))) = self.opened.get() else { return Ok(()) };
        if identity(path) == Some(*opened) && !self.log_was_replaced.load(Relaxed) {
            return Ok(());
        }
        let why = format!("{} was replaced or removed while it was open", path.display());
        Err(DbError::new(DbErrorKind::Login, why))
    }

    /// A positive 32-bit number for the index of the write-ahead log, if there is one.
    fn mark_of_the_log(&self) -> Option<i64> {
        let (path, _) = self.opened.get()?.as_ref()?;
        let mut index = path.clone().into_os_string();
        index.push("-shm");
        let (_, inode) = identity(Path::new(&index))?;
        Some(1 + (inode % i32::MAX as u64) as i64)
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
