//! What one replica signs and serves with. Its serving certificate lives only in memory.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pki::tls::Clients;
use pki::{Bundle, Certificate, LeafSpec, schedule};
use rustls::ServerConfig;
use scaffold::{Next, lock};

use crate::Flags;
use crate::authority::chain::{self, SigningCa};
use crate::watch::Hub;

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
    pub signing: SigningCa,
    /// The CAs that issue the grid's identities. What their parents issue to others is no identity.
    pub issuers: Bundle,
    /// What sites are to trust: those CAs and their parents.
    pub bundle: Bundle,
}

/// Follows the CA, renews the serving certificate, and sets readiness.
pub async fn keep(hub: &Hub) -> anyhow::Result<()> {
    let pass = async |_| {
        let now = Timestamp::now();
        let issuer = issuer(hub, now).map(Arc::new);
        let mut serving = lock(&hub.serving);
        let bundle =
            |issuer: &Option<Arc<Issuer>>| issuer.as_ref().map(|issuer| issuer.bundle.clone());
        let before = std::mem::replace(&mut serving.issuer, issuer.as_ref().ok().cloned());
        let is_new_bundle = bundle(&before) != bundle(&serving.issuer);
        if is_new_bundle {
            hub.invites
                .keys()
                .into_iter()
                .for_each(|key| hub.queues.invites.wake(key));
        }
        let signing = match issuer {
            Ok(issuer) => issuer.signing.clone(),
            Err(cause) => {
                tracing::warn!("not ready: {cause}");
                hub.ctx.set_ready(Err(cause));
                return Ok(Next::Rest);
            }
        };
        let is_good = |leaf: &Certificate| {
            leaf.issued_by(signing.ca.certificate()) && now < schedule::identity_due(leaf)
        };
        // Other parents may allow other names, or end sooner.
        if is_new_bundle || !serving.tls.as_ref().is_some_and(|(leaf, _)| is_good(leaf)) {
            let pair = signing.issue_pair(&spec(&signing, &hub.flags, now), now)?;
            serving.tls = Some((
                pair.leaf().clone(),
                pki::tls::server_config(&pair, Clients::VerifiedByCaller)?,
            ));
        }
        hub.ctx.set_ready(Ok(()));
        let due = serving
            .tls
            .as_ref()
            .map(|(leaf, _)| schedule::identity_due(leaf));
        Ok(Next::earliest(
            now,
            due.into_iter().chain([signing.not_after()]),
        ))
    };
    hub.queues
        .serving
        .run(&hub.ctx, "ServingCertificate", 1, pass)
        .await
}

fn issuer(hub: &Hub, now: Timestamp) -> Result<Issuer, String> {
    let held = hub
        .authority()
        .validate(&hub.flags, now)
        .map_err(|trouble| trouble.1)?;
    let ca_set = held
        .ca_set
        .as_ref()
        .ok_or("the grid's CA is not made yet")?;
    let signing = held.signer(ca_set, now).map_err(|trouble| trouble.1)?;
    Ok(Issuer {
        signing,
        issuers: ca_set.bundle(),
        bundle: held.reviews.bundle(ca_set),
    })
}

/// Those of `--server-names` that the CA's chain doesn't allow. One such name would void the whole certificate.
pub fn ruled_out_names(signing: &SigningCa, flags: &Flags, now: Timestamp) -> Vec<String> {
    // If even the URL's host fails, leaving out names mends nothing.
    if chain::is_own(signing.ca.certificate())
        || signing.check_server_name(flags.url.host(), now).is_err()
    {
        return Vec::new();
    }
    flags
        .server_names
        .iter()
        .filter(|name| signing.check_server_name(name, now).is_err())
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
