//! Settings from flags, then `OUTBOX_*` variables, then `outbox.toml`.
//!
//! A setting is any argument that is declared with `env = "OUTBOX_…"`; its key in the file is its
//! flag's name. It must not be `required`. What the variables and the file add is appended to the
//! command line, so one parser checks all three.
//!
//! The file may list several databases. The command is then read once for each, and that one's own
//! keys come before the variables.

mod databases;
mod file;
mod refusal;
pub mod values;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser};

pub use self::databases::LISTED_AS;
use self::file::{File, Keys};
use self::refusal::refusal;

/// Reads the command line and the settings, once for each database that they mean. It prints help or
/// the version, and exits, if asked to.
pub fn parse<T: Parser>() -> Result<Vec<T>> {
    let mut declared = command::<T>();
    let mut parser = without_variables(declared.clone());
    declared.build();
    let words: Vec<OsString> = std::env::args_os().collect();
    let flags = parser.try_get_matches_from_mut(&words).map_err(refusal)?;
    let (command, flags) = innermost(&declared, &flags);
    let config = flags.get_one::<PathBuf>("config").cloned();
    let file = File::read(config.or(variable("OUTBOX_CONFIG")?.map(PathBuf::from)), &declared)?;

    let mut read = |listed: Option<(&String, &Keys)>| {
        let offers = |keys: &Keys| Vec::from_iter(settings(command).map(|it| keys.get(it)));
        let own = listed.map(|(_, keys)| offers(keys)).unwrap_or_default();
        let variables = settings(command).map(from_variable).collect::<Result<_>>()?;
        let mut words = words.clone();
        add_flag(&mut words, listed.map(|(name, _)| format!("--{LISTED_AS}={name}").into()));
        let mut decided: HashSet<_> = settings(command).flat_map(|s| given(s, flags)).collect();
        for layer in [own, variables, offers(&file.top)] {
            let higher = decided.clone();
            for Offer { setting, values, origin } in layer {
                for value in values.iter().filter(|it| !higher.contains(&subject(setting, it))) {
                    decided.insert(subject(setting, value));
                    add_flag(&mut words, as_flag(setting, value).context(origin.clone())?);
                    let parsed = parser.try_get_matches_from_mut(&words);
                    parsed.map_err(refusal).context(origin.clone())?;
                }
            }
        }
        let matches = parser.try_get_matches_from_mut(&words).map_err(refusal)?;
        T::from_arg_matches(&matches).map_err(refusal)
    };
    match databases::chosen(&file, command, flags)? {
        none if none.is_empty() => Ok(vec![read(None)?]),
        listed => listed.into_iter().map(Some).map(read).collect(),
    }
}

fn add_flag(words: &mut Vec<OsString>, flag: Option<OsString>) {
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, flag);
}

/// The `OUTBOX_*` variables that no command reads. They cannot be refused, as other programs set
/// some too. Those that Kubernetes makes for a service named `outbox` are left out.
pub fn unknown_variables<T: Parser>() -> Vec<String> {
    let command = command::<T>();
    let known = Vec::from_iter(all_settings(&command).into_iter().filter_map(Arg::get_env));
    let names = std::env::vars_os().map(|(name, _)| name);
    let unknown = names.filter(|name| name != "OUTBOX_CONFIG" && !known.contains(&&**name));
    unknown
        .filter_map(|name| name.into_string().ok())
        .filter(|name| name.starts_with("OUTBOX_"))
        .filter(|name| !name.contains("_SERVICE_") && !name.contains("_PORT"))
        .collect()
}

/// What a variable or the file has for one setting.
struct Offer<'a> {
    setting: &'a Arg,
    values: Vec<String>,
    origin: String,
}

/// `T`'s command, with `--config` and `--only`.
pub fn command<T: Parser>() -> Command {
    let config = Arg::new("config")
        .long("config")
        .value_name("FILE")
        .value_parser(clap::value_parser!(PathBuf))
        .global(true)
        .help_heading("General options")
        .help("The settings file [default: outbox.toml, if there is one] [env: OUTBOX_CONFIG]");
    T::command().arg(config).arg(databases::only_flag())
}

/// clap would show a variable's value in the help, and cannot merge it with other sources.
fn without_variables(command: Command) -> Command {
    command.mut_subcommands(without_variables).mut_args(|argument| {
        let Some(name) = argument.get_env() else { return argument };
        let help = format!(
            "{} [env: {}]",
            argument.get_help().cloned().unwrap_or_default(),
            name.display()
        );
        argument.env(None).help(help)
    })
}

fn innermost<'a>(command: &'a Command, flags: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    let inner =
        flags.subcommand().and_then(|(name, flags)| Some((command.find_subcommand(name)?, flags)));
    inner.map_or((command, flags), |(command, flags)| innermost(command, flags))
}

fn settings(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| argument.get_env().is_some())
}

fn all_settings(command: &Command) -> Vec<&Arg> {
    settings(command).chain(command.get_subcommands().flat_map(all_settings)).collect()
}

fn name(setting: &Arg) -> &str {
    setting.get_long().unwrap_or_default()
}

fn is_list(setting: &Arg) -> bool {
    matches!(setting.get_action(), ArgAction::Append)
}

/// What a value decides. `--x`, `--x-file` and `--x-command` decide the same thing, and a list of
/// `KEY=VALUE` is decided key by key: one `--broker-option` must not drop the file's TLS options.
fn subject(setting: &Arg, value: &str) -> (String, String) {
    let is_keyed = setting.get_value_names().into_iter().flatten().any(|name| name.contains('='));
    let key = value.split('=').next().filter(|_| is_keyed).unwrap_or_default();
    (name(setting).trim_end_matches("-file").trim_end_matches("-command").into(), key.trim().into())
}

fn given(setting: &Arg, flags: &ArgMatches) -> Vec<(String, String)> {
    let id = setting.get_id().as_str();
    let typed = flags.value_source(id) == Some(ValueSource::CommandLine);
    let values = flags.get_raw(id).filter(|_| typed).into_iter().flatten();
    values.map(|value| subject(setting, &value.to_string_lossy())).collect()
}

fn from_variable(setting: &Arg) -> Result<Offer<'_>> {
    let origin = setting.get_env().unwrap_or_default().to_string_lossy().into_owned();
    let values = match variable(&origin)? {
        Some(text) if is_list(setting) => {
            text.lines().map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect()
        }
        value => Vec::from_iter(value),
    };
    Ok(Offer { setting, values, origin })
}

/// An empty variable counts as unset, which is how compose files and templates leave one out.
fn variable(name: &str) -> Result<Option<String>> {
    let Some(value) = std::env::var_os(name) else { return Ok(None) };
    let Some(text) = value.to_str().map(str::trim) else { bail!("{name} is not UTF-8") };
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

fn as_flag(setting: &Arg, value: &str) -> Result<Option<OsString>> {
    if setting.get_action().takes_values() {
        return Ok(Some(format!("--{}={value}", name(setting)).into()));
    }
    let on = BoolishValueParser::new().parse_ref(&Command::new(""), None, value.as_ref());
    Ok(on.ok().context("use true or false")?.then(|| format!("--{}", name(setting)).into()))
}
