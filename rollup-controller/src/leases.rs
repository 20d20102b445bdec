//! Which controllers are enabled, which of them are running, and what they can't read.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use operator::{Manager, Reflector, Watch};
use shared_api::names::annotation;
use shared_api::{Component, EnabledControllers, MetadataExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// A Lease lasts 15 s. The rest is for a standby to take it.
const SILENCE: Duration = Duration::from_secs(20);
/// How long a controller has to make its first Lease.
const START_UP: Duration = Duration::from_secs(30);
/// A Lease that is this old by the wall clock has lapsed, whatever the skew.
const LONG_AGO: SignedDuration = SignedDuration::from_mins(5);

/// The rest of the install.
#[derive(Clone, Default, PartialEq)]
pub struct Controllers {
    pub enabled: EnabledControllers,
    pub down: Vec<Component>,
    /// The watches that the API server forbids them.
    pub forbidden: Vec<ForbiddenWatch>,
}

#[derive(Clone, PartialEq)]
pub struct ForbiddenWatch {
    pub component: Component,
    pub kind: String,
    /// Empty for the whole cluster.
    pub namespace: String,
}

/// Follows the controllers' Leases. Cheap to clone.
#[derive(Clone)]
pub struct Leases(watch::Receiver<Controllers>);

impl Leases {
    /// `config_maps` has the list of enabled controllers.
    pub async fn start(manager: &Manager, config_maps: Reflector<ConfigMap>) -> Self {
        let is_ours = |lease: &Lease| {
            Component::CONTROLLERS
                .iter()
                .any(|it| it.manager() == lease.name_any())
        };
        let keep = move |lease| Some(lease).filter(is_ours);
        let leases = Reflector::start_with(Watch::own_namespace(manager), keep).await;
        let mut changes = stream::select(leases.any_change(), config_maps.any_change()).boxed();
        let mut tracker = Tracker {
            leases,
            config_maps,
            lapses: HashMap::new(),
            enabled: (EnabledControllers::default(), Instant::now()),
        };
        let (sender, receiver) = watch::channel(tracker.update().0);
        manager.spawn(async move {
            loop {
                let (controllers, next_lapse) = tracker.update();
                sender.send_if_modified(|old| std::mem::replace(old, controllers) != *old);
                tokio::select! {
                    _ = changes.next() => {}
                    () = sleep_until(next_lapse) => {}
                }
            }
        });
        Self(receiver)
    }

    pub fn controllers(&self) -> Controllers {
        self.0.borrow().clone()
    }

    /// Fires when [`Self::controllers`] changes, and not when a Lease is merely renewed.
    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        operator::changes_of(self.0.clone())
    }
}

struct Tracker {
    leases: Reflector<Lease>,
    config_maps: Reflector<ConfigMap>,
    /// Each Lease's resourceVersion, and when it lapses. That is timed on our own clock.
    lapses: HashMap<&'static str, (Option<String>, Instant)>,
    /// With when it last changed.
    enabled: (EnabledControllers, Instant),
}

impl Tracker {
    /// How things stand, and when the next Lease would lapse.
    fn update(&mut self) -> (Controllers, Instant) {
        let now = Instant::now();
        let config_map = self.config_maps.get(EnabledControllers::CONFIG_MAP);
        let enabled = EnabledControllers::read(config_map.as_deref());
        if enabled != self.enabled.0 {
            self.enabled = (enabled.clone(), now);
        }
        let mut controllers = Controllers {
            enabled,
            ..Controllers::default()
        };
        let mut next_lapse = now + START_UP;
        for component in Component::CONTROLLERS {
            let lease = self.leases.get(component.manager());
            let lapse = match &lease {
                Some(lease) => self.lapse(component, lease, now),
                None => self.enabled.1 + START_UP,
            };
            if !controllers.enabled.has(component) {
                continue;
            }
            if lapse > now {
                next_lapse = next_lapse.min(lapse);
                controllers
                    .forbidden
                    .extend(lease.iter().flat_map(|it| forbidden_watches(component, it)));
            } else if component != Component::Rollup {
                controllers.down.push(component);
            }
        }
        (controllers, next_lapse)
    }

    fn lapse(&mut self, component: Component, lease: &Lease, now: Instant) -> Instant {
        let version = lease.resource_version();
        if let Some((_, lapse)) = self
            .lapses
            .get(component.manager())
            .filter(|it| it.0 == version)
        {
            return *lapse;
        }
        let renewed = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.renew_time.as_ref());
        let is_old = renewed.is_none_or(|time| Timestamp::now().duration_since(time.0) > LONG_AGO);
        let lapse = if is_old { now } else { now + SILENCE };
        self.lapses.insert(component.manager(), (version, lapse));
        lapse
    }
}

fn forbidden_watches(
    component: Component,
    lease: &Lease,
) -> impl Iterator<Item = ForbiddenWatch> + use<> {
    let list = lease
        .annotation(annotation::FORBIDDEN_WATCHES)
        .unwrap_or_default();
    let watches: BTreeSet<(String, String)> = serde_json::from_str(list).unwrap_or_default();
    watches
        .into_iter()
        .map(move |(kind, namespace)| ForbiddenWatch {
            component,
            kind,
            namespace,
        })
}
