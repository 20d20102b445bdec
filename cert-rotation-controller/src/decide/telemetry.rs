//! The certificates of a TelemetryTLS.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::Stage;
use pki::{AuthKey, Bundle};
use scaffold::material::{Material, expected, lifetime};
use shared_api::ConditionType::CertificatesValid;
use shared_api::names::{self, annotation, key};
use shared_api::reasons::judging::Validity;
use shared_api::telemetry::{CERT_MANAGER_GRACE, IssuerChoice};
use shared_api::{Marks, SecretData, Verdict};

use super::{Judgement, bundle_reading, faulty, late, leaf_reading, source};
use crate::observe::Telemetry;
use crate::rollout::Reading;

/// Our own issuer answers a request in well under a second.
const BUILT_IN_GRACE: SignedDuration = SignedDuration::from_secs(30);

pub fn judge(snapshot: &Telemetry, now: Timestamp) -> Judgement {
    let (object, owner, mut judgement) = (&snapshot.object, snapshot.object.owner(), Judgement::default());
    let (grace, fix) = match object.issuer() {
        IssuerChoice::BuiltIn(_) => (BUILT_IN_GRACE, "Check telemetry-tls-controller, and see Issued."),
        IssuerChoice::CertManager(_) => (CERT_MANAGER_GRACE, "Describe its cert-manager Certificate, and see Issued."),
        IssuerChoice::Provided(_) => (SignedDuration::ZERO, "Write a good certificate and key there."),
    };
    let is_provided = matches!(object.issuer(), IssuerChoice::Provided(_));
    let cas =
        snapshot.ca.as_ref().filter(|secret| secret.belongs_to(&owner)).and_then(|secret| secret.authorities().ok());
    let published = cas.as_ref().map(|cas| cas.bundle()).filter(|bundle| !bundle.is_empty());
    judgement.bundle_sha256 = published.as_ref().map(Bundle::sha256);
    let request = object.annotation(annotation::CERT_ROTATION_REQUIRED_AT);

    let (mut troubles, mut dues, mut is_outstanding) = (Vec::new(), Vec::new(), false);
    for (leaf, seen) in &snapshot.leaves {
        let secret = seen.object.as_deref().filter(|secret| is_provided || secret.belongs_to(&owner));
        let given = secret.map(Secret::bundle).unwrap_or_default();
        let trust = match &published {
            _ if is_provided => provided_trust(snapshot, &given).union(&published.clone().unwrap_or_default()),
            Some(published) => published.clone(),
            None => given.clone(),
        };
        let expected = expected(leaf, &trust);
        let judged = secret.map(|secret| secret.judge(&expected, now));
        match &judged {
            None => {
                let fix = if is_provided { "Create it." } else { "See Issued." };
                troubles.push(Verdict::fails(
                    CertificatesValid,
                    Validity::SecretMissing,
                    format!("{} is missing, or not this object's. {fix}", seen.name),
                ));
            }
            Some(Err(fault)) => troubles.push(faulty(CertificatesValid, &seen.name, fault, fix)),
            Some(Ok(_)) => {}
        }
        if let Some(certificate) = secret.and_then(|secret| secret.leaf().ok()) {
            let ca_end = trust.issuer_of(&certificate).map(|ca| ca.not_after());
            let due = object.leaf_due(lifetime(&certificate), certificate.fingerprint(), ca_end);
            judgement.list(&seen.name, object.home(), &certificate, due);
            judgement.wakes.extend(ca_end);
            dues.push((seen.name.to_string(), due, late(due, certificate.not_after(), grace), fix));
        }
        is_outstanding |= secret
            .is_some_and(|secret| names::is_requested(request, secret.annotation(annotation::CERT_ROTATION_SERVED)));
        if seen.object.is_none() || secret.is_some() {
            let bundle = match &published {
                _ if is_provided && secret.is_some() && given.is_empty() => Reading::Unused,
                Some(published) if !is_provided => bundle_reading(&given, given == *published),
                _ => bundle_reading(&given, is_provided),
            };
            judgement.sources.push(source(seen, leaf_reading(secret, judged.as_ref()), bundle));
        }
    }
    let valid = judgement.earliest_expiry().map_or("There is no certificate to judge.".into(), |end| {
        format!("Every certificate is valid. The first to expire does so at {end}.")
    });
    judgement.verdicts.push(troubles.into_iter().next().unwrap_or_else(|| Verdict::holds(CertificatesValid, valid)));

    // The value is the due time, so a pass that repeats asks for nothing new.
    let first_due = dues.iter().min_by_key(|(_, due, ..)| *due).filter(|(_, due, ..)| now >= *due);
    if let (Some((name, due, ..)), IssuerChoice::BuiltIn(_), false) = (first_due, object.issuer(), is_outstanding) {
        judgement.requests.push((annotation::CERT_ROTATION_REQUIRED_AT, *due, name.clone()));
    }
    if let Some(cas) = cas.filter(|cas| cas.state.stage == Stage::Stable)
        && let Some(ca) = cas.signing.signer.as_ref().map(|ca| ca.certificate())
        && let Some(due) = object.ca_due(lifetime(ca))
    {
        judgement.wakes.push(due);
        dues.push(("The CA".into(), due, late(due, ca.not_after(), grace), fix));
        if now >= due && !cas.state.is_pending(object.annotation(annotation::CA_ROTATION_REQUIRED_AT)) {
            judgement.requests.push((annotation::CA_ROTATION_REQUIRED_AT, due, "The CA".into()));
        }
    }
    judgement.requests.retain(|(key, due, _)| object.annotation(key) != Some(&due.to_string()));
    judgement.schedule(dues, now);
    other_sources(snapshot, published.as_ref(), &mut judgement);
    judgement
}

fn provided_trust(snapshot: &Telemetry, given: &Bundle) -> Bundle {
    match (snapshot.object.issuer().ca_secret_ref(), &snapshot.outside_ca) {
        (Some(reference), Some(secret)) => Bundle::from_pem(secret.bytes(&reference.key)).unwrap_or_default(),
        _ => given.clone(),
    }
}

/// The bundles and the auth key. A bundle that is not what the issuer keeps is damaged, or about to be rewritten.
fn other_sources(snapshot: &Telemetry, published: Option<&Bundle>, judgement: &mut Judgement) {
    let owner = snapshot.object.owner();
    for seen in snapshot.bundles.iter().filter(|seen| seen.object.as_ref().is_none_or(|held| held.belongs_to(&owner))) {
        let pem = seen.object.as_ref().and_then(|held| held.data.as_ref()?.get(key::CA_CRT));
        let bundle = pem.and_then(|pem| Bundle::from_pem(pem).ok()).unwrap_or_default();
        judgement.sources.push(source(seen, Reading::Unused, bundle_reading(&bundle, published == Some(&bundle))));
    }
    if let Some(seen) =
        snapshot.auth.as_ref().filter(|seen| seen.object.as_ref().is_none_or(|held| held.belongs_to(&owner)))
    {
        let key = seen.object.as_ref().and_then(|secret| {
            AuthKey::from_pem(secret.bytes(key::PRIVATE_KEY))
                .ok()
                .filter(|key| key.matches_public_pem(secret.bytes(key::PUBLIC_KEY)))
        });
        let reading = key.map_or(Reading::Missing, |key| Reading::Good {
            sha256: pki::sha256_hex(key.public_pem()),
            urgent_at: None,
        });
        judgement.sources.push(source(seen, reading, Reading::Unused));
    }
}
