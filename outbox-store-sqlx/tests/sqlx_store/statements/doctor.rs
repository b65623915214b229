use outbox_core::relay::Config;
use outbox_sql::Checkup;

use super::recorder::Recorder;
use crate::fixture::{Database, on};

on!(postgres, mysql, sqlite: the_doctor_sends_the_pinned_sql);
async fn the_doctor_sends_the_pinned_sql(db: &Database) {
    let recorder = Recorder::new(db);
    let store = db.outbox.store(recorder.clone());
    recorder.call("doctor");
    store.doctor(&Checkup::default()).await.unwrap();
    recorder.call("destinations");
    store.destinations(&Config::default()).await.unwrap();
    recorder.assert_matches_snapshot("doctor");
}
