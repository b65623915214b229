use std::path::Path;

use url::Url;

use super::{Account, SECRET, SecretFile};
use crate::support::{Database, Engine, Kind, Topic, event, eventually};

#[tokio::test]
async fn a_command_has_no_shell_and_replaces_any_other_password() {
    let database = Database::migrated(Engine::Postgres).await;
    let account = Account::create(&database, "$HOME * `id`").await;
    let url = format!("{}?password=outdated", account.url());
    let status = database.command(&["status", "--database", &url]).env("HOME", "/");
    let status = status.file("outbox.toml", "database_password_file = 'overruled'");
    status.args(["--database-password-command", "/bin/echo $HOME * `id`"]).succeeds().await;
    account.remove().await;
}

#[tokio::test]
async fn a_secret_that_cannot_be_had_is_explained_and_never_shown() {
    let database = Database::migrated(Engine::Postgres).await;
    for (command, cause) in [
        ("/no/such/hunter2", "cannot be started"),
        ("/bin/sh -c 'echo hunter2; echo hunter2 >&2; exit 7'", "exit status: 7"),
        ("/bin/true", "printed nothing"),
        (r"/usr/bin/printf 'warning\nhunter2\n'", "a line break"),
        (r"/usr/bin/printf 'hunter2\377'", "not UTF-8"),
        ("/usr/bin/yes hunter2", "far more"),
        ("/bin/echo hunter2 | jq .token", "without a shell"),
        ("/bin/echo 'hunter2", "not closed"),
        (" ", "is empty"),
    ] {
        let status = database.command(&["status", "--database-password-command", command]);
        let line = status.fails().await;
        assert!(line.contains(cause) && !line.contains(SECRET), "{command}: {line}");
    }
    for (content, cause) in [(&b"\r\n"[..], "is empty"), (b"\xff\xfeh\0", "save it as UTF-8")] {
        let status = database.command(&["status", "--database-password-file", "password"]);
        let line = status.file("password", content).fails().await;
        assert!(line.contains(cause), "{line}");
    }
}

#[tokio::test]
async fn a_command_that_hangs_is_killed_at_its_deadline() {
    let database = Database::migrated(Engine::Postgres).await;
    let pid = SecretFile::new("");
    let command = format!(r#"/bin/sh -c 'echo $$ > "{}"; exec /bin/sleep 300'"#, pid.path());
    let line = database.command(&["status", "--database-password-command", &command]).fails().await;
    assert!(line.contains("within 10 s"), "{line}");
    // A process that has ended has no program, even while nobody has waited for it.
    let program = format!("/proc/{}/exe", std::fs::read_to_string(pid.path()).unwrap().trim());
    eventually("the command has ended", async || !Path::new(&program).exists()).await;
}

#[tokio::test]
async fn a_command_supplies_a_brokers_password() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue([event("a", 1)]).await;
    let mut topic = Topic::open(Kind::Amqp).await;
    let mut url = Url::parse(&topic.url).unwrap();
    let password = SecretFile::new(url.password().unwrap());
    url.set_password(Some("outdated")).unwrap();
    topic.url = url.into();
    let relay = |command: &str| {
        let option = format!("--broker-option-command=password={command}");
        topic.relay(&database).args(["--drain", &option])
    };
    let line = relay("/bin/false").fails().await;
    assert!(line.contains(r#"option "password": its command failed"#), "{line}");
    relay(&password.command()).succeeds().await;
    topic.receives(1).await;
}
