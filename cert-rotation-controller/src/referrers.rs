//! Finds the webhooks, Ingresses, Gateways and monitors of a TelemetryTLS, and says how each is to be checked.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use operator::{ApiError, Reader, any_ref};
use rollout::referrers::{Reference, Referrer};
use rollout::{Check, Late, Name, Unmounted};
use shared_api::Component;
use shared_api::names::key;
use shared_api::reasons::validation::{Inferred, Workloads};
use shared_api::verification::Evidence;
use tls_secrets::Mountable;

use crate::ca_bundles::CaBundles;
use crate::caches::Caches;
use crate::consumers::Referrers;
use crate::decide::Decision;
use crate::observe::{Observed, Telemetry};
use crate::tls_assets::Asset;

/// What one reconcile has read of a TelemetryTLS, and the reader for any further Secret.
#[derive(Clone, Copy)]
pub struct Reconciled<'a> {
    pub snapshot: &'a Telemetry,
    pub secrets: &'a Reader<'a, Secret>,
}

struct Finder<'a> {
    snapshot: &'a Telemetry,
    decision: &'a Decision,
    sources: &'a BTreeSet<Name>,
    referrers: &'a Referrers,
    ca_bundles: Option<CaBundles<'a>>,
    /// An error is a sentence.
    assets: Result<Vec<Asset>, String>,
}

/// `sources` must be followed already.
pub async fn find(
    caches: &Caches,
    referrers: &Referrers,
    Reconciled { snapshot, secrets }: Reconciled<'_>,
    decision: &Decision,
    sources: &BTreeSet<Name>,
    now: Timestamp,
) -> Result<Vec<Unmounted>, ApiError> {
    let namespaces = sources.iter().map(|it| &it.namespace);
    let unlisted = referrers.unlisted(
        &namespaces
            .filter(|it| !caches.manager.is_forbidden(it))
            .collect(),
    );
    let found = referrers.of(sources);
    let copied = found
        .iter()
        .flat_map(|it| &it.references)
        .filter_map(|it| match it {
            Reference::Copied { source, key } if sources.contains(source) => Some((source, key)),
            _ => None,
        });
    let copied = copied.collect();
    let assets = match caches
        .tls_assets
        .read(&any_ref(&*snapshot.object), &copied, secrets)
        .await
    {
        Err(error) if error.is_transient() => return Err(error),
        result => result.map_err(|error| error.summary()),
    };
    let finder = Finder {
        ca_bundles: decision.ca_set.as_ref().map(|ca_set| CaBundles {
            object: &snapshot.object,
            ca_set,
            servers: &decision.servers,
            has_injector: caches.enabled().has(Component::CaInjector),
            now,
        }),
        snapshot,
        decision,
        sources,
        referrers,
        assets,
    };
    let mut all = Vec::from_iter(found.iter().filter_map(|it| finder.consumer(it)));
    all.extend(unlisted.into_iter().map(|kind| Unmounted {
        name: Name::new(kind, "", "*"),
        checks: vec![Check::Unknown(format!(
            "Kind {kind} has not been listed, so it is not known who uses the certificates. See the log of cert-rotation-controller."
        ))],
        ..Unmounted::default()
    }));
    Ok(all)
}

impl Finder<'_> {
    fn consumer(&self, referrer: &Referrer) -> Option<Unmounted> {
        let mut consumer = Unmounted {
            name: referrer.name.clone(),
            is_left_alone: referrer.is_left_alone,
            ..Unmounted::default()
        };
        for reference in &referrer.references {
            if let Some(check) = self.check(&referrer.name, reference) {
                consumer.checks.push(check);
                if let (Reference::CaBundle(bundle), Some(all)) = (reference, &self.ca_bundles) {
                    consumer.missing_cas.extend(all.missing(bundle));
                }
                consumer.has_certificate |= match reference {
                    Reference::Listener { .. } => true,
                    Reference::Copied { source, key } => !self.holds_cas(source, key),
                    Reference::CaBundle(_) | Reference::Read(_) => false,
                };
            }
        }
        (!consumer.checks.is_empty()).then_some(consumer)
    }

    /// `None` if the reference is to nothing of this object's.
    fn check(&self, holder: &Name, reference: &Reference) -> Option<Check> {
        if reference
            .source()
            .is_some_and(|it| !self.sources.contains(it))
        {
            return None;
        }
        match reference {
            Reference::CaBundle(bundle) => {
                // One that names an object is that object's alone.
                let named = bundle
                    .inject_from
                    .as_ref()
                    .and_then(|it| self.referrers.named(it));
                let is_anothers = named.is_some_and(|it| it.uid() != self.snapshot.object.uid());
                self.ca_bundles
                    .as_ref()
                    .filter(|_| !is_anothers)?
                    .check(holder, bundle)
            }
            Reference::Listener {
                secret,
                host,
                addresses,
            } => {
                let server = self
                    .decision
                    .servers
                    .iter()
                    .find(|it| it.secret == *secret)?;
                Some(Check::Listener(
                    server.listener(host.as_deref()),
                    addresses.clone(),
                ))
            }
            Reference::Read(_) => Some(Check::Inferred(Inferred::ReadByController)),
            Reference::Copied { source, key } => Some(self.copies(holder, source, key)),
        }
    }

    fn holds_cas(&self, source: &Name, key: &str) -> bool {
        let mut sources = self.decision.sources.iter();
        key == key::CA_CRT
            || sources.any(|it| it.name == *source && it.bundle_keys.iter().any(|it| it == key))
    }

    /// Compares each copy of one key with the original.
    fn copies(&self, monitor: &Name, source: &Name, key: &str) -> Check {
        let assets = match &self.assets {
            Ok(assets) => assets
                .iter()
                .filter(|it| it.source == *source && it.key == key),
            Err(cause) => {
                return Check::Unknown(format!("It is not known what {monitor} has. {cause}"));
            }
        };
        if assets.clone().next().is_none() {
            return Check::Inferred(Inferred::NoCopy);
        }
        let secrets = self.snapshot.leaves.iter().map(|(_, secret)| secret);
        let config_maps = self
            .snapshot
            .bundles
            .iter()
            .chain(&self.snapshot.target_config_maps);
        let original = sha256(secrets.chain(&self.snapshot.target_secrets), source, key)
            .or_else(|| sha256(config_maps, source, key));
        let Some(original) = original else {
            return Check::Inferred(Inferred::SecretInvalid);
        };
        let late = assets.clone().find(|it| it.sha256 != original).map(|asset| Late {
            reason: Workloads::AwaitingConsumers,
            summary: "Prometheus Operator's copy is old",
            message: format!(
                "Waiting for {monitor}: {} has an old copy of {key} of {source}. If that lasts, check Prometheus Operator. Outside the namespace of its Prometheus, it needs --watch-referenced-objects-in-all-namespaces.",
                asset.copy
            ),
            lacks_ca: self.holds_cas(source, key),
            lacks_leaf: !self.holds_cas(source, key),
        });
        Check::Compared(Evidence::OperatorCopy, late)
    }
}

/// The digest of one key of the Secret or ConfigMap with that name.
fn sha256<'a, K: Mountable + 'a>(
    all: impl IntoIterator<Item = &'a Observed<K>>,
    name: &Name,
    key: &str,
) -> Option<String> {
    let object = all
        .into_iter()
        .find(|it| it.name == *name)?
        .object
        .as_ref()?;
    object.data().get(key).map(pki::sha256_hex)
}
