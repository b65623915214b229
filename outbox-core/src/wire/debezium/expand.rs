//! `table.expand.json.payload`: the router infers a schema from the payload, and the converter
//! writes what that schema has. So nulls and empty arrays vanish, and fractions become doubles.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json::quoted;
use crate::limits::MAX_PAYLOAD_BYTES;

/// Each level reads its text again, and takes a stack frame.
const DEEPEST: usize = 64;

/// The schema and the JSON, or `None` where the router gives up and sends the text as a string.
pub(super) fn expand(text: &str) -> Option<(String, String)> {
    let node = Node::parse(Some(text).filter(|text| text.starts_with('{'))?, 0)?;
    let shape = node.shape().ok()??;
    let (mut schema, mut json) = (String::new(), String::new());
    shape.describe("payload", None, &mut schema)?;
    node.write(&shape, &mut json)?;
    Some((schema, json))
}

enum Node {
    Null,
    /// Its type in a schema, and its JSON.
    Scalar(&'static str, String),
    Array(Vec<Node>),
    Object(Fields<Node>),
}

#[derive(PartialEq)]
enum Shape {
    Scalar(&'static str),
    Array(Box<Shape>),
    /// Its fields, and whether the schema calls it optional: not if it unites unlike objects.
    Object(Fields<Shape>, bool),
}

/// Named values, in the order in which the names first came.
#[derive(PartialEq)]
struct Fields<T> {
    list: Vec<(String, T)>,
    places: HashMap<String, usize>,
}

/// An array whose elements have no one type.
struct Mixed;

impl<T> Fields<T> {
    fn new() -> Self {
        Self { list: Vec::new(), places: HashMap::new() }
    }

    fn get(&self, name: &str) -> Option<&T> {
        self.places.get(name).map(|place| &self.list[*place].1)
    }

    fn set(&mut self, name: String, value: T) {
        match self.places.get(&name) {
            Some(place) => self.list[*place].1 = value,
            None => {
                self.places.insert(name.clone(), self.list.len());
                self.list.push((name, value));
            }
        }
    }
}

/// Reads an object's members in order, which `serde_json`'s own map does not keep.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

impl Node {
    fn parse(json: &str, depth: usize) -> Option<Self> {
        let inner = |raw: &RawValue| Self::parse(raw.get(), depth + 1);
        Some(match json.bytes().next().filter(|_| depth <= DEEPEST)? {
            b'{' => {
                let members = serde_json::Deserializer::from_str(json).deserialize_map(Members);
                let mut fields = Fields::new();
                for (name, raw) in members.ok()? {
                    fields.set(name, inner(raw)?);
                }
                Self::Object(fields)
            }
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                Self::Array(items.into_iter().map(inner).collect::<Option<_>>()?)
            }
            b'"' => Self::Scalar("string", quoted(&serde_json::from_str::<String>(json).ok()?)),
            b'n' => Self::Null,
            b't' | b'f' => Self::Scalar("boolean", json.into()),
            _ if json.contains(['.', 'e', 'E']) => {
                Self::Scalar("double", double(json.parse().ok()?))
            }
            _ => {
                let number: i64 = json.parse().ok()?;
                let kind = if i32::try_from(number).is_ok() { "int32" } else { "int64" };
                Self::Scalar(kind, number.to_string())
            }
        })
    }

    /// `None` for what has no type to infer.
    fn shape(&self) -> Result<Option<Shape>, Mixed> {
        Ok(match self {
            Self::Null => None,
            Self::Scalar(kind, _) => Some(Shape::Scalar(kind)),
            Self::Array(items) if items.is_empty() => None,
            Self::Array(items) => {
                let mut common = None;
                for item in items {
                    common = match (common, item.shape()?) {
                        (Some(known), Some(next)) => Some(Shape::merge(known, next)?),
                        (known, next) => known.or(next),
                    };
                }
                Some(Shape::Array(common.ok_or(Mixed)?.into()))
            }
            Self::Object(members) => {
                let mut fields = Fields::new();
                for (name, member) in &members.list {
                    if let Some(shape) = member.shape()? {
                        fields.set(name.clone(), shape);
                    }
                }
                Some(Shape::Object(fields, true))
            }
        })
    }

    fn write(&self, shape: &Shape, out: &mut String) -> Option<()> {
        // Objects in an array are filled up with each other's fields, which can square the size.
        if out.len() > MAX_PAYLOAD_BYTES {
            return None;
        }
        match (self, shape) {
            (Self::Null, _) => out.push_str("null"),
            (Self::Scalar(_, json), Shape::Scalar(_)) => out.push_str(json),
            (Self::Array(items), Shape::Array(shape)) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(comma(index));
                    item.write(shape, out)?;
                }
                out.push(']');
            }
            (Self::Object(members), Shape::Object(fields, _)) => {
                out.push('{');
                for (index, (name, shape)) in fields.list.iter().enumerate() {
                    out.extend([comma(index), &quoted(name), ":"]);
                    members.get(name).unwrap_or(&Self::Null).write(shape, out)?;
                }
                out.push('}');
            }
            _ => return None,
        }
        Some(())
    }
}

impl Shape {
    fn merge(self, next: Self) -> Result<Self, Mixed> {
        match (self, next) {
            (Self::Scalar(a), Self::Scalar(b)) if a == b => Ok(Self::Scalar(a)),
            (Self::Array(a), Self::Array(b)) => Ok(Self::Array(a.merge(*b)?.into())),
            (Self::Object(mut fields, optional), Self::Object(more, _)) => {
                let optional = optional && fields == more;
                for (name, next) in more.list {
                    let known = fields.places.get(&name).map(|place| {
                        std::mem::replace(&mut fields.list[*place].1, Self::Scalar(""))
                    });
                    let merged = match known {
                        Some(known) => known.merge(next)?,
                        None => next,
                    };
                    fields.set(name, merged);
                }
                Ok(Self::Object(fields, optional))
            }
            _ => Err(Mixed),
        }
    }

    /// Writes Kafka Connect's schema. A structure is named after its `path`.
    fn describe(&self, path: &str, field: Option<&str>, out: &mut String) -> Option<()> {
        // Each structure repeats the names above it, which can square the size.
        if out.len() > MAX_PAYLOAD_BYTES {
            return None;
        }
        match self {
            Self::Scalar(kind) => out.extend([r#"{"type":""#, kind, r#"","optional":true"#]),
            Self::Array(item) => {
                out.push_str(r#"{"type":"array","items":"#);
                item.describe(path, None, out)?;
                out.push_str(r#","optional":true"#);
            }
            Self::Object(fields, optional) => {
                out.push_str(r#"{"type":"struct","fields":["#);
                for (index, (name, shape)) in fields.list.iter().enumerate() {
                    out.push_str(comma(index));
                    match shape {
                        Self::Scalar(_) => shape.describe(path, Some(name), out)?,
                        _ => shape.describe(&format!("{path}.{name}"), Some(name), out)?,
                    }
                }
                out.push_str(&format!(r#"],"optional":{optional},"name":{}"#, quoted(path)));
            }
        }
        if let Some(field) = field {
            out.extend([r#","field":"#, &quoted(field)]);
        }
        out.push('}');
        Some(())
    }
}

fn comma(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}

/// A double as Java prints it.
fn double(number: f64) -> String {
    if number.is_infinite() {
        return quoted(if number > 0.0 { "Infinity" } else { "-Infinity" });
    }
    if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return format!("{number:?}");
    }
    let scientific = format!("{number:E}");
    if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") }
}
