//! Calls the hub's signer, and backs off while it fails.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use pki::{Bundle, Chain, Csr, KeyPair, PrivateKey};
use protocol::wire::{WorkloadRequest, code};
use protocol::{CallError, ConnectError, Connection, Signer};
use shared_api::reasons::issuing::Issuing;

use crate::request::{HubError, HubSigner, Request};

const FIRST_PAUSE: SignedDuration = SignedDuration::from_millis(500);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(30);
/// As long as it takes to give up on a connection.
const RETRY_TIME: SignedDuration = SignedDuration::from_secs(10);

/// How this site calls its signer.
pub struct Client {
    pub url: String,
    pub grid_cas: Bundle,
    pub identity: KeyPair,
    pub backoff: Arc<Backoff>,
}

/// Holds back the calls of all objects while the hub fails, so that they don't take up every reconcile.
#[derive(Default)]
pub struct Backoff(Mutex<Pauses>);

#[derive(Default)]
struct Pauses {
    of_all: Option<(HubError, SignedDuration)>,
    /// The namespaces that have met the site's rate limit. While one waits, the others get what the hub allows.
    of_namespace: HashMap<String, HubError>,
}

impl HubSigner for Client {
    fn sign<'a>(
        &'a self,
        request: &'a Request,
        key: &'a PrivateKey,
        accepted: &'a Bundle,
    ) -> BoxFuture<'a, Result<Chain, HubError>> {
        async {
            self.backoff.begin(&request.namespace, Timestamp::now())?;
            let result = self.ask(request, key, accepted).await;
            self.backoff
                .finish(result, &request.namespace, &self.url, Timestamp::now())
        }
        .boxed()
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Csr(#[from] pki::Error),
}

impl Client {
    async fn ask(
        &self,
        request: &Request,
        key: &PrivateKey,
        accepted: &Bundle,
    ) -> Result<Chain, Failure> {
        let spec = &request.spec;
        let request = WorkloadRequest {
            csr: Csr::new(key, &request.entry)?.to_pem(),
            namespace: request.namespace.clone(),
            name: request.entry.clone(),
            service: request.service.clone(),
            dns_names: spec.dns_names.clone(),
            ip_addresses: spec.ip_addresses.clone(),
            uris: spec.uris.clone(),
            common_name: spec.common_name.clone(),
            organizations: spec.organizations.clone(),
            server: spec.usages.server,
            client: spec.usages.client,
            validity_seconds: spec.validity.as_secs().try_into().unwrap_or(u32::MAX),
        };
        let signer = Connection::open(&self.url, &self.grid_cas, Some(&self.identity)).await?;
        let answer = signer.certify(&request).await?;
        let invalid = |why: &str| CallError::Invalid(why.into());
        let pair = Chain::from_pem(answer.certificate)
            .and_then(|chain| KeyPair::new(chain, key.clone()))
            .map_err(|_| invalid("its certificate is not for our key"))?;
        let leaf = pair.leaf();
        if accepted.issuer_of(leaf).is_none() {
            return Err(
                invalid("its certificate is from a CA that this site doesn't expect").into(),
            );
        }
        if !spec.describes(leaf) || leaf.is_ca() {
            return Err(invalid("its certificate is not the one that was asked for").into());
        }
        if !leaf.is_current(Timestamp::now()) {
            return Err(
                invalid("its certificate is outside its dates, so check both clocks").into(),
            );
        }
        Ok(pair.chain().clone())
    }
}

impl Backoff {
    /// Fails with the last error until it is time to try again. Then it lets one caller through.
    fn begin(&self, namespace: &str, now: Timestamp) -> Result<(), HubError> {
        let mut pauses = self.pauses();
        pauses.of_namespace.retain(|_, error| now < error.retry_at);
        if let Some(error) = pauses.of_namespace.get(namespace) {
            return Err(error.clone());
        }
        match &mut pauses.of_all {
            Some((error, _)) if now < error.retry_at => return Err(error.clone()),
            Some((error, _)) => error.retry_at = now.checked_add(RETRY_TIME).unwrap_or(now),
            None => {}
        }
        Ok(())
    }

    fn finish<T>(
        &self,
        result: Result<T, Failure>,
        namespace: &str,
        url: &str,
        now: Timestamp,
    ) -> Result<T, HubError> {
        let mut pauses = self.pauses();
        let before = pauses.of_all.take();
        let failure = match result {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        let (reason, cause) = match &failure {
            Failure::Connect(ConnectError::Unreachable(_))
            | Failure::Call(CallError::NoAnswer(_)) => {
                (Issuing::HubUnreachable, "it doesn't answer".into())
            }
            Failure::Call(CallError::Refused { code, .. }) if code == code::NAME_NOT_ALLOWED => (
                Issuing::NameNotAllowed,
                "it doesn't allow one of the names".into(),
            ),
            Failure::Call(error @ CallError::Refused { .. }) if !error.is_transient() => {
                (Issuing::HubRefused, error.to_string())
            }
            _ => (Issuing::HubUnreachable, failure.to_string()),
        };
        let is_about_one_request = reason == Issuing::NameNotAllowed
            || matches!(
                failure,
                Failure::Call(CallError::Refused {
                    status: 400 | 413,
                    ..
                })
            );
        let pause = match (&failure, before) {
            _ if is_about_one_request => LONGEST_PAUSE,
            (Failure::Call(error), _) if let Some(asked) = error.retry_after() => asked,
            (_, Some((_, pause))) => pause * 2,
            (_, None) => FIRST_PAUSE,
        };
        let pause = pause.clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let error = HubError {
            reason,
            message: format!("The hub at {url} gives no certificate: {cause}."),
            retry_at: now.checked_add(pause).unwrap_or(now),
        };
        if matches!(&failure, Failure::Call(CallError::Refused { code, .. }) if code == code::RATE_LIMITED)
        {
            pauses.of_namespace.insert(namespace.into(), error.clone());
        } else if !is_about_one_request {
            pauses.of_all = Some((error.clone(), pause));
        }
        Err(error)
    }

    fn pauses(&self) -> MutexGuard<'_, Pauses> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(status: u16, code: &str) -> Result<(), Failure> {
        let code = code.into();
        Err(CallError::Refused {
            status,
            code,
            retry_after: None,
        }
        .into())
    }

    #[test]
    fn a_hub_that_fails_is_called_by_one_at_a_time_and_ever_less_often() {
        let backoff = Backoff::default();
        let mut now = Timestamp::UNIX_EPOCH;
        backoff
            .finish(refusal(403, code::NAME_NOT_ALLOWED), "n", "", now)
            .unwrap_err();
        let mut pauses = Vec::new();
        for round in 0..8 {
            backoff.begin("n", now).unwrap();
            assert_eq!(backoff.begin("n", now).is_ok(), round == 0);
            let error = backoff.finish(refusal(503, ""), "n", "", now).unwrap_err();
            assert!(backoff.begin("n", now).is_err());
            pauses.push(error.retry_at.duration_since(now).as_secs());
            now = error.retry_at;
        }
        assert_eq!(pauses, [0, 1, 2, 4, 8, 16, 30, 30]);
        backoff.finish(Ok(()), "n", "", now).unwrap();
        assert!(backoff.begin("n", now).is_ok() && backoff.begin("n", now).is_ok());
    }

    #[test]
    fn the_rate_limit_holds_back_only_the_namespace_that_met_it() {
        let backoff = Backoff::default();
        let now = Timestamp::UNIX_EPOCH;
        let limited = refusal(429, code::RATE_LIMITED);
        let error = backoff.finish(limited, "greedy", "", now).unwrap_err();
        assert!(backoff.begin("greedy", now).is_err() && backoff.begin("other", now).is_ok());
        assert!(backoff.begin("greedy", error.retry_at).is_ok());
    }
}
