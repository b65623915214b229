//! The checker, and a short run.

mod checker;

use std::process::Command;

#[test]
fn every_guarantee_holds_through_a_killed_relay_and_crashes_of_the_database_and_the_broker() {
    let run = Command::new(env!("CARGO_BIN_EXE_outbox-chaos"))
        .args(["postgres-nats", "--seed=1", "--untimed", "--rate=100", "--charged-percent=25"])
        .args(["--faults=3", "--only=kill-relay,crash-database,crash-broker"])
        .output()
        .unwrap();
    let (report, log) =
        (String::from_utf8_lossy(&run.stdout), String::from_utf8_lossy(&run.stderr));
    assert!(run.status.success(), "{report}{log}");
    for fault in ["kill-relay", "crash-database", "crash-broker"] {
        assert!(report.contains(&format!("| {fault} | 1 |")), "{report}");
    }
}
