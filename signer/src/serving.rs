//! What one replica signs and serves with. Its serving certificate lives only in memory.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pki::tls::Clients;
use pki::{Bundle, Ca, Certificate, Curve, LeafSpec, Usages, schedule};
use rustls::ServerConfig;
use scaffold::{Next, lock};

use crate::watch::Hub;
use crate::{Flags, authority};

const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(720);

#[derive(Default)]
pub struct Serving {
    /// Absent while the replica is unready.
    pub issuer: Option<Arc<Issuer>>,
    /// It outlasts the issuer, so that a site is told of the trouble and not just cut off.
    pub tls: Option<(Certificate, Arc<ServerConfig>)>,
}

/// The CA that signs, and all that are trusted.
pub struct Issuer {
    pub ca: Ca,
    pub bundle: Bundle,
}

/// Follows the CA, renews the serving certificate, and sets readiness.
pub async fn keep(hub: &Hub) -> anyhow::Result<()> {
    let pass = async |_| {
        let now = Timestamp::now();
        let issuer = issuer(hub, now).map(Arc::new);
        let mut serving = lock(&hub.serving);
        let bundle = |issuer: &Option<Arc<Issuer>>| issuer.as_ref().map(|issuer| issuer.bundle.clone());
        let before = std::mem::replace(&mut serving.issuer, issuer.as_ref().ok().cloned());
        if bundle(&before) != bundle(&serving.issuer) {
            hub.invites.keys().into_iter().for_each(|key| hub.queues.invites.wake(key));
        }
        let ca = match issuer {
            Ok(issuer) => issuer.ca.clone(),
            Err(cause) => {
                tracing::warn!("not ready: {cause}");
                hub.ctx.set_ready(Err(cause));
                return Ok(Next::Rest);
            }
        };
        let is_good = |leaf: &Certificate| leaf.issued_by(ca.certificate()) && now < schedule::identity_due(leaf);
        if !serving.tls.as_ref().is_some_and(|(leaf, _)| is_good(leaf)) {
            let pair = ca.issue_pair(&spec(&hub.flags), Curve::P256, now)?;
            serving.tls = Some((pair.leaf().clone(), pki::tls::server_config(&pair, Clients::JudgedLater)?));
        }
        hub.ctx.set_ready(Ok(()));
        let due = serving.tls.as_ref().map(|(leaf, _)| schedule::identity_due(leaf));
        Ok(Next::earliest(now, due.into_iter().chain([ca.certificate().not_after()])))
    };
    hub.queues.serving.run(&hub.ctx, "ServingCertificate", 1, pass).await
}

fn issuer(hub: &Hub, now: Timestamp) -> Result<Issuer, String> {
    let held = hub.authority().judge(&hub.flags, now).map_err(|trouble| trouble.1)?;
    let cas = held.cas.ok_or("the grid's CA is not made yet")?;
    let ca = authority::signer(&cas, now).map_err(|trouble| trouble.1)?.clone();
    Ok(Issuer { ca, bundle: cas.bundle() })
}

fn spec(flags: &Flags) -> LeafSpec {
    let mut spec = LeafSpec {
        common_name: Some("gridtls signer".into()),
        usages: Usages::SERVER,
        validity: flags.identity_validity.get().min(LONGEST_LIFE),
        ..LeafSpec::default()
    };
    for name in flags.server_names.iter().map(String::as_str).chain([flags.url.host()]) {
        match name.parse() {
            Ok(address) => spec.ip_addresses.push(address),
            Err(_) if spec.dns_names.iter().any(|held| held == name) => {}
            Err(_) => spec.dns_names.push(name.into()),
        }
    }
    spec
}
