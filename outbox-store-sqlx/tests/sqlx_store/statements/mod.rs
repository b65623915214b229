//! Pins the SQL that each call sends to each database, in `snapshots/SUBJECT.DIALECT.sql`.
//!
//! After a change that is meant, run these tests with `UPDATE_SNAPSHOTS=1`, and read the diff.

mod adopt;
mod doctor;
mod inbox;
mod operate;
mod recorder;
mod relay;
