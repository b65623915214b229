#[path = "../../../outbox-core/src/template.rs"]
mod template;
#[path = "../../../outbox-core/src/timestamp.rs"]
mod timestamp;

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use outbox_core::Envelope;

use self::template::Template;
use self::timestamp::Timestamp;
use crate::Parser;
use crate::support::accepted;

/// A template is accepted if its only braces are placeholders', and is then filled in as written.
pub const TEMPLATE: Parser = Parser {
    examples: &[
        "outbox.event.{aggregate_type}",
        " { aggregate_id }{event_type}-é {schema}",
        "fixed",
    ],
    property: |input| {
        let unspaced = |text: &str| text.replace(char::is_whitespace, "");
        let expected = unspaced(input)
            .replace("{aggregate_type}", "<type>")
            .replace("{aggregate_id}", "<id>")
            .replace("{event_type}", "<event>")
            .replace("{schema}", "<schema>");
        let is_sound = !expected.is_empty() && !expected.contains(['{', '}']);
        let Some(template) = accepted(input.parse::<Template>()) else {
            return assert!(!is_sound || input.contains(char::is_whitespace));
        };
        let destination = template.in_schema("<schema>").render(&Envelope {
            aggregate_type: "<type>".into(),
            aggregate_id: "<id>".into(),
            event_type: "<event>".into(),
            ..Envelope::default()
        });
        assert_eq!((is_sound, unspaced(&destination)), (true, expected));
        assert!(destination.starts_with(template.prefix()));
        assert_eq!(template.is_fixed(), !input.contains('{'));
    },
};

/// Any number of microseconds displays as the time that jiff makes of it.
pub const TIMESTAMP: Parser = Parser {
    examples: &["", "leap day", "a text that is long enough to wrap around"],
    property: |input| {
        let number = input.bytes().fold(0, |n: i64, b| n.wrapping_mul(257).wrapping_add(b.into()));
        let epoch = date(1970, 1, 1).at(0, 0, 0, 0);
        for time in [number, number >> 5, -(number >> 12)].map(Timestamp::from_micros) {
            let expected: DateTime = epoch + SignedDuration::from_micros(time.as_micros());
            assert_eq!(time.to_string(), format!("{expected:.6}Z"));
        }
    },
};
