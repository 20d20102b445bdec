//! Whom to probe, and what a run of probes says.

use jiff::Timestamp;
use pki::{Bundle, Chain, KeyPair, PeerError, Site};
use shared_api::ConditionType::Connected;
use shared_api::grid::{GridSite, PeerStatus, PeerTrustMode};
use shared_api::reasons::validation::Peer as Reason;
use shared_api::{Condition, DesiredCondition};

/// How many probes in a row must fail before that is said.
const FAILURE_THRESHOLD: u32 = 3;

/// What this site probes with.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub site: Site,
    pub pair: KeyPair,
    pub trust: Bundle,
    pub mode: PeerTrustMode,
}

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

    pub fn request(&self) -> probe::Request<'_> {
        probe::Request {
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
        move |chain, _server_name, now| match mode {
            PeerTrustMode::Spiffe => pki::check_peer(chain, &trust, &site, now),
            PeerTrustMode::Pin => pki::check_pinned_peer(chain, &fingerprints, &site, now),
        }
    }
}

/// The probes of one spec of one GridSite.
#[derive(Clone)]
pub struct ProbeState {
    spec: (Option<String>, Option<i64>),
    pub failures: u32,
    pub due: Timestamp,
    pub condition: DesiredCondition,
    pub peer: Option<PeerStatus>,
}

impl ProbeState {
    /// Goes on with `existing`, or starts afresh from what status says of this very spec.
    pub fn resume(existing: Option<&Self>, object: &GridSite) -> Self {
        let spec = (object.metadata.uid.clone(), object.metadata.generation);
        if let Some(existing) = existing.filter(|existing| existing.spec == spec) {
            return existing.clone();
        }
        let status = object.status.clone().unwrap_or_default();
        let existing_condition =
            Condition::find(&status.conditions, Connected).filter(|existing_condition| {
                existing_condition.observed_generation == spec.1
                    && (existing_condition.is_true() || existing_condition.is_false())
            });
        let probing = || {
            DesiredCondition::new_unknown(
                Connected,
                Reason::Probing,
                "The gateway has not answered yet.",
            )
        };
        let (condition, peer) = existing_condition.map_or_else(
            || (probing(), None),
            |existing_condition| {
                (
                    DesiredCondition::copied(Connected, existing_condition),
                    status.peer.clone(),
                )
            },
        );
        let failures = if existing_condition.is_some_and(Condition::is_false) {
            1
        } else {
            0
        };
        Self {
            spec,
            failures,
            due: Timestamp::UNIX_EPOCH,
            condition,
            peer,
        }
    }

    pub fn record(&mut self, target: &Target<'_>, outcome: Result<Chain, probe::Error>) {
        let (address, name) = (target.address, &target.site.name);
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
            Err(probe::Error::ServerCertificate(PeerError::Untrusted)) => Reason::PeerUntrusted,
            Err(probe::Error::ServerCertificate(PeerError::NameMismatch)) => {
                Reason::PeerNameMismatch
            }
            Err(probe::Error::ServerCertificate(PeerError::Expired)) => {
                Reason::PeerCertificateExpired
            }
            Err(probe::Error::IdentityRefused) => Reason::PeerRefusedIdentity,
            Err(probe::Error::Unreachable(_)) => Reason::PeerUnreachable,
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
            Reason::PeerRefusedIdentity => {
                format!(
                    "{address} refuses this site's certificate. Have it trust the grid CA, or pin this site."
                )
            }
            _ => format!(
                "{address} doesn't answer over TLS. Check the address, the network and the gateway."
            ),
        };
        if self.failures >= FAILURE_THRESHOLD {
            self.condition = DesiredCondition::new_false(Connected, reason, message);
        }
    }
}
