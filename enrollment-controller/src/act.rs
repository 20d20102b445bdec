//! Carries out one step, and reports.

use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use prometheus_client::metrics::gauge::Gauge;
use protocol::{Connection, Signer};
use scaffold::{Context, Event, Key, Next, Pace, Reader, Report, StoreError, lock};
use shared_api::ConditionType::Enrolled;
use shared_api::config::OperatorConfig;
use shared_api::grid::{GridNetwork, NetworkTls};
use shared_api::names::key;
use shared_api::reasons::identity::{Enrollment as Reason, IdentityEvent};
use shared_api::{DesiredCondition, Reason as _, SecretData};

use crate::decide::{Plan, Step, decide, targets};
use crate::inputs::Inputs;
use crate::observe::{Snapshot, observe};
use crate::pending::{self, Pending, Refused};
use crate::watch::Watches;
use crate::{Flags, declare, outcome};

pub async fn run(ctx: &Context, flags: &Flags, watches: &Watches) -> anyhow::Result<()> {
    let help = "Top-level keys of the operator config that this release doesn't know";
    let ignored_sections = ctx.metric(
        "grid_operator_config_ignored_sections",
        help,
        Gauge::default(),
    );
    let controller = Controller {
        ctx,
        flags,
        watches,
        ignored_sections,
        told: Mutex::default(),
        pace: Mutex::default(),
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
    flags: &'a Flags,
    watches: &'a Watches,
    ignored_sections: Gauge,
    /// The Events that the ConfigMap has had for its present state.
    told: Mutex<Vec<Event>>,
    pace: Mutex<Pace<DesiredCondition>>,
}

/// Trouble that is retried.
struct Setback {
    reason: Reason,
    message: String,
    retry_after: Option<SignedDuration>,
    /// Someone else wrote first, so there is nothing to report before the next look.
    is_conflict: bool,
}

impl From<(Reason, String)> for Setback {
    fn from((reason, message): (Reason, String)) -> Self {
        Self {
            reason,
            message,
            retry_after: None,
            is_conflict: false,
        }
    }
}

impl From<StoreError> for Setback {
    fn from(error: StoreError) -> Self {
        tracing::warn!("{error}");
        let reason = if error.is_refused() {
            Reason::IdentityNotStored
        } else {
            Reason::StoreUnavailable
        };
        Self {
            is_conflict: error.is_conflict(),
            ..(reason, error.summary()).into()
        }
    }
}

impl Controller<'_> {
    async fn reconcile(&self) -> anyhow::Result<Next> {
        let (
            ctx,
            Watches {
                site,
                secrets,
                grid_sites,
            },
        ) = (self.ctx, self.watches);
        let secrets = secrets.reader(&site.subject);
        let Some((network, config)) = self.network(&secrets).await? else {
            return Ok(Next::Rest);
        };
        let snapshot = match observe(&secrets, ctx.namespace(), network.clone(), config).await {
            Ok(snapshot) => snapshot,
            Err(error) => return self.unobserved(&network, error).await,
        };
        let Plan {
            accepted,
            resolved,
            enrolled,
            standing,
            step,
            next,
        } = decide(&snapshot, Timestamp::now())?;
        let report = async |mut enrolled: DesiredCondition| {
            if let Some(standing) = standing.clone().filter(|standing| *standing != enrolled) {
                let message = format!(
                    "{} Enrolling again ({}): {}",
                    standing.message, enrolled.reason, enrolled.message
                );
                enrolled = DesiredCondition {
                    message,
                    ..standing
                };
            }
            ctx.report(
                &site.networks,
                &network,
                Report::new([accepted.clone(), resolved.clone(), enrolled]),
            )
            .await
        };

        let edition = match &step {
            Step::Send(inputs, _) => Some(inputs.edition.clone()),
            Step::SelfSign(..) => Some("placeholder".into()),
            Step::None | Step::Save(..) => None,
        };
        let failure = edition.as_ref().and_then(|edition| {
            lock(&self.pace)
                .failure(edition)
                .map(|(said, until)| (said.clone(), until))
        });
        if failure.is_some() || matches!(step, Step::None | Step::Send(..)) {
            report(failure.as_ref().map_or(enrolled, |(said, _)| said.clone())).await?;
        }
        if let Some((_, until)) = failure.filter(|(_, until)| Timestamp::now() < *until) {
            return Ok(Next::At(until));
        }

        // A step that succeeds writes a Secret, and that brings the next pass.
        let taken = match step {
            Step::None => {
                let own = declare::own_site(&network, snapshot.identity.as_deref());
                if let Some(own) =
                    own.filter(|own| grid_sites.get(&Key::of(&own.metadata)).is_none())
                {
                    grid_sites.absorb(ctx.store().cluster().save(&own).await?);
                }
                return Ok(next);
            }
            Step::Save(all, event) => self.save(&secrets, &snapshot, &all, event).await,
            Step::SelfSign(all, event) => self.save(&secrets, &snapshot, &all, Some(event)).await,
            Step::Send(inputs, request) => self.send(&secrets, &snapshot, &inputs, *request).await,
        };
        match taken {
            Ok(()) => *lock(&self.pace) = Pace::default(),
            Err(setback) if setback.is_conflict => return Ok(next.retry()),
            Err(Setback {
                reason,
                message,
                retry_after,
                ..
            }) => {
                let verdict = DesiredCondition::new_false(Enrolled, reason, message);
                let Some(edition) = edition else {
                    return Ok(report(verdict).await.map(|_| next.retry())?);
                };
                lock(&self.pace).fail(&edition, verdict, retry_after, None);
                site.subject.wake();
            }
        }
        Ok(next)
    }

    /// The one GridNetwork, made or corrected if it is ours, and the config as its trust domain allows it.
    async fn network(
        &self,
        secrets: &Reader<'_, Secret>,
    ) -> anyhow::Result<Option<(Arc<GridNetwork>, Result<OperatorConfig, String>)>> {
        let (networks, config_map) = (
            self.watches.site.networks.all(),
            self.watches.site.config.get(),
        );
        let read = |domain: &str| {
            self.flags
                .config
                .read(config_map.as_deref(), domain)
                .map_err(|no| self.flags.config.explain(&no))
        };
        let unconfined =
            OperatorConfig::read(config_map.as_deref()).map_err(|refusal| refusal.to_string());
        let ignored = unconfined
            .as_ref()
            .map(|config| config.ignored_sections.as_slice())
            .unwrap_or_default();
        self.ignored_sections
            .set(ignored.len().try_into().unwrap_or(i64::MAX));
        let mut events = Vec::new();
        if !ignored.is_empty() {
            let message = format!(
                "Skipped what this release doesn't know: {}.",
                shared_api::names::listed(ignored)
            );
            events
                .push(Event::warning(IdentityEvent::OperatorConfigSectionIgnored, message).once());
        }

        let wanted = match networks.as_slice() {
            [network] => declare::corrected(self.flags, &unconfined, network),
            [] => {
                let identity = secrets
                    .get(
                        self.ctx.namespace(),
                        &NetworkTls::default().site_secret_ref.name,
                    )
                    .await?;
                let made = declare::network(self.flags, &unconfined, identity.as_deref());
                if made.is_none()
                    && !unconfined
                        .as_ref()
                        .is_ok_and(|config| config.site.is_none())
                {
                    let message = "Enrollment has no GridNetwork to report on. Create one, or set gridNetwork.create.";
                    events.push(Event::warning(IdentityEvent::AwaitingGridNetwork, message).once());
                }
                made
            }
            _ => {
                let message =
                    "Enrollment waits while there are several GridNetworks. Delete all but one.";
                events.push(Event::warning(IdentityEvent::MoreThanOneGridNetwork, message).once());
                None
            }
        };
        if let Some(config_map) = &config_map {
            let told = std::mem::replace(&mut *lock(&self.told), events.clone());
            for event in events.into_iter().filter(|event| !told.contains(event)) {
                self.ctx.emit(&**config_map, event).await;
            }
        }
        if let Some(network) = wanted {
            self.watches
                .site
                .networks
                .absorb(self.ctx.store().cluster().save(&network).await?);
            return Ok(None);
        }
        let [network] = networks.as_slice() else {
            return Ok(None);
        };
        Ok(Some((network.clone(), read(&network.spec.trust_domain))))
    }

    /// A read that fails says nothing against an identity that is known to exist.
    async fn unobserved(&self, network: &GridNetwork, error: StoreError) -> anyhow::Result<Next> {
        use shared_api::ConditionType::{Accepted, ResolvedRefs};
        if !network
            .condition(Enrolled)
            .is_some_and(|held| held.is_true())
        {
            let kept = [Accepted, ResolvedRefs].map(|type_| {
                network
                    .condition(type_)
                    .map(|held| DesiredCondition::copied(type_, held))
            });
            let failed =
                DesiredCondition::new_false(Enrolled, Reason::StoreUnavailable, error.summary());
            self.ctx
                .report(
                    &self.watches.site.networks,
                    network,
                    Report::new(kept.into_iter().flatten().chain([failed])),
                )
                .await?;
        }
        Err(error.into())
    }

    async fn save(
        &self,
        secrets: &Reader<'_, Secret>,
        snapshot: &Snapshot,
        all: &[Secret],
        event: Option<Event>,
    ) -> Result<(), Setback> {
        for secret in all {
            secrets.save(secret).await?;
        }
        if let Some(event) = event {
            self.ctx.emit(&*snapshot.network, event).await;
        }
        Ok(())
    }

    async fn send(
        &self,
        secrets: &Reader<'_, Secret>,
        snapshot: &Snapshot,
        inputs: &Inputs,
        mut request: Pending,
    ) -> Result<(), Setback> {
        let url = &inputs.url;
        let signer = Connection::open(url.as_str(), &inputs.trust, None)
            .await
            .map_err(|error| {
                tracing::warn!("the signer at {url}: {error}");
                outcome::unconnected(&error, url)
            })?;
        // No token is spent on an identity that can't be stored.
        for mut target in targets(snapshot) {
            let keys: &[_] = if target.metadata.name.as_ref()
                == Some(&snapshot.network.spec.tls.ca_secret_ref.name)
            {
                &[key::CA_CRT]
            } else {
                &[key::TLS_CRT, key::TLS_KEY]
            };
            keys.iter().for_each(|key| target.put(key, "dry run"));
            self.ctx
                .store()
                .dry_run()
                .namespaced(&snapshot.namespace)
                .save(&target)
                .await?;
        }
        let lost_before = std::mem::replace(&mut request.progress.unanswered, true);
        let marked = secrets
            .save(&request.stored_in(pending::emptied(snapshot)))
            .await?;

        let (server, now) = (signer.server(), Timestamp::now);
        let answer = signer.enroll(&inputs.token, &request.csr).await;
        let checked = answer.and_then(|answer| {
            Ok((
                answer.check(&request.key, &inputs.site, &inputs.pinned, now())?,
                answer,
            ))
        });
        let mut setback = None;
        match checked {
            Ok((granted, answer)) => {
                let ca_set = granted.bundle.unwrap_or_else(|| granted.issuer.into());
                let is_verified = server.is_some_and(|chain| {
                    pki::check_server(&chain, &ca_set, url.host(), now()).is_ok()
                });
                request.progress.verified_url = is_verified.then(|| url.to_string());
                request.progress.answer = Some(answer);
                request.progress.unanswered = false;
            }
            Err(error) => {
                tracing::warn!("the signer at {url}: {error}");
                let outcome::Outcome {
                    reason,
                    message,
                    maybe_spent,
                } = outcome::failed(&error, url, lost_before);
                request.progress.unanswered = lost_before || maybe_spent;
                if error.is_transient() {
                    setback = Some(Setback {
                        retry_after: error.retry_after(),
                        ..(reason, message).into()
                    });
                } else {
                    request.progress.refused = Some(Refused {
                        edition: inputs.edition.clone(),
                        reason: reason.as_str().into(),
                        message,
                    });
                }
            }
        }
        let updated = request.stored_in((*marked).clone());
        if updated != *marked {
            secrets.save_insistently(updated).await?;
        }
        setback.map_or(Ok(()), Err)
    }
}
