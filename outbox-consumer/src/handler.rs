use async_trait::async_trait;
use futures_util::future::BoxFuture;
use outbox_core::Event;

use crate::context::Scope;
use crate::{Context, Decoders, Failure, Received};

/// Makes the effect of events `E`, on a driver's connection `C`.
#[async_trait]
pub trait Handler<E, C>: Send + Sync + 'static {
    /// It may run many times for one event, and only one of those transactions commits.
    async fn handle(&self, cx: &mut Context<'_, C>, event: E) -> Result<(), Failure>;
}

/// An async closure or function whose future is `Send`, which `AsyncFn` cannot yet ask for.
///
/// It is cloned for each call, because an async closure's future borrows what it has captured.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a handler",
    note = "it must be an async closure or function, whose captures are `Clone` and `Send`"
)]
pub trait AsyncHandlerFn<Cx, Input>: Clone + Send + Sync + 'static {
    /// Calls a clone of it.
    fn run(&self, cx: Cx, input: Input) -> impl Future<Output = Result<(), Failure>> + Send;
}

impl<Cx, Input, F, Run> AsyncHandlerFn<Cx, Input> for F
where
    F: FnOnce(Cx, Input) -> Run + Clone + Send + Sync + 'static,
    Run: Future<Output = Result<(), Failure>> + Send,
{
    fn run(&self, cx: Cx, input: Input) -> impl Future<Output = Result<(), Failure>> + Send {
        self.clone()(cx, input)
    }
}

pub(crate) struct AsyncClosure<F>(pub F);

#[async_trait]
impl<E: Send + 'static, C, F> Handler<E, C> for AsyncClosure<F>
where
    F: for<'a, 'b> AsyncHandlerFn<&'a mut Context<'b, C>, E>,
{
    async fn handle(&self, cx: &mut Context<'_, C>, event: E) -> Result<(), Failure> {
        self.0.run(cx, event).await
    }
}

pub(crate) struct BoxingClosure<F>(pub F);

#[async_trait]
impl<E: Send + 'static, C, F> Handler<E, C> for BoxingClosure<F>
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
pub(crate) trait AnyHandler<C>: Send + Sync {
    fn takes_batches(&self) -> bool;

    /// There is one message, unless it takes batches.
    async fn run<'a>(&self, scope: Scope<'a, C>, messages: &'a [Received]) -> Result<(), Failure>;
}

pub(crate) struct OneAtATime<E, H>(pub Decoders<E>, pub H);

#[async_trait]
impl<E: Event + Send + 'static, C, H: Handler<E, C>> AnyHandler<C> for OneAtATime<E, H> {
    fn takes_batches(&self) -> bool {
        false
    }

    async fn run<'a>(&self, scope: Scope<'a, C>, messages: &'a [Received]) -> Result<(), Failure> {
        let Self(decoders, handler) = self;
        let [received] = messages else { unreachable!("its route is never batched") };
        let event = decoders.decode(received)?;
        let mut cx = Context { scope, received };
        let handled = handler.handle(&mut cx, event).await;
        cx.scope.conclude(handled)
    }
}
