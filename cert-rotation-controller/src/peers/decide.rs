//! Which gateways to probe, and the `Connected` condition that follows from the results. There is no I/O.

use jiff::Timestamp;
use pki::{Bundle, Chain, Crls, KeyPair, PeerError, Site};
use shared_api::ConditionType::Connected;
use shared_api::grid::{GridSite, PeerStatus, PeerTrustMode};
use shared_api::reasons::validation::Peer as Reason;
use shared_api::{Condition, DesiredCondition};

/// How many probes in a row must fail before `Connected` turns false.
const FAILURE_THRESHOLD: u32 = 3;

/// What this site probes with.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub site: Site,
    pub pair: KeyPair,
    pub trust: Bundle,
    pub crls: Crls,
    pub mode: PeerTrustMode,
}

/// A gateway to probe.
pub struct Target<'a> {
    pub site: Site,
    pub address: &'a str,
    pub server_name: String,
    pub fingerprints: Vec<String>,
    pub credentials: &'a Credentials,
}

impl<'a> Target<'a> {
    /// An error is `Connected`, for a site that is not probed.
    pub fn of(
        object: &'a GridSite,
        credentials: Option<&'a Credentials>,
    ) -> Result<Self, DesiredCondition> {
        let unprobed =
            |reason, message: &str| DesiredCondition::new_unknown(Connected, reason, message);
        let endpoint = object.spec.gateway_endpoint.as_ref().ok_or_else(|| {
            unprobed(
                Reason::EgressOnly,
                "The site has no gateway, and is not probed.",
            )
        })?;
        let credentials = credentials.ok_or_else(|| {
            unprobed(
                Reason::IdentityUnavailable,
                "This cluster has no valid identity to probe with. Describe its GridNetwork.",
            )
        })?;
        let site = Site::new(
            object.metadata.name.clone().unwrap_or_default(),
            &credentials.site.trust_domain,
        );
        if site == credentials.site {
            return Err(unprobed(
                Reason::LocalSite,
                "This is the cluster's own site, which is no peer.",
            ));
        }
        Ok(Self {
            address: &endpoint.address,
            server_name: endpoint
                .server_name
                .clone()
                .unwrap_or_else(|| site.dns_name()),
            fingerprints: object.spec.trust.clone().unwrap_or_default().fingerprints,
            site,
            credentials,
        })
    }

    pub fn request(&self) -> probe::gateway::Request<'_> {
        probe::gateway::Request {
            address: self.address,
            server_name: &self.server_name,
            identity: &self.credentials.pair,
        }
    }

    /// Checks the gateway's certificate, as the network's `peerTrust.mode` asks.
    pub fn verifier(&self) -> impl Fn(&Chain, &str, Timestamp) -> Result<(), PeerError> + use<> {
        let site = self.site.clone();
        let fingerprints = self.fingerprints.clone();
        let trust = self.credentials.trust.clone();
        let mode = self.credentials.mode;
        let crls = self.credentials.crls.clone();
        move |chain, _server_name, now| match mode {
            _ if crls.revoke(chain.leaf()) => Err(PeerError::Revoked),
            PeerTrustMode::Spiffe => pki::check_peer(chain, &trust, &site, now),
            PeerTrustMode::Pin => pki::check_pinned_peer(chain, &fingerprints, &site, now),
        }
    }
}

/// The probes of one spec of one GridSite.
#[derive(Clone)]
pub struct ProbeState {
    uid: Option<String>,
    generation: Option<i64>,
    /// How many probes in a row have failed.
    pub failures: u32,
    /// When to probe next.
    pub due: Timestamp,
    pub condition: DesiredCondition,
    pub peer: Option<PeerStatus>,
}

impl ProbeState {
    /// Goes on with `existing` if that is for the same spec. Otherwise starts from the object's status.
    pub fn resume(existing: Option<&Self>, object: &GridSite) -> Self {
        let uid = object.metadata.uid.clone();
        let generation = object.metadata.generation;
        if let Some(existing) = existing
            && existing.uid == uid
            && existing.generation == generation
        {
            return existing.clone();
        }
        let mut state = Self {
            uid,
            generation,
            failures: 0,
            due: Timestamp::UNIX_EPOCH,
            condition: DesiredCondition::new_unknown(
                Connected,
                Reason::Probing,
                "The gateway has not answered yet.",
            ),
            peer: None,
        };
        if let Some(status) = &object.status
            && let Some(condition) = Condition::find(&status.conditions, Connected)
            && condition.observed_generation == generation
            && (condition.is_true() || condition.is_false())
        {
            state.failures = u32::from(condition.is_false());
            state.condition = DesiredCondition::copied(Connected, condition);
            state.peer.clone_from(&status.peer);
        }
        state
    }

    /// Takes in the result of one probe.
    pub fn record(&mut self, target: &Target<'_>, outcome: Result<Chain, probe::gateway::Error>) {
        let address = target.address;
        let name = &target.site.name;
        let reason = match outcome {
            Ok(chain) => {
                let leaf = chain.leaf();
                self.failures = 0;
                self.peer = Some(PeerStatus {
                    not_after: leaf.not_after(),
                    sha256: leaf.fingerprint().into(),
                });
                self.condition = DesiredCondition::new_true(
                    Connected,
                    format!("{address} is site {name}, and accepts this site."),
                );
                return;
            }
            Err(probe::gateway::Error::ServerCertificate(PeerError::Untrusted)) => {
                Reason::PeerUntrusted
            }
            Err(probe::gateway::Error::ServerCertificate(PeerError::NameMismatch)) => {
                Reason::PeerNameMismatch
            }
            Err(probe::gateway::Error::ServerCertificate(PeerError::Expired)) => {
                Reason::PeerCertificateExpired
            }
            Err(probe::gateway::Error::ServerCertificate(PeerError::Revoked)) => {
                Reason::PeerRevoked
            }
            Err(probe::gateway::Error::IdentityRefused) => Reason::PeerRefusedIdentity,
            Err(probe::gateway::Error::Unreachable(_)) => Reason::PeerUnreachable,
        };
        self.failures = self.failures.saturating_add(1);
        let message = match reason {
            Reason::PeerUntrusted => format!(
                "The certificate at {address} is not the grid's, or not pinned. Have it mount the identity, or correct trust.fingerprints."
            ),
            Reason::PeerNameMismatch => {
                format!(
                    "The certificate at {address} is not that of site {name}. Correct the address or the name."
                )
            }
            Reason::PeerCertificateExpired => format!(
                "The certificate at {address} is outside its dates. Check renewal on site {name}, and that its gateway reloads."
            ),
            Reason::PeerRevoked => format!(
                "The hub has revoked the certificate at {address}. Delete this GridSite, or have site {name} enroll again."
            ),
            Reason::PeerRefusedIdentity => {
                format!(
                    "{address} refuses this site's certificate. Have it trust the grid CA, or pin this site."
                )
            }
            _ => format!(
                "{address} doesn't answer over TLS. Check the address, the network and the gateway."
            ),
        };
        if self.failures >= FAILURE_THRESHOLD || reason == Reason::PeerRevoked {
            self.condition = DesiredCondition::new_false(Connected, reason, message);
        }
    }
}

#[cfg(test)]
mod tests;
