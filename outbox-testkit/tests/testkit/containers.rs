//! Where the container helpers get a server from. None of this needs Docker.

use std::env;
use std::process::Command;

use outbox_testkit::containers::Server;

#[tokio::test]
async fn a_url_in_the_environment_is_used_in_place_of_a_container() {
    for (server, variable) in [
        (Server::Postgres, "TEST_POSTGRES_URL"),
        (Server::MySql, "TEST_MYSQL_URL"),
        (Server::Kafka, "TEST_KAFKA_URL"),
        (Server::RabbitMq, "TEST_AMQP_URL"),
        (Server::Nats, "TEST_NATS_URL"),
    ] {
        let url = env::var(variable)
            .unwrap_or_else(|_| panic!("{variable} is not set; run the tests with scripts/test"));
        assert_eq!(server.start().await.unwrap().url(), url);
        let running = server.start_image("not an image").await.unwrap();
        assert_eq!(running.url(), url);
        assert!(!format!("{running:?}").contains("://"));
    }
}

#[tokio::test]
async fn a_failed_start_names_the_chosen_image_and_the_ways_out() {
    const IN_CHILD: &str = "CONTAINERS_TEST_CHILD";
    if env::var_os(IN_CHILD).is_none() {
        // Changing this process's environment would race with the other tests.
        let name = "containers::a_failed_start_names_the_chosen_image_and_the_ways_out";
        let no_docker = format!("unix://{}/no-docker.sock", env!("CARGO_TARGET_TMPDIR"));
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", name]).env_clear().envs([
            (IN_CHILD, "1"),
            ("DOCKER_HOST", &no_docker),
            ("TEST_POSTGRES_URL", ""),
            ("TEST_NATS_IMAGE", "localhost:5000/nats:2"),
        ]);
        let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
        return;
    }
    for (started, expected) in [
        (Server::Postgres.start().await, ["postgres:17", "no-docker.sock", "TEST_POSTGRES_URL"]),
        (Server::MySql.start_image("mysql:9").await, ["mysql:9", "Docker", "TEST_MYSQL_IMAGE"]),
        (Server::Nats.start_image("nats:1").await, ["5000/nats:2", "Docker", "TEST_NATS_URL"]),
        (Server::Kafka.start_image("a b").await, ["a b", "invalid image", "TEST_KAFKA_URL"]),
    ] {
        let why = started.unwrap_err().to_string();
        assert!(expected.iter().all(|part| why.contains(part)) && !why.contains('\n'), "{why}");
    }
}
