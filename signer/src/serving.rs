//! Keeps what one replica signs and serves with up to date. Its serving certificate lives only in memory.

use std::sync::Arc;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::runtime::controller::Action;
use operator::{ControllerExt, Error, Singleton, WorkQueue, lock, requeue_at};
use pki::tls::Clients;
use pki::{Certificate, LeafSpec, SigningCa, schedule};
use rustls::ServerConfig;
use shared_api::earliest_after;

use crate::active_ca::ActiveCa;
use crate::authority::Snapshot;
use crate::authority::chain;
use crate::flags::Flags;
use crate::hub::Hub;
use crate::revocation::Published;
use crate::workloads::ca::WorkloadCa;

const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(720);

struct Context {
    hub: Arc<Hub>,
    queue: WorkQueue,
}

/// The `Controller` that follows the CA, renews the serving certificate, and sets readiness.
pub async fn run(hub: Arc<Hub>) {
    let ctx = Arc::new(Context {
        queue: WorkQueue::new(&hub.manager, "ServingCertificate"),
        hub: hub.clone(),
    });
    Singleton::controller(hub.manager.namespace())
        .reconcile_all_on(hub.authority_changes())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        .for_each(async |_| {})
        .await;
}

async fn reconcile(_: Arc<Singleton>, ctx: Arc<Context>) -> Result<Action, Error> {
    let hub = &ctx.hub;
    let now = Timestamp::now();
    let snapshot = hub.authority();
    let issuer = issuer(&hub.flags, &snapshot, now).map(Arc::new);
    let workloads = WorkloadCa::read(&hub.flags, &snapshot, now).map(Arc::new);
    let mut serving = lock(&hub.serving);
    let before = std::mem::replace(&mut serving.issuer, issuer.as_ref().ok().cloned());
    let is_new_bundle =
        before.as_ref().map(|it| &it.bundle) != serving.issuer.as_ref().map(|it| &it.bundle);
    let is_same = match (&before, &serving.issuer) {
        (Some(before), Some(now)) => before.is_same(now),
        _ => !is_new_bundle,
    };
    if !is_same || serving.workloads != workloads {
        serving.workloads = workloads;
        hub.cas_changed.send_replace(());
    }
    let signing = match issuer {
        Ok(issuer) => issuer.signing.clone(),
        Err(cause) => {
            tracing::warn!("not ready: {cause}");
            hub.manager.set_ready(Err(cause));
            return Ok(requeue_at(earliest_after(now, snapshot.dates())));
        }
    };
    let is_good = |leaf: &Certificate| {
        leaf.issued_by(signing.ca.certificate()) && now < schedule::identity_due(leaf)
    };
    // Other parents may allow other names, or end sooner.
    if is_new_bundle || !serving.tls.as_ref().is_some_and(|(leaf, _)| is_good(leaf)) {
        serving.tls = Some(server_config(&signing, &hub.flags, now)?);
    }
    hub.manager.set_ready(Ok(()));
    let due = serving
        .tls
        .as_ref()
        .map(|(leaf, _)| schedule::identity_due(leaf));
    Ok(requeue_at(earliest_after(
        now,
        due.into_iter().chain([signing.not_after()]),
    )))
}

fn error_policy(singleton: Arc<Singleton>, error: &Error, ctx: Arc<Context>) -> Action {
    let expiry = lock(&ctx.hub.serving)
        .tls
        .as_ref()
        .map(|(leaf, _)| leaf.not_after());
    ctx.queue.backoff(&*singleton, error, expiry)
}

fn server_config(
    signing: &SigningCa,
    flags: &Flags,
    now: Timestamp,
) -> anyhow::Result<(Certificate, Arc<ServerConfig>)> {
    let pair = signing.issue_pair(&spec(signing, flags, now), now)?;
    let config = pki::tls::server_config(&pair, Clients::VerifiedByCaller)?;
    Ok((pair.leaf().clone(), config))
}

fn issuer(flags: &Flags, snapshot: &Snapshot, now: Timestamp) -> Result<ActiveCa, String> {
    let grid_cas = snapshot.validate(flags, now).map_err(|error| error.1)?;
    let ca_set = grid_cas
        .ca_set
        .as_ref()
        .ok_or("the grid's CA is not made yet")?;
    let signing = grid_cas.signer(ca_set, now).map_err(|error| error.1)?;
    let bundle = grid_cas.reviews.bundle(ca_set);
    Ok(ActiveCa {
        signing,
        crls: snapshot
            .secret()
            .map(|secret| Published::read(secret, ca_set, grid_cas.reviews.parents(ca_set)))
            .unwrap_or_default(),
        bundle_sha256: bundle.sha256(),
        issuing_cas: ca_set.bundle(),
        rotation: (&ca_set.state).into(),
        bundle,
    })
}

/// Those of `--server-names` that the CA's chain doesn't allow. One such name would void the whole certificate.
pub fn ruled_out_names(signing: &SigningCa, flags: &Flags, now: Timestamp) -> Vec<String> {
    // If even the URL's host fails, leaving out names mends nothing.
    if chain::is_own(signing.ca.certificate())
        || chain::check_server_name(signing, flags.url.host(), now).is_err()
    {
        return Vec::new();
    }
    flags
        .server_names
        .iter()
        .filter(|name| chain::check_server_name(signing, name, now).is_err())
        .cloned()
        .collect()
}

fn spec(signing: &SigningCa, flags: &Flags, now: Timestamp) -> LeafSpec {
    let ruled_out = ruled_out_names(signing, flags, now);
    let allowed = flags
        .server_names
        .iter()
        .filter(|name| !ruled_out.contains(name))
        .map(String::as_str);
    chain::serving_spec(
        allowed.chain([flags.url.host()]),
        flags.identity_validity.get().min(LONGEST_LIFE),
    )
}
