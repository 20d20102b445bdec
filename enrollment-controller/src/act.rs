//! Carries out one step of an enrollment.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::PostParams;
use operator::{ApiError, ApiExt, Backoff, Manager, Reader};
use protocol::{Connection, Signer};
use shared_api::ConditionType::Enrolled;
use shared_api::names::key;
use shared_api::reasons::identity::Enrollment as Reason;
use shared_api::{DesiredCondition, Event, Reason as _, SecretData};

use crate::inputs::Inputs;
use crate::outcome::{self, Outcome};
use crate::pending::{self, Pending, Refused};
use crate::snapshot::Snapshot;
use crate::targets::targets;

/// How often the answer to a token is saved before we give up. With the backoff, about a minute.
const SAVE_TRIES: usize = 8;

/// Why a step was not taken.
pub enum Failure {
    /// Someone else wrote first, so there is nothing to report before the next read.
    Conflict(ApiError),
    Retry {
        enrolled: DesiredCondition,
        retry_after: Option<SignedDuration>,
    },
}

impl Failure {
    fn retry(reason: Reason, message: String, retry_after: Option<SignedDuration>) -> Self {
        Self::Retry {
            enrolled: DesiredCondition::new_false(Enrolled, reason, message),
            retry_after,
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        if error.is_conflict() {
            return Self::Conflict(error);
        }
        tracing::warn!("{error}");
        let reason = if error.is_refused() {
            Reason::IdentityNotStored
        } else {
            Reason::StoreUnavailable
        };
        Self::retry(reason, error.summary(), None)
    }
}

pub struct Actor<'a> {
    pub manager: &'a Manager,
    pub secrets: &'a Reader<'a, Secret>,
    pub snapshot: &'a Snapshot,
}

impl Actor<'_> {
    pub async fn save(&self, secrets: &[Secret], event: Option<Event>) -> Result<(), Failure> {
        for secret in secrets {
            self.secrets.save(secret).await?;
        }
        if let Some(event) = event {
            self.manager
                .recorder()
                .publish(event, self.snapshot.network.object_ref(&()))
                .await;
        }
        Ok(())
    }

    /// Sends the token, and saves what came of it in the pending Secret.
    pub async fn send(&self, inputs: &Inputs, mut request: Pending) -> Result<(), Failure> {
        let url = &inputs.url;
        let signer = Connection::open(url.as_str(), &inputs.trust, None)
            .await
            .map_err(|error| {
                tracing::warn!("the signer at {url}: {error}");
                let (reason, message) = outcome::unconnected(&error, url);
                Failure::retry(reason, message, None)
            })?;
        self.check_targets().await?;
        let lost_before = std::mem::replace(&mut request.progress.unanswered, true);
        let marked = self
            .secrets
            .save(&request.stored_in(pending::emptied(self.snapshot)))
            .await?;

        let server = signer.server();
        let answer = signer.enroll(&inputs.token, &request.csr).await;
        let now = Timestamp::now();
        let checked = answer.and_then(|answer| {
            Ok((
                answer.check(&request.key, &inputs.site, &inputs.pinned, now)?,
                answer,
            ))
        });
        let mut result = Ok(());
        match checked {
            Ok((granted, answer)) => {
                let trust = granted.bundle.unwrap_or_else(|| granted.issuer.into());
                let is_verified = server.is_some_and(|chain| {
                    pki::check_server(&chain, &trust, url.host(), now).is_ok()
                });
                request.progress.verified_url = is_verified.then(|| url.to_string());
                request.progress.answer = Some(answer);
                request.progress.unanswered = false;
            }
            Err(error) => {
                tracing::warn!("the signer at {url}: {error}");
                let Outcome {
                    reason,
                    message,
                    maybe_spent,
                } = outcome::failed(&error, url, lost_before);
                request.progress.unanswered = lost_before || maybe_spent;
                if error.is_transient() {
                    result = Err(Failure::retry(reason, message, error.retry_after()));
                } else {
                    let input_hash = inputs.input_hash.clone();
                    request.progress.refused = Some(Refused {
                        input_hash,
                        reason: reason.as_str().into(),
                        message,
                    });
                }
            }
        }
        let updated = request.stored_in((*marked).clone());
        if updated != *marked {
            self.save_with_retries(&updated).await?;
        }
        result
    }

    /// A dry run, so that no token is spent on an identity that can't be stored.
    async fn check_targets(&self) -> Result<(), ApiError> {
        let [mut grid_ca, mut identity] = targets(self.snapshot);
        grid_ca.put(key::CA_CRT, "dry run");
        identity.put(key::TLS_CRT, "dry run");
        identity.put(key::TLS_KEY, "dry run");
        let params = PostParams {
            dry_run: true,
            ..self.manager.post_params()
        };
        let secrets = self.secrets.api(&self.snapshot.namespace);
        secrets.save(&params, &grid_ca).await?;
        secrets.save(&params, &identity).await.map(drop)
    }

    /// The answer to a token can't be had again, so its write outlasts a short outage.
    async fn save_with_retries(&self, secret: &Secret) -> Result<(), ApiError> {
        let mut backoff = Backoff::default();
        for _ in 1..SAVE_TRIES {
            match self.secrets.save(secret).await {
                Err(error) if !error.is_conflict() && !error.is_refused() => {
                    tracing::warn!("{error}")
                }
                result => return result.map(drop),
            }
            let now = Timestamp::now();
            tokio::time::sleep(backoff.next(now, None).duration_since(now).unsigned_abs()).await;
        }
        self.secrets.save(secret).await.map(drop)
    }
}
