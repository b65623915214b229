use std::{fmt, str::FromStr};

use crate::Envelope;

/// A pattern for destinations, with the placeholders `{aggregate_type}`, `{aggregate_id}`,
/// `{event_type}` and [`{schema}`](Self::in_schema). The default is `outbox.event.{aggregate_type}`.
///
/// ```
/// # use outbox_core::{Envelope, Template};
/// let template: Template = "shop.{aggregate_type}".parse()?;
/// let event = Envelope { aggregate_type: "order".into(), ..Envelope::default() };
/// assert_eq!(template.render(&event), "shop.order");
/// # Ok::<(), outbox_core::InvalidTemplate>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    prefix: String,
    /// Each placeholder, and the text after it.
    rest: Vec<(Field, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Field {
    AggregateType,
    AggregateId,
    EventType,
    Schema,
}

impl Template {
    /// The destination of `event`.
    pub fn render(&self, event: &Envelope) -> String {
        let mut destination = String::with_capacity(self.prefix.len() + 24);
        destination.push_str(&self.prefix);
        for (field, text) in &self.rest {
            destination.push_str(match field {
                Field::AggregateType => &event.aggregate_type,
                Field::AggregateId => &event.aggregate_id,
                Field::EventType => &event.event_type,
                Field::Schema => "{schema}",
            });
            destination.push_str(text);
        }
        destination
    }

    /// This template with `{schema}` filled in, for the outbox in that schema.
    pub fn in_schema(&self, schema: &str) -> Self {
        let mut filled = Self { prefix: self.prefix.clone(), rest: Vec::new() };
        for (field, text) in &self.rest {
            match (field, filled.rest.last_mut()) {
                (Field::Schema, Some((_, before))) => before.extend([schema, text]),
                (Field::Schema, None) => filled.prefix.extend([schema, text]),
                _ => filled.rest.push((*field, text.clone())),
            }
        }
        filled
    }

    pub(crate) fn has_schema(&self) -> bool {
        self.rest.iter().any(|(field, _)| *field == Field::Schema)
    }

    /// The text before the first placeholder, with which every destination starts.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether there is no placeholder, so that the prefix is the only destination.
    pub fn is_fixed(&self) -> bool {
        self.rest.is_empty()
    }
}

impl Default for Template {
    fn default() -> Self {
        Self { prefix: "outbox.event.".into(), rest: vec![(Field::AggregateType, String::new())] }
    }
}

impl FromStr for Template {
    type Err = InvalidTemplate;

    fn from_str(template: &str) -> Result<Self, InvalidTemplate> {
        let template = template.trim();
        let invalid =
            |problem: &str| InvalidTemplate(format!("destination {template:?} {problem}"));
        let literal = |text: &str| match text.contains('}') {
            true => Err(invalid("has a `}` with no `{`")),
            false => Ok(text.to_owned()),
        };
        if template.is_empty() {
            return Err(invalid("is empty"));
        }
        let mut pieces = template.split('{');
        let prefix = literal(pieces.next().unwrap_or_default())?;
        let rest = pieces.map(|piece| {
            let (name, text) =
                piece.split_once('}').ok_or_else(|| invalid("has a `{` with no `}`"))?;
            let field = match name.trim() {
                "aggregate_type" => Field::AggregateType,
                "aggregate_id" => Field::AggregateId,
                "event_type" => Field::EventType,
                "schema" => Field::Schema,
                _ => return Err(invalid(&format!("has the unknown placeholder {name:?}"))),
            };
            Ok((field, literal(text)?))
        });
        Ok(Self { prefix, rest: rest.collect::<Result<_, _>>()? })
    }
}

/// A destination template that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidTemplate(String);

impl fmt::Display for InvalidTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let placeholders = "{aggregate_type}, {aggregate_id}, {event_type} and {schema}";
        write!(f, "{}; use text, {placeholders}", self.0)
    }
}

impl std::error::Error for InvalidTemplate {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_inserted_as_text_and_never_expanded_again() {
        let event = Envelope {
            aggregate_type: "{event_type}".into(),
            aggregate_id: "42".into(),
            event_type: "paid".into(),
            ..Envelope::default()
        };
        let template: Template = "{aggregate_type}.{aggregate_id}-{ event_type }!".parse().unwrap();
        assert_eq!(template.render(&event), "{event_type}.42-paid!");
    }

    #[test]
    fn the_schema_becomes_text_wherever_it_stands() {
        let template: Template = "a.{schema}.{event_type}.{schema}{schema}!".parse().unwrap();
        assert_eq!(Ok(template.in_schema("t1")), "a.t1.{event_type}.t1t1!".parse());
        assert!(template.has_schema() && !template.in_schema("t1").has_schema());
    }

    #[test]
    fn the_default_is_the_documented_one() {
        assert_eq!("outbox.event.{aggregate_type}".parse(), Ok(Template::default()));
    }

    #[test]
    fn a_mistake_is_named() {
        for (template, problem) in [
            ("a.{aggregate}", "unknown placeholder \"aggregate\""),
            ("a.{event_type", "`{` with no `}`"),
            ("a.event_type}", "`}` with no `{`"),
            ("{event_type}}", "`}` with no `{`"),
            (" ", "is empty"),
        ] {
            let error = template.parse::<Template>().unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}
