//! A handler, and each way in which it can go wrong.

use std::future::pending;

use outbox_consumer::Failure;
use outbox_core::Event;
use tokio::time::sleep;

use super::database::Write;
use super::inbox::Transaction;

#[derive(serde::Deserialize)]
pub struct Numbered(usize);

impl Event for Numbered {
    const TYPE: &str = "numbered";
    const AGGREGATE: &str = "any";

    fn aggregate_id(&self) -> String {
        unreachable!("it is never enqueued")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Fails,
    Poison,
    Panics,
    Hangs,
    Slow,
    NeedsAService,
    RuinsItsTransaction,
    EndsItsConnection,
    /// It fails, and cannot be parked.
    TooLarge,
    Unhandled,
}

use Fault::*;

impl Fault {
    pub const POISON: &str = "poison";
    pub const ALL: [Self; 10] = [
        Fails,
        Poison,
        Panics,
        Hangs,
        Slow,
        NeedsAService,
        RuinsItsTransaction,
        EndsItsConnection,
        TooLarge,
        Unhandled,
    ];
}

pub async fn handle(
    transaction: &mut Transaction,
    Numbered(event): Numbered,
) -> Result<(), Failure> {
    let shared = transaction.connection.shared.clone();
    let fault = {
        let world = &mut *shared.lock();
        let record = &mut world.events[event];
        record.unfinished += 1;
        // Now and then it is cured.
        record.fault = record.fault.filter(|_| world.rng.u8(..6) > 0);
        record.fault
    };
    match fault {
        Some(Hangs) => pending().await,
        Some(Slow) => sleep(shared.millis(0..14_000)).await,
        Some(EndsItsConnection) => transaction.connection.hang_up(),
        Some(RuinsItsTransaction) => transaction.is_ruined = true,
        _ => {}
    }
    let written = transaction.connection.write(Write::Effect(event)).await;
    shared.lock().events[event].unfinished -= 1;
    written?;
    let is_at_fault =
        matches!(fault, Some(Fails | Poison | Panics | RuinsItsTransaction | TooLarge));
    shared.lock().events[event].failed += u32::from(is_at_fault);
    match fault {
        Some(Fails | TooLarge) => Err(Failure::transient("a bug")),
        Some(Poison) => Err(Failure::permanent(Fault::POISON)),
        Some(Panics) => std::panic::resume_unwind(Box::new(())),
        Some(NeedsAService) => Err(Failure::unavailable("its bank is down")),
        _ => Ok(()),
    }
}
