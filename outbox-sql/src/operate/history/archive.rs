//! History as gzip JSON Lines files.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use outbox_core::Timestamp;
use serde_json::{Map, Value as Json};

use super::scan::{History, HistoryRow};
use crate::Error;
use crate::database::Database;
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::{Row, Value};

static SQL: SqlFile = SqlFile::new(include_str!("archive.sql"));

/// A whole file on disk, under a hidden name that readers ignore. It is removed if it is dropped
/// before it is [published](Self::publish).
pub(super) struct StagedFile {
    directory: PathBuf,
    name: String,
}

impl StagedFile {
    /// Writes the batch to a new file in `directory`, unless any of its rows has moved or gone.
    pub async fn write(
        database: &Database,
        batch: &[HistoryRow],
        source: &str,
        directory: &Path,
    ) -> Result<Option<Self>, Error> {
        let history = History::of(database);
        let row_identity = history.row_identity();
        let in_batch = history.in_batch(batch);
        let query = sql!(database.tables, SQL.read_batch, row_identity, in_batch);
        let mut rows = database.rows(query).await?;
        let found: HashSet<_> =
            rows.iter_mut().map(HistoryRow::take_from).collect::<Result<_, _>>()?;
        if !batch.iter().all(|row| found.contains(row)) {
            return Ok(None);
        }

        let time = Timestamp::from(SystemTime::now()).to_string().replace(['-', ':'], "");
        let random = uuid::Uuid::new_v4().as_fields().0;
        let name = format!("{}-{time}-{random:08x}.jsonl.gz", database.tables.name);
        let file = Self { directory: directory.into(), name };
        let lines = rows.into_iter().map(|row| line(row, source));
        std::path::absolute(directory)
            .and_then(|directory| create_durably(&directory))
            .and_then(|()| write_lines(&file.hidden(), lines))
            .map_err(|error| file.explain(&error))?;
        Ok(Some(file))
    }

    /// Gives it its name, which outlasts a power cut once this returns.
    pub fn publish(self) -> Result<(), Error> {
        fs::rename(self.hidden(), self.directory.join(&self.name))
            .and_then(|()| sync_directory(&self.directory))
            .map_err(|error| self.explain(&error))
    }

    fn hidden(&self) -> PathBuf {
        self.directory.join(format!(".{}.partial", self.name))
    }

    fn explain(&self, error: &io::Error) -> Error {
        Error::InvalidSetting(format!(
            "cannot write the archive in {}: {error}; what is not archived stays in history, \
             so mend that and run cleanup again",
            self.directory.display()
        ))
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.hidden());
    }
}

/// A key for each column that is not null, which leaves out those that [`HistoryRow`] has taken.
/// JSON columns become strings, because a reader's parser would not keep them byte for byte.
fn line(row: Row, source: &str) -> Json {
    let mut line = Map::from_iter([("source".to_owned(), source.into())]);
    for (column, value) in row.names.iter().zip(row.values) {
        let (key, value) = match value {
            Value::Null => continue,
            Value::Int(micros) if column.ends_with("_at") => {
                (column.into(), Timestamp::from_micros(micros).to_string().into())
            }
            Value::Int(number) => (column.into(), number.into()),
            Value::Bytes(bytes) => match str::from_utf8(&bytes) {
                Ok(text) if column != "payload_bytes" => (column.into(), text.into()),
                _ => (format!("{column}_base64"), BASE64_STANDARD.encode(bytes).into()),
            },
        };
        line.insert(key, value);
    }
    line.into()
}

fn write_lines(path: &Path, lines: impl Iterator<Item = Json>) -> io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.write(true).create_new(true).open(path)?;
    let mut gzip = BufWriter::new(GzEncoder::new(file, Compression::default()));
    for line in lines {
        writeln!(gzip, "{line}")?;
    }
    gzip.into_inner()?.finish()?.sync_all()
}

fn create_durably(directory: &Path) -> io::Result<()> {
    let Some(parent) = directory.parent().filter(|_| !directory.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    fs::create_dir_all(directory)?;
    sync_directory(parent)
}

/// A new name outlasts a power cut only once its directory is synced. Windows has no such call.
fn sync_directory(directory: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}
