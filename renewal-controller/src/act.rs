//! Calls the signer, and stores what it says.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use operator::{Reader, lock};
use pki::{Bundle, Certificate, Csr, KeyAlgorithm, PrivateKey, schedule};
use protocol::wire::{TrustRequest, WorkloadTrust, code};
use protocol::{CallError, ConnectError, Connection, Signer};
use shared_api::hub_offer::HubOffer;
use shared_api::names::{annotation, key};
use shared_api::reasons::identity::IdentityEvent;
use shared_api::{DesiredCondition, Event, MetadataExt, SecretData, new_secret};
use tls_secrets::{Owner, Ownership, TlsSecret};

use crate::context::Context;
use crate::decide::RenewalConfig;
use crate::decide::next_action::TrustCheck;
use crate::observe::Snapshot;
use crate::outcome::Failure;
use crate::workloads;

pub struct Renewer<'a> {
    pub ctx: &'a Context,
    pub secrets: &'a Reader<'a, Secret>,
    pub snapshot: &'a Snapshot,
    pub config: &'a RenewalConfig,
}

impl Renewer<'_> {
    /// Reports to the signer, and stores the CAs to trust. Returns the condition if it is refused.
    pub async fn check_trust(&self) -> Option<DesiredCondition> {
        let config = self.config;
        let leaf = config.pair.leaf();
        let input_hash = config.input_hash(leaf);
        let result = self
            .try_check_trust()
            .await
            .inspect_err(|failure| tracing::warn!("{failure}"));
        if let Err(failure) = &result
            && failure.is_refusal()
            && let Err(error) = self
                .withdraw_offer("The hub refuses this site. Describe its GridNetwork.")
                .await
        {
            tracing::warn!("{error}");
        }
        let mut calls = lock(&self.ctx.calls);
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
        self.ctx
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
                .unwrap_or(false)
                .then(|| leaf.fingerprint().to_owned()),
        });
        refusal
    }

    /// Replaces the identity. Returns the condition if that fails.
    pub async fn renew(&self) -> Option<DesiredCondition> {
        let config = self.config;
        let leaf = config.pair.leaf();
        let result = self.try_renew().await;
        let label = match &result {
            Ok(()) => "rotated",
            Err(_) if Timestamp::now() >= leaf.not_after() => "expired",
            Err(failure) if failure.is_refusal() => "refused",
            Err(_) => "failed",
        };
        self.ctx
            .rotations_metric
            .get_or_create(&[("result", label)])
            .inc();
        let failure = result.err()?;
        tracing::warn!("{failure}");
        let condition = match &failure {
            Failure::Api(error) if error.is_conflict() => config.on_schedule(),
            _ => failure.condition(&config.url),
        };
        let backoff = &mut lock(&self.ctx.calls).backoff;
        backoff.fail(
            &config.input_hash(leaf),
            condition.clone(),
            failure.retry_after(),
            Some(leaf.not_after()),
        );
        Some(condition)
    }

    /// Returns whether another CA than the leaf's now signs.
    async fn try_check_trust(&self) -> Result<bool, Failure> {
        let config = self.config;
        let leaf = config.pair.leaf();
        let mut identity = (*config.identity).clone();
        let held = |secret: &Option<Arc<Secret>>| {
            Some(pki::sha256_hex(
                secret.as_ref().map_or(&[][..], |it| it.bytes(key::CA_CRL)),
            ))
        };
        let request = TrustRequest {
            report: config.report.clone(),
            crl_sha256: held(&self.snapshot.grid_ca),
            workload_crl_sha256: held(&self.snapshot.workload_trust),
        };
        let answer = self
            .connect(&mut identity)
            .await?
            .check_trust(&request)
            .await?;
        let bundle = answer.check(leaf)?;
        identity.set_annotation(
            annotation::TRUST_CHECK_SECONDS,
            Some(&answer.trust_check_seconds.to_string()),
        );
        if let Some(chain) = config.completed_chain(&bundle, Timestamp::now()) {
            identity.put_material(key::TLS_CRT, &chain.to_pem(), Timestamp::now());
        }
        if identity != *config.identity {
            self.secrets.save(&identity).await?;
        }
        let signing = answer.issuer(&bundle);
        self.store_bundle(&bundle, signing, answer.crl.as_deref())
            .await?;
        match &answer.workloads {
            Some(offered) => self.store_offer(offered).await?,
            None => self.withdraw_offer("The hub no longer issues workload certificates. Describe its GridCA workloads.").await?,
        }
        Ok(signing.is_some_and(|ca| !leaf.issued_by(ca)))
    }

    async fn try_renew(&self) -> Result<(), Failure> {
        let config = self.config;
        let mut identity = (*config.identity).clone();
        // The signer may have admitted the key of an earlier try, and then takes no other.
        let stored = PrivateKey::from_pem(identity.bytes(key::ROTATE_KEY))
            .ok()
            .filter(|key| key != config.pair.key());
        let is_new = stored.is_none();
        let key = stored.map_or_else(|| PrivateKey::generate(KeyAlgorithm::P256), Ok)?;
        let csr = Csr::new(&key, &config.site.name)?;
        if is_new {
            identity.put(key::ROTATE_KEY, key.to_pem());
            identity.put(key::ROTATE_CSR, csr.to_pem());
            identity = (*self.secrets.save(&identity).await?).clone();
        }

        let answer = self.connect(&mut identity).await?.renew(&csr).await;
        if matches!(&answer, Err(CallError::Refused { code, .. }) if code == code::KEY_REUSED) {
            identity.remove(key::ROTATE_KEY);
            identity.remove(key::ROTATE_CSR);
            self.secrets.save(&identity).await?;
        }
        let now = Timestamp::now();
        let granted = answer?.check(&key, &config.site, &config.grid_cas, now)?;
        let leaf = granted.pair.leaf();
        if schedule::is_no_better(schedule::identity_due(leaf), config.pair.leaf(), now) {
            return Err(Failure::due_already());
        }
        // A new CA must come together with its CRL, which the trust check after this brings.
        let has_crl = self
            .snapshot
            .grid_ca
            .iter()
            .any(|secret| !secret.bytes(key::CA_CRL).is_empty());
        let is_deferred = has_crl && granted.trust_check_seconds.is_some();
        let bundle = granted
            .bundle
            .as_ref()
            .filter(|_| !is_deferred)
            .unwrap_or(&config.grid_cas);
        self.store_bundle(bundle, Some(&granted.issuer), None)
            .await?;
        identity.put(key::PREVIOUS_CRT, config.pair.chain().to_pem());
        identity.put_identity(
            &granted.pair,
            granted.trust_check_seconds,
            config.request.as_deref(),
            now,
        );
        Owner::of(&*self.snapshot.network).claim(&mut identity);
        self.secrets.save(&identity).await?;
        if schedule::identity_due(leaf) <= now {
            let condition = Failure::due_already().condition(&config.url);
            let left = leaf.not_after().duration_since(now);
            lock(&self.ctx.calls).backoff.fail(
                &config.input_hash(leaf),
                condition,
                Some(left),
                Some(leaf.not_after()),
            );
        }
        let message = format!(
            "Renewed the identity with a new key, until {}.",
            leaf.not_after()
        );
        self.publish(IdentityEvent::Renewed, message).await;
        Ok(())
    }

    /// Connects, and marks `identity` if the grid's own CA is what vouches for the signer.
    async fn connect(&self, identity: &mut Secret) -> Result<Connection, Failure> {
        let RenewalConfig {
            url,
            trust,
            grid_cas,
            pair,
            ..
        } = self.config;
        let signer = Connection::open(url.as_str(), trust, Some(pair)).await?;
        let now = Timestamp::now();
        let is_of_grid = |chain| {
            pki::check_server(&chain, grid_cas, url.host(), now).is_ok()
                && pki::is_of_grid(&chain, grid_cas, now)
        };
        if signer.server().is_some_and(is_of_grid) {
            identity.set_annotation(annotation::SIGNER_VERIFIED, Some(url.as_str()));
        } else if trust == grid_cas {
            // The handshake accepts any CA under a company's root, also one that the grid has retired.
            return Err(ConnectError::Untrusted.into());
        }
        Ok(signer)
    }

    async fn store_offer(&self, offered: &WorkloadTrust) -> Result<(), Failure> {
        let owner = Owner::of(&*self.snapshot.network);
        let existing = self.snapshot.workload_trust.as_deref();
        if existing.is_some_and(|secret| !owner.may_write(secret)) {
            return Err(Failure::Foreign(HubOffer::SECRET.into()));
        }
        let blank = || new_secret(self.ctx.manager.namespace(), HubOffer::SECRET, "Opaque");
        let mut secret = existing.cloned().unwrap_or_else(blank);
        owner.claim(&mut secret);
        workloads::put_offer(&mut secret, offered, self.snapshot, self.config)?;
        if existing != Some(&secret) {
            self.secrets.save(&secret).await?;
        }
        Ok(())
    }

    async fn withdraw_offer(&self, why: &str) -> Result<(), Failure> {
        let existing = self.snapshot.workload_trust.as_deref();
        if let Some(secret) = existing.and_then(|it| workloads::withdrawn(it, why))
            && existing != Some(&secret)
        {
            self.secrets.save(&secret).await?;
        }
        Ok(())
    }

    /// Stores the CAs to trust, with the one that signs first, and their CRLs in the same write.
    async fn store_bundle(
        &self,
        bundle: &Bundle,
        signing: Option<&Certificate>,
        crl: Option<&str>,
    ) -> Result<(), Failure> {
        let network = &self.snapshot.network;
        let name = &network.spec.tls.ca_secret_ref.name;
        let owner = Owner::of(&**network);
        let existing = self.snapshot.grid_ca.as_deref();
        let is_foreign =
            existing.is_some_and(|secret| owner.ownership(secret) == Ownership::Foreign);
        let has_same_cas = existing.is_some_and(|secret| secret.bundle() == *bundle);
        let first =
            existing.and_then(|secret| Certificate::from_pem(secret.bytes(key::CA_CRT)).ok());
        if is_foreign {
            return match has_same_cas {
                true => Ok(()),
                false => Err(Failure::Foreign(name.clone())),
            };
        }
        let blank = || new_secret(self.ctx.manager.namespace(), name, "Opaque");
        let mut secret = existing.cloned().unwrap_or_else(blank);
        if !has_same_cas || signing.is_some_and(|ca| Some(ca) != first.as_ref()) {
            secret.put_bundle_with_first(
                bundle,
                &signing.into_iter().cloned().collect(),
                Timestamp::now(),
            );
        }
        if !has_same_cas || crl.is_some() {
            secret.put_crls(bundle, crl.unwrap_or_default());
        }
        if existing == Some(&secret) {
            return Ok(());
        }
        owner.claim(&mut secret);
        self.secrets.save(&secret).await?;
        let before = existing.map_or(&[][..], |secret| secret.bytes(key::CA_CRL));
        if has_same_cas && !before.is_empty() && before != secret.bytes(key::CA_CRL) {
            self.publish(
                IdentityEvent::CrlUpdated,
                format!("Secret {name} has a new CRL."),
            )
            .await;
        }
        if !has_same_cas {
            let message = format!(
                "Secret {name} now holds the grid's {} CA certificate(s).",
                bundle.len()
            );
            self.publish(IdentityEvent::GridCaUpdated, message).await;
        }
        Ok(())
    }

    async fn publish(&self, reason: IdentityEvent, message: String) {
        let network = self.snapshot.network.object_ref(&());
        self.ctx
            .manager
            .recorder()
            .publish(Event::normal(reason, message), network)
            .await;
    }
}
