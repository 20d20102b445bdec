//! Runs a reconcile on other threads than the one that watches, renews the Lease and answers probes.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use anyhow::Context as _;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tracing::Span;

use crate::{Slots, lock};

/// It calls its argument once it no longer needs the thread.
type Job = Box<dyn FnOnce(&dyn Fn()) + Send>;

/// The threads that have nothing to do. tokio's blocking pool would serve, but under load it keeps several times as many
/// as it needs, each with a stack and a cache of the allocator's.
static IDLE: Mutex<Vec<Sender<Job>>> = Mutex::new(Vec::new());

/// The future has a thread only while it computes, and one of `threads` meanwhile.
pub async fn run<T: Send + 'static>(
    mut future: BoxFuture<'static, T>,
    threads: &Slots,
    namespace: &str,
) -> anyhow::Result<T> {
    let woken = Arc::new(Woken(Notify::new()));
    loop {
        let slot = threads.acquire(namespace).await;
        let waker = Waker::from(woken.clone());
        let (runtime, span) = (Handle::current(), Span::current());
        let (sender, polled) = oneshot::channel();
        spawn(Box::new(move |release| {
            let _entered = (runtime.enter(), span.enter());
            let poll = match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => Ok(output),
                Poll::Pending => Err(future),
            };
            release();
            drop(slot);
            // Nobody waits for it if the leadership has ended.
            drop(sender.send(poll));
        }))?;
        match polled.await? {
            Ok(output) => return Ok(output),
            Err(pending) => future = pending,
        }
        woken.0.notified().await;
    }
}

fn spawn(job: Job) -> anyhow::Result<()> {
    let idle = lock(&IDLE).pop();
    let thread = idle.map_or_else(start_thread, Ok)?;
    thread.send(job).ok().context("a thread has ended")
}

fn start_thread() -> anyhow::Result<Sender<Job>> {
    let (sender, jobs) = channel::<Job>();
    let own = sender.clone();
    let release = move || lock(&IDLE).push(own.clone());
    let thread = std::thread::Builder::new().name("reconcile".into());
    thread.spawn(move || jobs.iter().for_each(|job| job(&release)))?;
    Ok(sender)
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
