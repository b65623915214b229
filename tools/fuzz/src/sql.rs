#[path = "../../../outbox-sql/src/relay/decode.rs"]
mod decode;
#[path = "../../../outbox-sql/src/dialect.rs"]
pub mod dialect;
#[path = "../../../outbox-sql/src/driver/mod.rs"]
pub mod driver;
#[path = "../../../outbox-sql/src/error.rs"]
pub mod error;
#[path = "../../../outbox-sql/src/inbox/name.rs"]
mod name;
#[path = "../../../outbox-sql/src/database/names.rs"]
mod tables;

use outbox_core::inbox::Aggregate;
use serde_json::{Value as Json, json};

use self::dialect::Dialect;
use self::driver::{Row, Value};
use self::name::{Name, readable};
use self::tables::TableName;
use crate::Parser;
use crate::support::{accepted, parts, raw};

/// A row comes out as it was written or with a defect, and sound headers are never a defect.
pub const ROW: Parser = Parser {
    examples: &[
        r#"e1|{"tenant":"acme","left out":null,"é":"\ud834\udd1e\n"}|{"a": 1}"#,
        r#"é|{"Ce-Id":"forged","content-type":1}|"#,
        r#"|["a"]|x"#,
        "id|null|",
    ],
    property: |input| {
        let [id, headers, payload] = parts(input);
        let decode = |id: &str, headers: &str, payload: &str| {
            let text = |text| Value::Bytes(raw(text));
            let mut row = vec![Value::Null; decode::EVENT_WIDTH];
            row[2..6].clone_from_slice(&[id, "order", "42", "paid"].map(text));
            row[13..16].clone_from_slice(&[Value::Int(0), text(headers), text(payload)]);
            decode::decode(&mut Row { values: row, ..Row::default() }, false)
        };
        let fetched = decode(id, headers, payload);
        if let Some(event) = accepted(fetched.defect.map_or(Ok(fetched.envelope), Err)) {
            assert_eq!(
                (event.id.as_bytes(), event.payload.as_bytes()),
                (&*raw(id), &*raw(payload))
            );
            let written: Option<serde_json::Map<_, _>> = serde_json::from_str(headers).unwrap();
            let written = written.into_iter().flatten().filter(|(_, value)| !value.is_null());
            let read = event.headers.into_iter().map(|(name, value)| (name, Json::from(value)));
            assert_eq!(Json::from_iter(read), Json::from_iter(written));
        }

        let [name, value] = [id, headers].map(|text| format!("x-{}", text.replace('\u{fffd}', "")));
        let sound = decode("e1", &json!({ &name: &value }).to_string(), "");
        assert_eq!((sound.defect, sound.envelope.headers), (None, vec![(name, value)]));
    },
};

/// An accepted name needs no escaping, fits Postgres with any suffix, and reads back the same.
pub const TABLE_NAME: Parser = Parser {
    examples: &[
        "outbox",
        " \"Shop\".`out-box_2` ",
        "a'; --",
        "s.a234567890123456789012345678901234567890",
    ],
    property: |input| {
        let Some(name) = accepted(TableName::parse(input)) else { return };
        assert_eq!(TableName::parse(&name.to_string()).unwrap(), name);
        assert_eq!(name.to_string(), input.trim().replace(['"', '`'], ""));
        let sql = name.expand(Dialect::Postgres, "{{table:_history_time}}");
        for part in sql.split('.') {
            let inside = part.strip_prefix('"').and_then(|part| part.strip_suffix('"')).unwrap();
            assert!((1..=63).contains(&inside.len()), "{sql}");
            assert!(inside.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)), "{sql}");
        }
    },
};

/// Different texts get different names, each of them short and safe between quotes.
pub const INBOX_NAME: Parser = Parser {
    examples: &[
        "a|a",
        "urn:shop/1|é'\\?",
        "a,b|%2C",
        "注文注文注文注文注文注文注文注文注文注文注文注文注文注文|#",
    ],
    property: |input| {
        let [a, b] = parts(input);
        let (ab, ba) = (format!("{a}{b}"), format!("{b}{a}"));
        assert_eq!(Name::of(a) == Name::of(b), a == b);
        assert_eq!(Name::of(&ab) == Name::of(a), b.is_empty());
        let aggregate = |kind, id| Name::of_aggregate(Aggregate { source: "s", kind, id });
        assert_eq!(aggregate(a, b) == aggregate(&ab, ""), b.is_empty());

        let stored = Name::of(&ba).into_key().0;
        assert!(stored.len() <= 255 && (stored.contains('#') || readable(&stored) == ba));
        assert_eq!(Name::stored(&stored), Name::of(&ba));
        for name in [stored, Name::stored(input).into_key().0] {
            assert!(name.chars().all(|c| c.is_ascii_graphic() && !"'\"\\?".contains(c)), "{name}");
        }
    },
};
