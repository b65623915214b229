#[path = "../../../outbox-cli/src/settings/values.rs"]
mod values;

use crate::Parser;
use crate::support::accepted;

/// Spaces around a value change nothing, and a value that is written out reads back the same.
pub const VALUES: Parser = Parser {
    examples: &[
        "7d",
        "7 days",
        "1h 30m 500ms",
        "0",
        " sasl.password = a=b ",
        "18446744073709551615s",
    ],
    property: |input| {
        let duration = accepted(values::duration(input));
        assert_eq!(values::duration(&format!(" {input}\r\n")).ok(), duration);
        if let Some(duration) = duration {
            let written = humantime::format_duration(duration).to_string();
            assert_eq!(values::duration(&written).ok(), Some(duration));
        }
        let pair = accepted(values::pair(input));
        assert_eq!(pair.is_some(), input.contains('='));
        if let Some((key, value)) = pair {
            assert_eq!(values::pair(&format!("{key} = {value}")).unwrap(), (key, value));
        }
    },
};
