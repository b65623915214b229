//! Flags, variables and `outbox.toml`.

mod urls;

use crate::support::{Database, Engine, Kind, Topic, event, outbox, server};

const PRINT: [&str; 4] = ["migrate", "--print", "--dialect", "sqlite"];

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let with_file =
        || outbox(&PRINT).file("outbox.toml", "table = 'from_file'\nbroker = 'stdout:'");
    let with_variable = || with_file().env("OUTBOX_TABLE", "from_variable");
    let other_file = || with_file().file("other.toml", "table = 'from_other'");
    for (invocation, table) in [
        (outbox(&PRINT), "outbox"),
        (with_file(), "from_file"),
        (with_file().env("OUTBOX_TABLE", ""), "from_file"),
        (with_variable(), "from_variable"),
        (with_variable().args(["--table", "from_flag"]), "from_flag"),
        (other_file().args(["--config", "other.toml"]), "from_other"),
        (other_file().env("OUTBOX_CONFIG", "other.toml"), "from_other"),
    ] {
        assert!(invocation.succeeds().await.contains(&format!("\"{table}_held\"")), "{table}");
    }
    assert!(outbox(&PRINT).args(["--config", "typo.toml"]).fails().await.contains("settings file"));
}

#[tokio::test]
async fn a_misspelled_variable_is_named_but_those_from_kubernetes_are_not() {
    let names = ["OUTBOX_TABEL", "OUTBOX_SERVICE_HOST", "OUTBOX_PORT_80_TCP", "OUTBOX_LOG_LEVEL"];
    let migrate = names.iter().fold(outbox(&PRINT), |migrate, name| migrate.env(name, "warn"));
    let log = migrate.env("OUTBOX_BROKER", "stdout:").run().await.exited(0).stderr;
    assert!(log.contains("OUTBOX_TABEL") && log.lines().count() == 1, "{log}");
}

#[tokio::test]
async fn files_are_read_as_windows_saves_them() {
    let settings = "\u{feff}# The shop\r\ndatabase_file = 'url.txt'\r\nlog-level = 'WARN'\r\n";
    let migrate = outbox(&["migrate"]).file("url.txt", "\u{feff}sqlite://shop.db\r\n");
    assert!(migrate.file("outbox.toml", settings).succeeds().await.starts_with("Created"));

    let utf16: Vec<u8> = settings.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(
        outbox(&["migrate"]).file("outbox.toml", utf16).fails().await.contains("save it as UTF-8")
    );
}

#[tokio::test]
async fn a_url_and_its_file_are_one_setting() {
    let migrate = || outbox(&["migrate"]).env("OUTBOX_DATABASE_FILE", "missing");
    migrate().args(["--database", "sqlite://shop.db"]).succeeds().await;
    assert!(
        migrate()
            .env("OUTBOX_DATABASE", "sqlite://shop.db")
            .fails()
            .await
            .contains("cannot be used with")
    );
}

#[tokio::test]
async fn broker_options_merge_key_by_key_and_switches_can_be_turned_off() {
    let (database, topic) =
        (Database::migrated(Engine::Sqlite).await, Topic::open(Kind::Amqp).await);
    database.enqueue([event("1", 0)]).await;
    let mut url = url::Url::parse(&topic.url).unwrap();
    let (user, password) = (url.username().to_owned(), url.password().unwrap().to_owned());
    url.set_password(Some("overridden")).unwrap();
    url.set_username("overridden").unwrap();
    let settings = format!(
        "drain = true\nlog_clients = true\ndestination = '{}'\n\
         [broker_option]\nusername = '{user}'\npassword = 'overridden'\nexchange = 'overridden'\nheartbeat = 20",
        topic.destination()
    );
    let exchange = format!("exchange={}", topic.name);
    let relay = database.command(&["relay", "--broker-file", "url", "--broker-option", &exchange]);
    let relay = relay
        .file("outbox.toml", settings)
        .file("url", url.as_str())
        .file("secret", password + "\n");
    let relay =
        relay.env("OUTBOX_BROKER_OPTION_FILE", "password=secret").env("OUTBOX_LOG_CLIENTS", "0");
    assert!(!relay.run().await.exited(0).stderr.contains("outbox_relay::"));
    topic.receives(1).await;
}

#[tokio::test]
async fn an_unquoted_dotted_key_is_one_broker_option() {
    let database = Database::migrated(Engine::Sqlite).await;
    let relay = database.command(&["relay", "--broker", &server("TEST_KAFKA_URL")]);
    let line =
        relay.file("outbox.toml", "[broker_option]\nenable.idempotence = false").fails().await;
    assert!(line.contains("enable.idempotence"), "{line}");
}

#[tokio::test]
async fn urls_work_with_other_scheme_names_and_escaped_passwords() {
    for (engine, scheme) in [(Engine::Postgres, "postgresql"), (Engine::MySql, "MariaDB")] {
        let database = Database::empty(engine).await;
        let url = url::Url::parse(&database.url).unwrap();
        let password = url.password().unwrap();
        let escaped: String = password.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let typed = database.url.replacen(url.scheme(), scheme, 1).replace(password, &escaped);
        database.command(&["migrate", "--database", &format!(" {typed}\r\n")]).succeeds().await;
    }
}

#[tokio::test]
async fn every_help_has_an_example() {
    let mut commands = vec![Vec::<String>::new()];
    let mut seen = 0;
    while let Some(command) = commands.pop() {
        let help = outbox(&[]).args(&command).args(["--help"]).succeeds().await;
        let (_, examples) =
            help.split_once("\nExample").unwrap_or_else(|| panic!("{command:?} has none"));
        assert!(examples.contains("outbox "), "{command:?}");
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        let names = listed
            .filter_map(|line| line[2..].split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        commands.extend(names.map(|name| [&command[..], &[name.into()]].concat()));
        seen += 1;
    }
    assert!(seen > 4);
}

#[tokio::test]
async fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(outbox(&["completions", shell]).succeeds().await.contains("broker-option"));
    }
}
