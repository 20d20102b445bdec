//! Sources of reconciles that are no watch.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use kube::api::DynamicObject;
use kube::runtime::reflector::ObjectRef;
use tokio::sync::watch;

use crate::{Kind, lock};

const CLOCK_CHECK: Duration = Duration::from_secs(20);

/// An object of any kind. Cheap to clone.
pub type AnyRef = Arc<ObjectRef<DynamicObject>>;

/// The [`AnyRef`] of an object.
pub fn any_ref<K: Kind>(object: &K) -> AnyRef {
    let mut reference = ObjectRef::from_obj(object).erase();
    reference.extra = Default::default();
    Arc::new(reference)
}

/// Carries requests for a reconcile, from caches and tasks that serve several kinds to the
/// `Controller` of each. Cheap to clone.
#[derive(Clone, Default)]
pub struct Triggers(Arc<Mutex<Vec<Subscriber>>>);

struct Subscriber {
    kind: String,
    sender: UnboundedSender<AnyRef>,
}

impl Triggers {
    /// The requests for one kind from now on, for `Controller::reconcile_on`.
    pub fn subscribe<K: Kind>(&self) -> impl Stream<Item = ObjectRef<K>> + use<K> {
        let (sender, receiver) = unbounded();
        lock(&self.0).push(Subscriber {
            kind: K::kind(&()).into(),
            sender,
        });
        receiver.map(|object: AnyRef| Arc::unwrap_or_clone(object).into_kind_unchecked(()))
    }

    /// Asks for a reconcile of that object.
    pub fn send(&self, object: &AnyRef) {
        lock(&self.0).retain(|Subscriber { kind, sender }| {
            *kind != object.dyntype.kind || sender.unbounded_send(object.clone()).is_ok()
        });
    }
}

/// Fires when the channel's value has changed, for `Controller::reconcile_all_on`.
pub fn changes_of<T>(receiver: watch::Receiver<T>) -> impl Stream<Item = ()> {
    stream::unfold(receiver, async |mut receiver| {
        receiver.changed().await.ok()?;
        Some(((), receiver))
    })
}

/// The same items, but after each batch of them the next waits for that long.
pub fn throttled<T>(items: impl Stream<Item = T>, pause: Duration) -> impl Stream<Item = T> {
    items.ready_chunks(1024).flat_map(move |batch| {
        let pause = stream::once(tokio::time::sleep(pause)).filter_map(async |()| None);
        stream::iter(batch).chain(pause)
    })
}

/// Fires after the wall clock has jumped, for `Controller::reconcile_all_on`. A requeue runs on
/// the monotonic clock, which stands still while a machine sleeps.
pub fn clock_jumps() -> impl Stream<Item = ()> {
    stream::unfold((), async |()| {
        loop {
            let before = Timestamp::now();
            tokio::time::sleep(CLOCK_CHECK).await;
            let passed = Timestamp::now().duration_since(before).as_secs_f64();
            if (passed - CLOCK_CHECK.as_secs_f64()).abs() > 2.0 {
                return Some(((), ()));
            }
        }
    })
}
