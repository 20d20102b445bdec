//! Runs a reconcile on other threads than the one that watches, renews the Lease and answers probes.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures::future::BoxFuture;
use tokio::sync::Notify;
use tokio::task::{JoinError, spawn_blocking};
use tracing::Span;

use crate::Slots;

/// Polls the future on tokio's blocking pool. It has a thread only while it computes, and one of `threads` meanwhile.
pub async fn run<T: Send + 'static>(
    mut future: BoxFuture<'static, T>,
    threads: &Slots,
    namespace: &str,
) -> Result<T, JoinError> {
    let woken = Arc::new(Woken(Notify::new()));
    loop {
        let thread = threads.acquire(namespace).await;
        let waker = Waker::from(woken.clone());
        let span = Span::current();
        let poll = spawn_blocking(move || {
            let _held = (thread, span.enter());
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => Ok(output),
                Poll::Pending => Err(future),
            }
        });
        match poll.await? {
            Ok(output) => return Ok(output),
            Err(pending) => future = pending,
        }
        woken.0.notified().await;
    }
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
