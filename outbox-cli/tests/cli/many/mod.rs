//! Many outboxes in one process: the schemas that match a name, and the databases of a settings file.

mod operating;
mod relaying;
mod settings;
mod surviving;

use crate::support::{Database, Engine, Invocation, outbox, unique};

const SERVERS: [Engine; 2] = [Engine::Postgres, Engine::MySql];

/// The schemas whose names start with a prefix of their own.
struct Tenants {
    engine: Engine,
    prefix: String,
}

impl Tenants {
    fn on(engine: Engine) -> Self {
        Self { engine, prefix: unique() }
    }

    /// A schema with no tables.
    async fn schema(&self, name: &str) -> Database {
        let database = Database::in_schema(self.engine, format!("{}_{name}", self.prefix)).await;
        if self.engine != Engine::MySql {
            database.sql(&format!("CREATE SCHEMA {}", database.schema)).await;
        }
        database
    }

    async fn add(&self, name: &str) -> Database {
        let database = self.schema(name).await;
        database.store().migrate().await.unwrap();
        database
    }

    async fn add_several(&self, count: usize) -> Vec<Database> {
        let mut all = Vec::new();
        for n in 0..count {
            all.push(self.add(&n.to_string()).await);
        }
        all
    }

    fn pattern(&self) -> String {
        format!("{}_*.outbox", self.prefix)
    }

    /// The binary with these arguments, set to work on them all.
    fn command(&self, arguments: &[&str]) -> Invocation {
        let command = outbox(arguments).env("OUTBOX_DATABASE", &self.engine.server_url());
        command.env("OUTBOX_TABLE", &self.pattern())
    }

    fn relay(&self) -> Invocation {
        self.command(&["relay", "--broker", "stdout:"])
    }
}

fn name_of(tenant: &Database) -> String {
    tenant.outbox.to_string()
}

async fn relays_of(tenant: &Database) -> usize {
    tenant.store().status().await.unwrap().relays.len()
}

async fn has_an_owner(tenant: &Database) -> bool {
    tenant.store().status().await.unwrap().owners.iter().any(Option::is_some)
}
