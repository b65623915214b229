//! The checker, and a short run.

mod checker;

use std::process::Command;

#[test]
fn every_guarantee_holds_through_a_killed_relay_crashed_servers_and_a_restored_stream() {
    let faults = ["kill-relay", "crash-database", "crash-broker", "restore-stream"];
    let run = Command::new(env!("CARGO_BIN_EXE_outbox-chaos"))
        .args(["postgres-nats", "--seed=1", "--untimed", "--rate=100", "--charged-percent=25"])
        .args(["--only", &faults.join(",")])
        .output()
        .unwrap();
    let (report, log) =
        (String::from_utf8_lossy(&run.stdout), String::from_utf8_lossy(&run.stderr));
    assert!(run.status.success(), "{report}{log}");
    for fault in faults {
        assert!(report.contains(&format!("| {fault} | 1 |")), "{report}");
    }
}
