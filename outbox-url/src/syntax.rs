//! Splitting a URL. The `url` crate cannot: it takes neither several hosts, nor a user with no host.

use percent_encoding::percent_decode_str;

use super::parameters::Parameters;
use super::{Result, UrlError, refuse};

/// Reads `//USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE?QUERY`. As in libpq, the parts before the
/// query are the defaults of `user`, `password`, `host`, `port` and `dbname`.
pub(crate) fn server(text: &str) -> Result<Parameters> {
    let text =
        text.strip_prefix("//").ok_or_else(|| unreadable("it has no // after its scheme"))?;
    let (address, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, database) = address.split_once('/').unwrap_or((address, ""));
    // Part of a password would be taken for the host or the database, and show in errors.
    if text.contains('#') || database.contains('@') || query.split('&').any(has_stray_at) {
        return Err(unreadable("it has an @ or a # out of place"));
    }
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    // Go's MySQL driver writes `tcp(HOST:PORT)`.
    let hosts = hosts.strip_prefix("tcp(").and_then(|it| it.strip_suffix(')')).unwrap_or(hosts);
    let (names, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(name_and_port).unzip();

    let mut parameters = self::query(query)?;
    for (key, text) in [
        ("user", user),
        ("password", password),
        ("host", &names.join(",")),
        ("port", &ports.join(",")),
        ("dbname", database),
    ] {
        if !text.is_empty() {
            parameters.or_insert(key, key, decode(text)?);
        }
    }
    Ok(parameters)
}

fn has_stray_at(pair: &str) -> bool {
    let name = pair.split('=').next().unwrap_or_default().to_ascii_lowercase();
    let may_have_one = matches!(&*name, "user" | "password")
        || name.starts_with("ssl")
        || name.starts_with("application");
    name.contains('@') || (pair.contains('@') && !may_have_one)
}

fn name_and_port(host: &str) -> (&str, &str) {
    match host.rsplit_once(':') {
        Some(parts) if !host.ends_with(']') => parts,
        _ => (host, ""),
    }
}

pub(crate) fn query(text: &str) -> Result<Parameters> {
    let mut parameters = Parameters::default();
    for pair in text.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or_default();
        let name = decode(name)?;
        // Errors quote names, so anything that may be the rest of a password is not one.
        let plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.[]".contains(&b));
        if name.is_empty() || !plain {
            return refuse("a parameter is not NAME=VALUE; use one & between them, and %26 in one");
        }
        parameters.insert(name, decode(value)?)?;
    }
    Ok(parameters)
}

/// As in libpq, `+` is not a space.
pub(crate) fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|it| !it.contains('\0'));
    decoded.map(Into::into).ok_or_else(|| unreadable("a % escape in it is not text"))
}

pub(crate) fn unreadable(problem: &str) -> UrlError {
    UrlError(format!(
        "{problem}; use SCHEME://USER:PASSWORD@HOST:PORT/DATABASE, and write / ? # @ % in a \
         password as %2F %3F %23 %40 %25"
    ))
}
