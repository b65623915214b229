//! The file's `[databases.NAME]` tables, and `--only`, which chooses among them.

use anyhow::{Result, bail, ensure};
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::file::{File, Keys};
use super::{from_variable, given, name, settings};

/// The key under which the file lists them.
pub const LIST: &str = "databases";
/// The flag that tells a command which of them it was set up for.
pub const LISTED_AS: &str = "listed-as";

/// Settings that one process has only one of.
const FOR_THE_PROCESS: [&str; 6] =
    ["drain", "listen", "log-clients", "log-format", "log-level", "shutdown-timeout"];

pub fn only_flag() -> Arg {
    Arg::new("only")
        .long("only")
        .value_name("NAME")
        .action(ArgAction::Append)
        .global(true)
        .help_heading("General options")
        .help("Of the databases that the settings file lists, use only this one; may be repeated")
}

pub fn check_name(database: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    ensure!(
        !database.is_empty() && database.bytes().all(is_plain),
        "a name under [{LIST}] may have only letters, digits, `_` and `-`"
    );
    Ok(())
}

/// Fails unless `keys` can be one database's.
pub fn check_keys(keys: &Keys) -> Result<()> {
    if let Some(flag) = FOR_THE_PROCESS.into_iter().find(|flag| keys.has(flag)) {
        bail!("{} is for the whole process; move it to the top of the file", keys.origin(flag));
    }
    ensure!(
        keys.has("database") || keys.has("database-file"),
        "{} is missing; each listed database needs that or `database_file`",
        keys.origin("database")
    );
    Ok(())
}

/// The listed databases that `command` is to work on. It is empty if the list does not apply.
pub fn chosen<'a>(
    file: &'a File,
    command: &Command,
    flags: &ArgMatches,
) -> Result<Vec<(&'a String, &'a Keys)>> {
    let only = Vec::from_iter(flags.get_many::<String>("only").into_iter().flatten());
    let urls = settings(command).filter(|it| matches!(name(it), "database" | "database-file"));
    let urls = Vec::from_iter(urls);
    if file.databases.is_empty() || urls.is_empty() {
        ensure!(
            only.is_empty(),
            "--only chooses among [{LIST}.NAME] tables, and none applies here"
        );
        return Ok(Vec::new());
    }
    // Letting it win would quietly leave the listed ones without a relay.
    for url in urls {
        let has_variable = !from_variable(url)?.values.is_empty();
        ensure!(
            given(url, flags).is_empty() && !has_variable && !file.top.has(name(url)),
            "`{}` is set, and the settings file also lists [{LIST}]; unset it and choose among \
             those with --only NAME, or pass another --config",
            name(url)
        );
    }
    if only.iter().any(|name| !file.databases.contains_key(*name)) {
        let names = Vec::from_iter(file.databases.keys().map(String::as_str));
        bail!("--only names no listed database; they are {}", names.join(", "));
    }
    let is_chosen = |(name, _): &(&String, &Keys)| only.is_empty() || only.contains(name);
    let chosen = Vec::from_iter(file.databases.iter().filter(is_chosen));
    refuse_shared_logins(file, command, &chosen)?;
    Ok(chosen)
}

/// A password that was meant for one server must not be sent to another.
fn refuse_shared_logins(file: &File, command: &Command, chosen: &[(&String, &Keys)]) -> Result<()> {
    let has_own_broker = chosen.iter().any(|(_, it)| it.has("broker") || it.has("broker-file"));
    for setting in settings(command) {
        let server = match name(setting) {
            name if name.starts_with("database-password") => "database",
            name if name.starts_with("broker-option") && has_own_broker => "broker",
            _ => continue,
        };
        for shared in [from_variable(setting)?, file.top.get(setting)] {
            ensure!(
                shared.values.is_empty(),
                "{} would apply to each {server} under [{LIST}]; move it into the [{LIST}.NAME] \
                 tables that it is meant for",
                shared.origin
            );
        }
    }
    Ok(())
}
