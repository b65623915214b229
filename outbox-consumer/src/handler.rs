use async_trait::async_trait;
use futures_util::future::BoxFuture;
use outbox_core::Event;

use crate::metadata::version;
use crate::{Context, Decoders, Failure};

/// Makes the effect of events `E`, on a driver's connection `C`.
#[async_trait]
pub trait Handler<E, C>: Send + Sync + 'static {
    /// It may run many times for one event, and only one of those transactions commits.
    async fn handle(&self, cx: &mut Context<'_, C>, event: E) -> Result<(), Failure>;
}

pub(crate) struct Closure<F>(pub F);

#[async_trait]
impl<E: Send + 'static, C, F> Handler<E, C> for Closure<F>
where
    F: for<'a> Fn(&'a mut Context<'_, C>, E) -> BoxFuture<'a, Result<(), Failure>>,
    F: Send + Sync + 'static,
{
    async fn handle(&self, cx: &mut Context<'_, C>, event: E) -> Result<(), Failure> {
        self.0(cx, event).await
    }
}

/// A handler and its decoders, with the event's type erased.
#[async_trait]
pub(crate) trait Route<C>: Send + Sync {
    async fn run(&self, cx: &mut Context<'_, C>) -> Result<(), Failure>;
}

#[async_trait]
impl<E: Event + Send + 'static, C, H: Handler<E, C>> Route<C> for (Decoders<E>, H) {
    async fn run(&self, cx: &mut Context<'_, C>) -> Result<(), Failure> {
        let (decoders, handler) = self;
        let version = version("schema version", cx.metadata().schema_version.as_deref())?;
        let event = decoders.decode(version, cx.message().body.as_bytes())?;
        handler.handle(cx, event).await
    }
}
