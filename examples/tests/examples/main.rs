//! Runs every example, the rig on real databases, and the SQL in the manual.

#[path = "../../downstream/mod.rs"]
mod downstream;
#[path = "../../orders.rs"]
#[expect(dead_code, reason = "its `main`")]
mod orders;
#[path = "../../saga/main.rs"]
#[expect(dead_code, reason = "its `main`")]
mod saga;
#[path = "../../stockroom.rs"]
#[expect(dead_code, reason = "its `main`")]
mod stockroom;
#[path = "../../webhook.rs"]
#[expect(dead_code, reason = "its `main`")]
mod webhook;

mod database;
mod manual;
mod python;
mod rig;
mod services;
