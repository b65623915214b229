//! Which handler each event type goes to.

use std::collections::{HashMap, HashSet};

use outbox_core::Event;
use outbox_core::consumer::Route;

use crate::Failure;
use crate::handler::AnyHandler;

pub(crate) struct Routes<C> {
    handlers: Vec<Box<dyn AnyHandler<C>>>,
    /// Each type's place in `handlers`.
    types: HashMap<&'static str, usize>,
    ignored: HashSet<String>,
    /// For every other type. [`Route::Single`] finds no handler, which parks the message.
    pub others: Route,
}

impl<C> Routes<C> {
    pub fn new() -> Self {
        let (types, ignored) = (HashMap::new(), HashSet::new());
        Self { handlers: Vec::new(), types, ignored, others: Route::Unhandled }
    }

    pub fn add<E: Event>(&mut self, handler: impl AnyHandler<C> + 'static) {
        for &name in [E::TYPE].iter().chain(E::FORMER_TYPES) {
            assert!(!self.ignored.contains(name), "{name} is both handled and ignored");
            let earlier = self.types.insert(name, self.handlers.len());
            assert!(earlier.is_none(), "{name} has two handlers; give one to another consumer");
        }
        self.handlers.push(Box::new(handler));
    }

    pub fn ignore(&mut self, name: &str) {
        assert!(!self.handles(name), "{name} is both handled and ignored");
        self.ignored.insert(name.into());
    }

    pub fn handles(&self, event_type: &str) -> bool {
        self.types.contains_key(event_type)
    }

    pub fn types(&self) -> Vec<&'static str> {
        self.types.keys().copied().collect()
    }

    pub fn route(&self, event_type: &str) -> Route {
        match self.types.get(event_type) {
            Some(&place) if self.handlers[place].takes_batches() => Route::Batch(place),
            Some(_) => Route::Single,
            None if self.ignored.contains(event_type) => Route::Ignored,
            None => self.others,
        }
    }

    pub fn handler(&self, event_type: Option<&str>) -> Result<&dyn AnyHandler<C>, Failure> {
        let event_type = event_type.ok_or_else(|| {
            Failure::permanent(
                "the message has no type; tell the consumer where to find it with `identify`",
            )
        })?;
        let handler = self.types.get(event_type).map(|&place| &*self.handlers[place]);
        handler.ok_or_else(|| Failure::permanent("its type has no handler; add one, or discard it"))
    }
}
