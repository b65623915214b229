pub mod many;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use outbox_core::{Finding, Severity};
use outbox_sql::{Checkup, SqlStore};
use outbox_url::{DatabaseUrl, TlsMode};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::broker::{AnyBroker, BrokerSettings, Routing};
use crate::database::{Database, promptly};
use crate::settings::values::{self, shown};
use crate::terminal::{print_json, print_line};

/// The exit code when there is a problem.
const UNHEALTHY: u8 = 3;
const BROKER_DEADLINE: Duration = Duration::from_secs(60);

/// Check the database and the broker, and say how to fix what is wrong; it changes nothing
#[derive(clap::Args)]
#[command(after_help = "\
It exits 0 if it finds nothing worse than warnings, and 3 if it finds a problem.

Example:
  outbox doctor --database postgres://relay@localhost/shop --broker kafka://localhost")]
pub struct Args {
    #[command(flatten)]
    pub(super) database: Database,
    #[command(flatten)]
    broker: BrokerSettings,
    #[command(flatten)]
    routing: Routing,
    /// The shortest time for which a consumer keeps its markers
    #[arg(long, env = "OUTBOX_MARKER_RETENTION", value_name = "DURATION")]
    #[arg(default_value = shown(Checkup::default().marker_retention), value_parser = values::duration)]
    marker_retention: Duration,
    /// Report transactions that have been open for this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    #[arg(default_value = shown(Checkup::default().transaction_age))]
    transaction_age: Duration,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode> {
        let store = self.database.outbox_store("outbox_doctor")?;
        let broker = self.open_broker()?;
        let mut findings = promptly(store.doctor(&self.checkup())).await?;
        findings.extend(check_database_link(&self.database.url()?));
        let destinations = match broker {
            Some(_) => self.destinations(&store).await?,
            None => Vec::new(),
        };
        findings.extend(self.check_broker(broker.as_ref(), &destinations).await);
        let healthy = findings.iter().all(|finding| finding.severity < Severity::Problem);
        match self.json {
            true => print_json(&as_json(&findings, healthy))?,
            false => findings.iter().try_for_each(print)?,
        }
        Ok(if healthy { ExitCode::SUCCESS } else { UNHEALTHY.into() })
    }

    fn checkup(&self) -> Checkup {
        let mut checkup = Checkup::default();
        checkup.transaction_age = self.transaction_age;
        checkup.marker_retention = self.marker_retention;
        checkup
    }

    fn open_broker(&self) -> Result<Option<AnyBroker>> {
        let named = self.broker.broker.is_some() || self.broker.broker_file.is_some();
        named.then(|| self.broker.open(&[])).transpose()
    }

    async fn destinations(&self, store: &SqlStore) -> Result<Vec<String>> {
        let config =
            self.routing.config()?.in_schema(store.outbox().schema()).map_err(Error::msg)?;
        // If the tables cannot be read, another finding says why, and the login is still checked.
        Ok(promptly(store.destinations(&config)).await.unwrap_or_default())
    }

    async fn check_broker(
        &self,
        broker: Option<&AnyBroker>,
        destinations: &[String],
    ) -> Vec<Finding> {
        let Some(broker) = broker else {
            return vec![Finding::warning("broker", "not checked", "pass --broker URL")];
        };
        self.ask_broker(broker, destinations).await.unwrap_or_else(|error| {
            let fix = "check --broker and its options, and run the doctor again";
            vec![Finding::problem("broker", format!("{error:#}"), fix)]
        })
    }

    async fn ask_broker(
        &self,
        broker: &AnyBroker,
        destinations: &[String],
    ) -> Result<Vec<Finding>> {
        let answer = timeout(BROKER_DEADLINE, broker.diagnose(destinations)).await.ok();
        let mut findings = answer.context("the broker stopped answering")??;
        if findings.is_empty() {
            findings.push(Finding::warning(
                "destinations",
                "the broker answers, but no event shows yet which destinations to check",
                "run the doctor again once there are events, or name one with --destination",
            ));
        }
        let retention = timeout(BROKER_DEADLINE, self.compare_retention(broker, destinations));
        findings.extend(retention.await.ok().context("the broker stopped answering")??);
        Ok(findings)
    }

    /// Warns of the first destination that keeps messages for longer than consumers keep markers.
    async fn compare_retention(
        &self,
        broker: &AnyBroker,
        destinations: &[String],
    ) -> Result<Option<Finding>> {
        for destination in destinations {
            let retention = broker.retention(destination).await?;
            let Some(kept) = retention.filter(|kept| *kept > self.marker_retention) else {
                continue;
            };
            let kept = match kept {
                Duration::MAX => "with no limit on their age".into(),
                kept => format!("for {}", shown(kept)),
            };
            return Ok(Some(Finding::warning(
                "markers",
                format!(
                    "{destination:?} keeps messages {kept}, and markers last {}; if a group reads \
                     older ones again, the consumer loop parks them, and the guard alone repeats \
                     their effects",
                    shown(self.marker_retention)
                ),
                "shorten the broker's retention, or raise each consumer's `Inbox::retention` and \
                 tell the doctor with --marker-retention",
            )));
        }
        Ok(None)
    }
}

/// Whether the server that answers is known to be the one that the URL means.
fn check_database_link(url: &DatabaseUrl) -> Option<Finding> {
    const CHECK: &str = "database link";
    let (mode, fix) = match url {
        DatabaseUrl::Postgres(url) => (
            url.tls(url.hosts.iter().find(|host| !host.is_socket())?).mode,
            "add sslmode=verify-full to the URL, and sslrootcert=FILE for a private authority",
        ),
        DatabaseUrl::MySql(url) if !url.host.is_socket() => (
            url.tls.mode,
            "add ssl-mode=verify_identity to the URL, and ssl-ca=FILE for a private authority",
        ),
        _ => return None,
    };
    let weakness = match mode {
        TlsMode::Disable => "unverified, and not encrypted",
        TlsMode::Prefer => "unverified, and encrypted only if the server offers TLS",
        TlsMode::Require => "encrypted, but unverified: any certificate is accepted",
        TlsMode::VerifyCa => "the certificate's authority is checked, but not its name",
        TlsMode::VerifyFull => {
            return Some(Finding::ok(CHECK, "the certificate's authority and name are checked"));
        }
    };
    Some(Finding::warning(CHECK, weakness, fix))
}

fn severity(finding: &Finding) -> &'static str {
    match finding.severity {
        Severity::Ok => "ok",
        Severity::Warning => "warning",
        Severity::Problem => "problem",
    }
}

fn print(finding: &Finding) -> io::Result<()> {
    print_line(format_args!("{:8} {}: {}", severity(finding), finding.check, finding.seen))?;
    finding.fix.iter().try_for_each(|fix| print_line(format_args!("         fix: {fix}")))
}

fn as_json(findings: &[Finding], healthy: bool) -> Value {
    let findings = findings.iter().map(|finding| {
        let Finding { check, seen, fix, .. } = finding;
        json!({ "check": check, "severity": severity(finding), "seen": seen, "fix": fix })
    });
    json!({ "healthy": healthy, "findings": Vec::from_iter(findings) })
}
