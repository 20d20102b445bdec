//! A trust check: the site reports what it runs, and stores the CAs and the CRLs of the answer.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use operator::lock;
use protocol::wire::{self, TrustRequest, WorkloadTrust};
use protocol::{CallError, Signer};
use shared_api::hub::{GRID_CA, WORKLOADS_CA};
use shared_api::hub_offer::HubOffer;
use shared_api::names::{annotation, key};
use shared_api::{DesiredCondition, MetadataExt, SecretData, new_secret};
use tls_secrets::{Owner, TlsSecret};
use trust::retired::Cas;

use crate::act::Renewer;
use crate::decide::next_action::TrustCheck;
use crate::outcome::{Failure, HubBehind};
use crate::workloads;

/// What an answer has shown.
struct Checked {
    /// Another CA than the leaf's now signs, and the hub doesn't wait for its routine renewal.
    is_superseded: bool,
    hub_behind: HubBehind,
}

/// The Secrets of the CAs of both GridCAs, as they are to be saved.
#[derive(Default)]
struct Secrets {
    grid: Option<Secret>,
    workloads: Option<Secret>,
}

/// Reports to the signer, and stores the CAs to trust. Returns the condition if it is refused.
pub async fn run(renewer: &Renewer<'_>) -> Option<DesiredCondition> {
    let config = renewer.config;
    let leaf = config.pair.leaf();
    let input_hash = config.input_hash(leaf);
    let result = try_check(renewer)
        .await
        .inspect_err(|failure| tracing::warn!("{failure}"));
    if let Err(failure) = &result
        && failure.is_refusal()
        && let Err(error) = withdraw_offer(
            renewer,
            "The hub refuses this site. Describe its GridNetwork.",
        )
        .await
    {
        tracing::warn!("{error}");
    }
    let mut calls = lock(&renewer.ctx.calls);
    let last = calls.last_check.take();
    let failures = last.as_ref().map_or(0, |last| last.failures);
    let last = last.filter(|last| last.input_hash == input_hash);
    let (refusal, failure) = match &result {
        Err(failure @ Failure::Foreign(_)) => (Some(failure.condition(&config.url)), None),
        Err(failure) if failure.is_refusal() => (Some(failure.condition(&config.url)), None),
        // A signer that is away has not changed its mind.
        Err(failure) => (
            last.and_then(|last| last.refusal),
            Some(failure.trust_check_condition(&config.url)),
        ),
        Ok(_) => (None, None),
    };
    renewer
        .ctx
        .failing_metric
        .set("", Some((Vec::new(), result.is_err().into())));
    calls.last_check = Some(TrustCheck {
        input_hash,
        failures: failure.as_ref().map_or(0, |_| failures.saturating_add(1)),
        failure,
        report: config.report.clone(),
        at: Timestamp::now(),
        refusal: refusal.clone(),
        superseded: result
            .as_ref()
            .is_ok_and(|it| it.is_superseded)
            .then(|| leaf.fingerprint().to_owned()),
    });
    if let Ok(checked) = result {
        calls.hub_behind = checked.hub_behind;
    }
    refusal
}

async fn try_check(renewer: &Renewer<'_>) -> Result<Checked, Failure> {
    let Renewer {
        config, snapshot, ..
    } = *renewer;
    let leaf = config.pair.leaf();
    let mut identity = (*config.identity).clone();
    let held = |secret: &Option<Arc<Secret>>| {
        Some(pki::sha256_hex(
            secret.as_ref().map_or(&[][..], |it| it.bytes(key::CA_CRL)),
        ))
    };
    let request = TrustRequest {
        report: config.report.clone(),
        crl_sha256: held(&snapshot.grid_ca),
        workload_crl_sha256: held(&snapshot.workload_trust),
        compares_crls: true,
    };
    let signer = renewer.connect(&mut identity).await?;
    let answer = signer.check_trust(&request).await?;
    let bundle = answer.check(leaf)?;
    identity.set_annotation(
        annotation::TRUST_CHECK_SECONDS,
        Some(&answer.trust_check_seconds.to_string()),
    );
    if let Some(chain) = config.completed_chain(&bundle, Timestamp::now()) {
        identity.put_material(key::TLS_CRT, &chain.to_pem(), Timestamp::now());
    }
    if identity != *config.identity {
        renewer.secrets.save(&identity).await?;
    }

    let signing = answer.issuer(&bundle);
    let mut secrets = Secrets::default();
    let mut hub_behind = HubBehind::default();
    let unhurried_until = answer.rotation.unhurried_until;
    let mut is_superseded = signing.is_some_and(|ca| !leaf.issued_by(ca))
        && unhurried_until.is_none_or(|end| end <= Timestamp::now());
    if let Some((mut secret, goes_back)) = renewer.with_cas(Cas {
        bundle: &bundle,
        signing,
        aborted: answer.rotation.aborted_sha256.as_deref(),
    })? {
        let until = unhurried_until
            .filter(|_| !goes_back)
            .map(|it| it.to_string());
        secret.set_annotation(annotation::UNHURRIED_UNTIL, until.as_deref());
        secrets.grid = Some(secret);
        hub_behind.cas.extend(goes_back.then(|| GRID_CA.into()));
        is_superseded &= !goes_back;
    }
    // An offer of workload CAs that can't be taken must not hold back the grid's own.
    let mut taken = Ok(());
    match answer.workloads.as_ref().map(|it| with_offer(renewer, it)) {
        Some(Ok((secret, goes_back))) => {
            secrets.workloads = Some(secret);
            hub_behind
                .cas
                .extend(goes_back.then(|| WORKLOADS_CA.into()));
        }
        Some(Err(failure)) => taken = Err(failure),
        None => {
            let why =
                "The hub no longer issues workload certificates. Describe its GridCA workloads.";
            taken = withdraw_offer(renewer, why).await;
        }
    }

    // An answer leaves out CRLs that are the same as the site's.
    let held = secrets.crls();
    let offered = wire::Crls {
        workload_crl: answer
            .workloads
            .and_then(|it| it.crl)
            .unwrap_or(held.workload_crl),
        crl: answer.crl.unwrap_or(held.crl),
    };
    hub_behind.crls = secrets.put_crls(&offered);
    if hub_behind.crls {
        let sent = async {
            let signer = renewer.connect(&mut identity).await?;
            Ok(signer.send_crls(&secrets.crls()).await?)
        };
        match sent.await {
            Ok(merged) => hub_behind.crls = secrets.put_crls(&merged),
            // A hub without that route can't learn.
            Err(Failure::Call(CallError::Refused { status: 404, .. })) => {}
            Err(failure) => taken = taken.and(Err(failure)),
        }
    }
    if let Some(secret) = secrets.grid {
        renewer.save_cas(secret).await?;
    }
    if let Some(secret) = secrets.workloads {
        save_offer(renewer, &secret).await?;
    }
    taken.map(|()| Checked {
        is_superseded,
        hub_behind,
    })
}

impl Secrets {
    fn crls(&self) -> wire::Crls {
        let pem = |secret: &Option<Secret>| {
            let file = secret.as_ref().map_or(&[][..], |it| it.bytes(key::CA_CRL));
            String::from_utf8_lossy(file).into_owned()
        };
        wire::Crls {
            crl: pem(&self.grid),
            workload_crl: pem(&self.workloads),
        }
    }

    /// Returns whether either Secret keeps a CRL that is ahead of the hub's.
    fn put_crls(&mut self, offered: &wire::Crls) -> bool {
        let now = Timestamp::now();
        let mut is_ahead = false;
        if let Some(secret) = &mut self.grid {
            is_ahead |= secret.put_crls(&secret.bundle(), &offered.crl, now);
        }
        if let Some(secret) = &mut self.workloads {
            is_ahead |= workloads::put_crls(secret, &offered.workload_crl, now);
        }
        is_ahead
    }
}

/// [`HubOffer::SECRET`] with that offer, and whether it has refused its CAs.
fn with_offer(renewer: &Renewer<'_>, offered: &WorkloadTrust) -> Result<(Secret, bool), Failure> {
    let Renewer {
        config, snapshot, ..
    } = *renewer;
    let owner = Owner::of(&*snapshot.network);
    let existing = snapshot.workload_trust.as_deref();
    if existing.is_some_and(|secret| !owner.may_write(secret)) {
        return Err(Failure::Foreign(HubOffer::SECRET.into()));
    }
    let blank = || new_secret(renewer.ctx.manager.namespace(), HubOffer::SECRET, "Opaque");
    let mut secret = existing.cloned().unwrap_or_else(blank);
    owner.claim(&mut secret);
    let tls = &snapshot.network.spec.tls;
    let token = config.identity.annotation(annotation::TOKEN_SHA256);
    let terms = HubOffer {
        url: config.url.to_string(),
        site: config.site.name.clone(),
        trust_domain: config.site.trust_domain.clone(),
        identity_secret: tls.site_secret_ref.name.clone(),
        ca_secret: tls.ca_secret_ref.name.clone(),
        token_sha256: Some(token.unwrap_or_default().into()),
        ..HubOffer::default()
    };
    let goes_back = workloads::put_offer(&mut secret, offered, terms, &config.grid_cas)?;
    Ok((secret, goes_back))
}

async fn withdraw_offer(renewer: &Renewer<'_>, why: &str) -> Result<(), Failure> {
    let existing = renewer.snapshot.workload_trust.as_deref();
    match existing.and_then(|it| workloads::withdrawn(it, why)) {
        Some(secret) => save_offer(renewer, &secret).await,
        None => Ok(()),
    }
}

async fn save_offer(renewer: &Renewer<'_>, secret: &Secret) -> Result<(), Failure> {
    if renewer.snapshot.workload_trust.as_deref() != Some(secret) {
        renewer.secrets.save(secret).await?;
    }
    Ok(())
}
