//! What the three services say to each other.

use outbox::Event;
use serde::{Deserialize, Serialize};

macro_rules! events {
    ($($aggregate:literal, $type:literal => $name:ident { $($field:ident),* };)+) => {$(
        #[derive(Serialize, Deserialize)]
        pub struct $name {
            pub order_id: i64,
            $(pub $field: i64,)*
        }

        impl Event for $name {
            const TYPE: &str = $type;
            const AGGREGATE: &str = $aggregate;

            fn aggregate_id(&self) -> String {
                self.order_id.to_string()
            }
        }
    )+};
}

events! {
    "order", "order.placed" => OrderPlaced { units, cents };
    "order", "order.deadline_passed" => DeadlinePassed {};
    "order", "order.cancelled" => OrderCancelled {};
    "order", "order.refund_requested" => RefundRequested {};
    "reservation", "stock.reserved" => StockReserved { cents };
    "reservation", "stock.refused" => StockRefused {};
    "payment", "payment.taken" => PaymentTaken {};
    "payment", "payment.declined" => PaymentDeclined {};
}
