//! Which process listens on which TCP port, as Linux tells it.

use std::fs;
use std::path::PathBuf;

use crate::process::{open_files, process_ids};

/// A port on which the process listens.
pub(crate) fn port_of(pid: u32) -> Option<u16> {
    let files = open_files(pid);
    listeners().into_iter().find(|(_, socket)| files.contains(socket)).map(|(port, _)| port)
}

/// The process that listens on `port`, if we may see it.
pub(crate) fn listener_on(port: u16) -> Option<u32> {
    let (_, socket) = listeners().into_iter().find(|(own, _)| *own == port)?;
    process_ids().find(|&pid| open_files(pid).contains(&socket))
}

/// Each listening port, with its socket's name among a process's open files.
fn listeners() -> Vec<(u16, PathBuf)> {
    const LISTENING: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let listener = |line: &str| {
        let fields = Vec::from_iter(line.split_whitespace());
        let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let port = u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?;
        Some((port, format!("socket:[{inode}]").into()))
    };
    tables.iter().flatten().flat_map(|table| table.lines()).filter_map(listener).collect()
}
