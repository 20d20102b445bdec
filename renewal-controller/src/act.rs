//! Renews the identity with the signer, and stores the grid's CAs.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt};
use operator::{Reader, lock};
use pki::{Csr, KeyAlgorithm, PrivateKey, schedule};
use protocol::wire::code;
use protocol::{CallError, ConnectError, Connection, Signer};
use shared_api::names::{annotation, key};
use shared_api::reasons::identity::IdentityEvent;
use shared_api::{DesiredCondition, Event, MetadataExt, SecretData, new_secret};
use tls_secrets::{Owner, Ownership, TlsSecret};
use trust::retired::Cas;

use crate::context::Context;
use crate::decide::RenewalConfig;
use crate::grid_ca;
use crate::observe::Snapshot;
use crate::outcome::Failure;

pub struct Renewer<'a> {
    pub ctx: &'a Context,
    pub secrets: &'a Reader<'a, Secret>,
    pub snapshot: &'a Snapshot,
    pub config: &'a RenewalConfig,
}

impl Renewer<'_> {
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
        let signing = Some(&granted.issuer);
        if let Some((mut secret, _)) = self.with_cas(Cas {
            bundle,
            signing,
            aborted: None,
        })? {
            secret.put_crls(&secret.bundle(), "", now);
            self.save_cas(secret).await?;
        }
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
    pub async fn connect(&self, identity: &mut Secret) -> Result<Connection, Failure> {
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

    /// The Secret of the grid's CAs with those on offer, and whether it has refused them. It is `None` if that Secret is
    /// someone else's, and has them already.
    pub fn with_cas(&self, offered: Cas<'_>) -> Result<Option<(Secret, bool)>, Failure> {
        let network = &self.snapshot.network;
        let name = &network.spec.tls.ca_secret_ref.name;
        let blank = || new_secret(self.ctx.manager.namespace(), name, "Opaque");
        let mut secret = self
            .snapshot
            .grid_ca
            .as_deref()
            .cloned()
            .unwrap_or_else(blank);
        let has_same_cas = secret.bundle() == *offered.bundle;
        if Owner::of(&**network).ownership(&secret) == Ownership::Foreign {
            return match has_same_cas {
                true => Ok(None),
                false => Err(Failure::Foreign(name.clone())),
            };
        }
        let leaf = self.config.pair.leaf();
        let goes_back = grid_ca::put_cas(&mut secret, offered, leaf, Timestamp::now());
        Ok(Some((secret, goes_back)))
    }

    /// Saves the Secret of the grid's CAs, if it has changed.
    pub async fn save_cas(&self, mut secret: Secret) -> Result<(), Failure> {
        let existing = self.snapshot.grid_ca.as_deref();
        if existing == Some(&secret) {
            return Ok(());
        }
        Owner::of(&*self.snapshot.network).claim(&mut secret);
        self.secrets.save(&secret).await?;
        let name = secret.name_any();
        let bundle = secret.bundle();
        let crl = existing.map_or(&[][..], |it| it.bytes(key::CA_CRL));
        if existing.is_none_or(|it| it.bundle() != bundle) {
            let count = bundle.len();
            let message = format!("Secret {name} now holds the grid's {count} CA certificate(s).");
            self.publish(IdentityEvent::GridCaUpdated, message).await;
        } else if !crl.is_empty() && crl != secret.bytes(key::CA_CRL) {
            let message = format!("Secret {name} has a new CRL.");
            self.publish(IdentityEvent::CrlUpdated, message).await;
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
