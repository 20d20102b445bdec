//! Calls the signer when that is due, stores what it says, and reports.

use std::sync::Mutex;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, Certificate, Csr, Curve, PrivateKey, schedule};
use prometheus_client::metrics::{counter::Counter, family::Family};
use protocol::wire::code;
use protocol::{CallError, ConnectError, Connection, Signer};
use scaffold::material::Material;
use scaffold::{ConfigFlags, Context, Event, Gauges, Next, Reader, Report, lock};
use shared_api::names::{annotation, key};
use shared_api::reasons::identity::IdentityEvent;
use shared_api::{DesiredCondition, MetadataExt, SecretData, new_secret};

use crate::decide::turn::{Checked, Memory, Turn, turn};
use crate::decide::{Duty, Plan, decide};
use crate::observe::{Snapshot, observe};
use crate::outcome::Failure;
use crate::watch::Watches;

pub async fn run(ctx: &Context, flags: &ConfigFlags, watches: &Watches) -> anyhow::Result<()> {
    let rotations: Family<_, Counter> = ctx.metric(
        "grid_site_identity_rotations",
        "Renewals, by result",
        Family::default(),
    );
    for result in ["rotated", "refused", "failed", "expired"] {
        rotations.get_or_create(&[("result", result)]).inc_by(0);
    }
    let expiry = ctx.gauges(
        "grid_site_identity_expiry_timestamp_seconds",
        "When the site's identity expires",
    );
    let controller = Controller {
        ctx,
        flags,
        watches,
        memory: Mutex::default(),
        expiry,
        rotations,
    };
    watches
        .site
        .queue
        .run(ctx, "GridNetwork", 1, async |_| {
            controller.reconcile().await
        })
        .await
}

struct Controller<'a> {
    ctx: &'a Context,
    flags: &'a ConfigFlags,
    watches: &'a Watches,
    memory: Mutex<Memory>,
    expiry: Gauges,
    rotations: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Controller<'_> {
    async fn reconcile(&self) -> anyhow::Result<Next> {
        let Watches { site, secrets } = self.watches;
        let secrets = secrets.reader(&site.subject);
        let snapshot = observe(self.ctx, site, self.flags, &secrets).await?;
        let leaf = snapshot
            .as_ref()
            .and_then(|snapshot| snapshot.identity.as_ref()?.leaf().ok());
        self.expiry.set(
            "",
            leaf.map(|leaf| (Vec::new(), leaf.not_after().as_second())),
        );
        let Some(snapshot) = snapshot else {
            return Ok(Next::Rest);
        };
        let (verdict, next) = match decide(&snapshot, Timestamp::now()) {
            Plan::Judge(verdict, next) => (verdict, next),
            Plan::Keep(duty) => {
                match (Pass {
                    controller: self,
                    secrets: &secrets,
                    snapshot: &snapshot,
                    duty: &duty,
                })
                .run()
                .await
                {
                    Some(outcome) => outcome,
                    None => {
                        site.subject.wake();
                        return Ok(Next::Rest);
                    }
                }
            }
        };
        self.ctx
            .report(&site.networks, &snapshot.network, Report::new([verdict]))
            .await?;
        Ok(next)
    }
}

struct Pass<'a> {
    controller: &'a Controller<'a>,
    secrets: &'a Reader<'a, Secret>,
    snapshot: &'a Snapshot,
    duty: &'a Duty,
}

impl Pass<'_> {
    /// Makes at most one call, after which another pass looks again. Else says how things stand.
    async fn run(&self) -> Option<(DesiredCondition, Next)> {
        let turn = turn(self.duty, &lock(&self.controller.memory), Timestamp::now());
        let edition = self.duty.edition_of(self.duty.pair.leaf());
        match turn {
            Turn::Check => self.check(edition).await,
            Turn::Renew => self.renew_and_count(&edition).await,
            Turn::Wait(verdict, next) => return Some((verdict, next)),
        }
        None
    }

    async fn check(&self, edition: String) {
        let outcome = self
            .check_trust()
            .await
            .inspect_err(|failure| tracing::warn!("{failure}"));
        let refusal = match &outcome {
            Err(failure) if failure.is_refusal() => Some(failure.verdict(&self.duty.url)),
            // A signer that is away has not changed its mind.
            Err(_) => lock(&self.controller.memory)
                .checked
                .take()
                .filter(|last| last.edition == edition)
                .and_then(|last| last.refusal),
            Ok(_) => None,
        };
        let superseded = outcome
            .unwrap_or(false)
            .then(|| self.duty.pair.leaf().fingerprint().to_owned());
        let checked = Checked {
            edition,
            report: self.duty.report.clone(),
            at: Timestamp::now(),
            refusal,
            superseded,
        };
        let verdict = checked.refusal.clone();
        lock(&self.controller.memory).checked = Some(checked);
        if let Some(verdict) = verdict {
            self.tell(verdict).await;
        }
    }

    /// Reports, stores the CAs to trust, and returns whether another CA than the leaf's now signs.
    async fn check_trust(&self) -> Result<bool, Failure> {
        let (duty, leaf) = (self.duty, self.duty.pair.leaf());
        let mut identity = (*duty.identity).clone();
        let answer = self
            .connect(&mut identity)
            .await?
            .check_trust(&duty.report)
            .await?;
        let bundle = answer.check(leaf)?;
        identity.set_annotation(
            annotation::TRUST_CHECK_SECONDS,
            Some(&answer.trust_check_seconds.to_string()),
        );
        if let Some(chain) = duty.completed_chain(&bundle, Timestamp::now()) {
            identity.put_material(key::TLS_CRT, &chain.to_pem(), Timestamp::now());
        }
        if identity != *duty.identity {
            self.secrets.save(&identity).await?;
        }
        let signing = answer.issuer(&bundle);
        self.store_bundle(&bundle, signing).await?;
        Ok(signing.is_some_and(|ca| !leaf.issued_by(ca)))
    }

    async fn renew_and_count(&self, edition: &str) {
        let (controller, leaf) = (self.controller, self.duty.pair.leaf());
        let outcome = self.renew().await;
        let result = match &outcome {
            Ok(()) => "rotated",
            Err(_) if Timestamp::now() >= leaf.not_after() => "expired",
            Err(failure) if failure.is_refusal() => "refused",
            Err(_) => "failed",
        };
        controller
            .rotations
            .get_or_create(&[("result", result)])
            .inc();
        let Err(failure) = outcome else { return };
        tracing::warn!("{failure}");
        let verdict = match &failure {
            Failure::Store(error) if error.is_conflict() => self.duty.on_schedule(),
            _ => failure.verdict(&self.duty.url),
        };
        lock(&controller.memory).pace.fail(
            edition,
            verdict.clone(),
            failure.retry_after(),
            Some(leaf.not_after()),
        );
        self.tell(verdict).await;
    }

    async fn renew(&self) -> Result<(), Failure> {
        let duty = self.duty;
        let mut identity = (*duty.identity).clone();
        // The signer may have admitted the key of an earlier try, and then takes no other.
        let kept = PrivateKey::from_pem(identity.bytes(key::ROTATE_KEY))
            .ok()
            .filter(|key| key != duty.pair.key());
        let is_new = kept.is_none();
        let key = kept.map_or_else(|| PrivateKey::generate(Curve::P256), Ok)?;
        let csr = Csr::new(&key, &duty.site.name)?;
        if is_new {
            identity.put(key::ROTATE_KEY, key.to_pem());
            identity.put(key::ROTATE_CSR, csr.to_pem());
            identity = (*self.secrets.save(&identity).await?).clone();
        }

        let answer = self.connect(&mut identity).await?.renew(&csr).await;
        if matches!(&answer, Err(CallError::Refused { code, .. }) if code == code::KEY_REUSED) {
            [key::ROTATE_KEY, key::ROTATE_CSR]
                .into_iter()
                .for_each(|key| identity.remove(key));
            self.secrets.save(&identity).await?;
        }
        let now = Timestamp::now();
        let granted = answer?.check(&key, &duty.site, &duty.held, now)?;
        let leaf = granted.pair.leaf();
        if schedule::is_no_better(schedule::identity_due(leaf), duty.pair.leaf(), now) {
            return Err(Failure::due_already());
        }
        self.store_bundle(
            granted.bundle.as_ref().unwrap_or(&duty.held),
            Some(&granted.issuer),
        )
        .await?;
        identity.put_identity(
            &granted.pair,
            granted.trust_check_seconds,
            duty.request.as_deref(),
            now,
        );
        identity.claim(&self.snapshot.network.owner());
        self.secrets.save(&identity).await?;
        if schedule::identity_due(leaf) <= now {
            let (edition, verdict) = (
                duty.edition_of(leaf),
                Failure::due_already().verdict(&duty.url),
            );
            let left = leaf.not_after().duration_since(now);
            lock(&self.controller.memory).pace.fail(
                &edition,
                verdict,
                Some(left),
                Some(leaf.not_after()),
            );
        }
        let message = format!(
            "Renewed the identity with a new key, until {}.",
            leaf.not_after()
        );
        self.controller
            .ctx
            .emit(
                &*self.snapshot.network,
                Event::normal(IdentityEvent::Renewed, message),
            )
            .await;
        Ok(())
    }

    /// Connects, and marks `identity` if the grid's own CA is what vouches for the signer.
    async fn connect(&self, identity: &mut Secret) -> Result<Connection, Failure> {
        let Duty {
            url,
            trust,
            held,
            pair,
            ..
        } = self.duty;
        let signer = Connection::open(url.as_str(), trust, Some(pair)).await?;
        let now = Timestamp::now();
        let is_of_grid = |chain| {
            pki::check_server(&chain, held, url.host(), now).is_ok()
                && pki::is_of_grid(&chain, held, now)
        };
        if signer.server().is_some_and(is_of_grid) {
            identity.set_annotation(annotation::SIGNER_VERIFIED, Some(url.as_str()));
        } else if trust == held {
            // The handshake accepts any CA under a company's root, also one that the grid has retired.
            return Err(ConnectError::Untrusted.into());
        }
        Ok(signer)
    }

    /// Stores the CAs to trust, with the one that signs first.
    async fn store_bundle(
        &self,
        bundle: &Bundle,
        signing: Option<&Certificate>,
    ) -> Result<(), Failure> {
        let (ctx, network, held) = (
            self.controller.ctx,
            &self.snapshot.network,
            self.snapshot.grid_ca.as_deref(),
        );
        let has_same_cas = held.is_some_and(|secret| secret.bundle() == *bundle);
        let first = held.and_then(|secret| Certificate::from_pem(secret.bytes(key::CA_CRT)).ok());
        if has_same_cas && (signing.is_none() || signing == first.as_ref()) {
            return Ok(());
        }
        let name = &network.spec.tls.ca_secret_ref.name;
        let mut secret = held
            .cloned()
            .unwrap_or_else(|| new_secret(ctx.namespace(), name, "Opaque"));
        secret.claim(&network.owner());
        secret.put_bundle_with_first(
            bundle,
            &signing.into_iter().cloned().collect(),
            Timestamp::now(),
        );
        self.secrets.save(&secret).await?;
        if has_same_cas {
            return Ok(());
        }
        let message = format!(
            "Secret {name} now holds the grid's {} CA certificate(s).",
            bundle.len()
        );
        ctx.emit(
            &**network,
            Event::normal(IdentityEvent::GridCaUpdated, message),
        )
        .await;
        Ok(())
    }

    /// Says at once what went wrong, since the next call may be due before a pass is free to report.
    async fn tell(&self, verdict: DesiredCondition) {
        let Controller { ctx, watches, .. } = self.controller;
        if let Err(error) = ctx
            .report(
                &watches.site.networks,
                &self.snapshot.network,
                Report::new([verdict]),
            )
            .await
        {
            tracing::warn!("{error}");
        }
    }
}
