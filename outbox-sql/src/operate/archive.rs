//! History as gzip JSON Lines files.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use outbox_core::Timestamp;
use serde_json::{Map, Value as Json};

use super::history::Entry;
use crate::driver::{Row, Value};
use crate::tables::{EVENT_COLUMNS, Tables};
use crate::{Error, SqlStore};

fn columns() -> impl Iterator<Item = &'static str> {
    ["id", "state", "settled_at", "attempts", "reason"].into_iter().chain(EVENT_COLUMNS.split(", "))
}

impl SqlStore {
    /// Writes the rows to a new file in `directory`, which is on disk when this returns.
    pub(super) async fn archive(
        &self,
        entries: &[Entry],
        source: &str,
        directory: &Path,
    ) -> Result<(), Error> {
        let Tables { dialect, history, name, .. } = &*self.tables;
        let read = columns().map(|column| match column {
            "payload" | "headers" => format!("o.{column}{}", dialect.pick("::text", "", "")),
            _ if column.ends_with("_at") => dialect.micros(&format!("o.{column}")),
            _ => format!("o.{column}"),
        });
        let (read, wanted) = (read.collect::<Vec<_>>().join(", "), self.tables.is_among(entries));
        let query = format!("SELECT {read} FROM {history} o WHERE {wanted} ORDER BY o.id");
        let rows = self.rows(query).await?;

        let time = Timestamp::from(SystemTime::now()).to_string().replace(['-', ':'], "");
        let file = format!("{name}-{time}-{:08x}.jsonl.gz", uuid::Uuid::new_v4().as_fields().0);
        let lines = rows.into_iter().map(|row| line(row, source));
        write_durably(directory, &file, lines).map_err(|error| {
            Error::InvalidSetting(format!(
                "cannot write the archive in {}: {error}; what is not archived stays in history, \
                 so mend that and run cleanup again",
                directory.display()
            ))
        })
    }
}

/// JSON columns become strings, because a reader's parser would not keep them byte for byte.
fn line(row: Row, source: &str) -> Json {
    let mut line = Map::from_iter([("source".to_owned(), source.into())]);
    for (column, value) in columns().zip(row.0) {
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

fn write_durably(
    directory: &Path,
    name: &str,
    lines: impl Iterator<Item = Json>,
) -> io::Result<()> {
    create_durably(&std::path::absolute(directory)?)?;
    // A crash must not leave half a file under a name that readers trust.
    let partial = directory.join(format!(".{name}.partial"));
    let written = write(&partial, lines).and_then(|()| fs::rename(&partial, directory.join(name)));
    if written.is_err() {
        let _ = fs::remove_file(partial);
    }
    written.and_then(|()| sync_directory(directory))
}

fn write(path: &Path, lines: impl Iterator<Item = Json>) -> io::Result<()> {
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
