//! The certificates of a TelemetryTLS.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use pki::rotation::Stage;
use pki::schedule::CERT_MANAGER_GRACE;
use pki::{AuthKey, Authorities, Bundle, Chain, KeyPair, ValidationError};
use rollout::{Content, ContentState, Name, Source};
use shared_api::ConditionType::CertificatesValid;
use shared_api::names::{self, annotation, key};
use shared_api::reasons::validation::Validity;
use shared_api::telemetry::{IssuerChoice, Leaf};
use shared_api::{DesiredCondition, MetadataExt, SecretData};
use tls_secrets::{Owner, TlsSecret, expected, schedule};

use super::source::{bundle_state, leaf_state, source};
use super::{Decision, Due, ObservedChain, RotationRequest, damaged_bundle, invalid_condition};
use crate::observe::{Observed, Telemetry};

/// Our own issuer answers a request in well under a second.
const BUILT_IN_GRACE: SignedDuration = SignedDuration::from_secs(30);

pub fn decide(snapshot: &Telemetry, now: Timestamp) -> Decision {
    let object = &snapshot.object;
    let owner = Owner::of(&**object);
    let grace = match object.issuer() {
        IssuerChoice::BuiltIn(_) => BUILT_IN_GRACE,
        IssuerChoice::CertManager(_) => CERT_MANAGER_GRACE,
        IssuerChoice::Provided(_) => SignedDuration::ZERO,
    };
    let fix = match object.issuer() {
        IssuerChoice::BuiltIn(_) => "Check telemetry-tls-controller, and see Issued.",
        IssuerChoice::CertManager(_) => "Describe its cert-manager Certificate, and see Issued.",
        IssuerChoice::Provided(_) => "Write a good certificate and key there.",
    };
    let ca_set = snapshot
        .ca
        .as_ref()
        .filter(|secret| owner.owns(&***secret))
        .and_then(|secret| secret.authorities().ok());
    let published = ca_set.as_ref().map(Authorities::bundle).unwrap_or_default();
    let is_reissuing = ca_set
        .as_ref()
        .is_some_and(|ca_set| ca_set.state.stage == Stage::Reissuing);
    let validator = Validator {
        snapshot,
        owner,
        published,
        is_reissuing,
        fix,
        now,
    };

    let mut decision = Decision {
        bundle_sha256: (!validator.published.is_empty()).then(|| validator.published.sha256()),
        ..Decision::default()
    };
    let mut first_failure = None;
    let mut dues = Vec::new();
    for (leaf, observed) in &snapshot.leaves {
        let outcome = validator.leaf(leaf, observed, &mut decision);
        first_failure = first_failure.or(outcome.failure);
        dues.extend(outcome.due);
    }
    let unknown = keep_unreadable(snapshot, &mut decision);
    let condition = first_failure
        .or(unknown)
        .unwrap_or_else(|| valid_condition(&decision));
    decision.conditions.push(condition);

    if let Some(due) = dues.iter().min_by_key(|due| due.at)
        && now >= due.at
        && validator.is_built_in()
        && !validator.has_open_request()
    {
        decision.requests.push(RotationRequest {
            annotation: annotation::CERT_ROTATION_REQUIRED_AT,
            due: due.at,
            what: due.what.clone(),
        });
    }
    if let Some(ca_set) = &ca_set
        && ca_set.state.stage == Stage::Stable
        && let Some(ca) = ca_set.signing.signer.as_ref().map(|ca| ca.certificate())
        && let Some(due) = schedule::ca_due(object, ca)
    {
        decision.requeue_times.push(due);
        dues.push(Due {
            what: "The CA".into(),
            at: due,
            end: ca.not_after(),
        });
        let request = object.annotation(annotation::CA_ROTATION_REQUIRED_AT);
        if now >= due && !ca_set.state.is_pending(request) {
            decision.requests.push(RotationRequest {
                annotation: annotation::CA_ROTATION_REQUIRED_AT,
                due,
                what: "The CA".into(),
            });
        }
    }
    decision
        .requests
        .retain(|request| object.annotation(request.annotation) != Some(&request.due.to_string()));

    decision.add_schedule_condition(&dues, grace, fix, now);
    decision.sources.extend(validator.bundles());
    decision.sources.extend(validator.auth_key());
    decision
}

/// Keeps what status last said of the certificates in namespaces that can't be read, so that their
/// expiry is still alerted on. Returns `CertificatesValid` if the spec has any there.
fn keep_unreadable(snapshot: &Telemetry, decision: &mut Decision) -> Option<DesiredCondition> {
    let is_unreadable =
        |namespace: &Option<String>| namespace.iter().any(|it| snapshot.unreadable.contains(it));
    let listed = snapshot
        .object
        .status
        .iter()
        .flat_map(|status| &status.certificates);
    decision
        .certificates
        .extend(listed.filter(|it| is_unreadable(&it.namespace)).cloned());
    let entry = snapshot
        .object
        .spec
        .certificates
        .iter()
        .find(|it| is_unreadable(&it.namespace))?;
    let message = format!(
        "Certificate {} is in namespace {}, which can't be read. Restore the controller's roles there.",
        entry.name,
        entry.namespace.as_deref()?
    );
    Some(DesiredCondition::new_unknown(
        CertificatesValid,
        Validity::NamespaceUnreadable,
        message,
    ))
}

fn valid_condition(decision: &Decision) -> DesiredCondition {
    let message = match decision.earliest_expiry() {
        Some(end) => format!("Every certificate is valid. The first to expire does so at {end}."),
        None => "There is no certificate to validate.".into(),
    };
    DesiredCondition::new_true(CertificatesValid, message)
}

/// The result of validating one entry of `spec.certificates`.
struct LeafOutcome {
    /// `CertificatesValid`, if this entry makes it false.
    failure: Option<DesiredCondition>,
    due: Option<Due>,
}

struct Validator<'a> {
    snapshot: &'a Telemetry,
    owner: Owner,
    /// The CAs that the issuer keeps. Empty if they are not known.
    published: Bundle,
    is_reissuing: bool,
    fix: &'a str,
    now: Timestamp,
}

impl Validator<'_> {
    fn is_provided(&self) -> bool {
        matches!(self.snapshot.object.issuer(), IssuerChoice::Provided(_))
    }

    fn is_built_in(&self) -> bool {
        matches!(self.snapshot.object.issuer(), IssuerChoice::BuiltIn(_))
    }

    /// The Secret, unless it is someone else's.
    fn own<'a>(&self, observed: &'a Observed<Secret>) -> Option<&'a Secret> {
        observed
            .object
            .as_deref()
            .filter(|secret| self.is_provided() || self.owner.owns(*secret))
    }

    /// Validates one entry, and adds its certificate and its Secret to `decision`.
    fn leaf(
        &self,
        leaf: &Leaf,
        observed: &Observed<Secret>,
        decision: &mut Decision,
    ) -> LeafOutcome {
        let given = observed
            .object
            .as_deref()
            .map(Secret::bundle)
            .unwrap_or_default();
        let trust = self.trust(&given);
        let Some(secret) = self.own(observed) else {
            // What pods read from someone else's Secret is on record, so that ours is known to replace it.
            let leaf = leaf_state(observed.object.as_deref(), None, &trust, self.now);
            decision
                .sources
                .push(source(observed, leaf, bundle_state(&given, false)));
            let fix = if self.is_provided() {
                "Create it."
            } else {
                "See Issued."
            };
            let message = format!("{} is missing, or not this object's. {fix}", observed.name);
            let failure =
                DesiredCondition::new_false(CertificatesValid, Validity::SecretMissing, message);
            return LeafOutcome {
                failure: Some(failure),
                due: None,
            };
        };

        let damage = damaged_bundle(secret.bytes(key::CA_CRT)).filter(|_| self.is_provided());
        let validated = secret.validate(&expected(leaf, &trust), self.now);
        let failure = self.failure(&observed.name, damage.as_ref(), &validated, &trust);

        let valid = validated.as_ref().ok().map(KeyPair::chain);
        let leaf = leaf_state(Some(secret), valid, &trust, self.now);
        let bundle = if !self.is_provided() {
            self.issued_bundle(&given)
        } else if given.is_empty() && damage.is_none() {
            ContentState::Unused
        } else {
            bundle_state(&given, true)
        };
        decision.sources.push(Source {
            is_reissuing: self.is_reissuing,
            ..source(observed, leaf, bundle)
        });

        let mut due = None;
        if let Ok(chain) = Chain::from_pem(secret.bytes(key::TLS_CRT)) {
            let object = &self.snapshot.object;
            let ca_end = trust.issuer_of(chain.leaf()).map(|ca| ca.not_after());
            let leaf_due = schedule::leaf_due(object, chain.leaf(), ca_end);
            let observed = ObservedChain {
                name: &observed.name,
                default_namespace: object.namespace_name(),
                chain: &chain,
                trust: &trust,
            };
            due = Some(decision.add_certificate(observed, leaf_due, self.now));
        }
        LeafOutcome { failure, due }
    }

    /// `CertificatesValid`, if the Secret makes it false. `damage` is the error in its `ca.crt`.
    fn failure(
        &self,
        name: &Name,
        damage: Option<&ValidationError>,
        validated: &Result<KeyPair, ValidationError>,
        trust: &Bundle,
    ) -> Option<DesiredCondition> {
        let invalid = |error: &ValidationError, fix| {
            Some(invalid_condition(CertificatesValid, name, error, fix))
        };
        if let Some(error) = damage {
            return invalid(error, "Write the whole CA there, as PEM.");
        }
        let pair = match validated {
            Ok(pair) => pair,
            Err(error) => return invalid(error, self.fix),
        };
        // Go accepts such a chain, so it is still rolled out.
        if !self.is_built_in()
            && let Err(error) = pki::check_root(pair.chain(), trust, self.now)
        {
            return invalid(&error, "Add that root to ca.crt, or to the caSecretRef.");
        }
        None
    }

    /// The CAs that a leaf must chain to, where `given` are those beside it. With none, any chain will do.
    fn trust(&self, given: &Bundle) -> Bundle {
        if !self.is_provided() {
            return if self.published.is_empty() {
                given.clone()
            } else {
                self.published.clone()
            };
        }
        if let Some(reference) = self.snapshot.object.issuer().ca_secret_ref()
            && let Some(secret) = &self.snapshot.outside_ca
        {
            return Bundle::from_pem(secret.bytes(&reference.key))
                .unwrap_or_default()
                .union(&self.published);
        }
        // The CAs of Secrets that have all been replaced say nothing of their successors.
        let mut secrets = self
            .snapshot
            .leaves
            .iter()
            .filter_map(|(_, observed)| observed.object.as_ref());
        let names_no_ca = self.snapshot.object.issuer().ca_secret_ref().is_none()
            && secrets.all(|secret| secret.bytes(key::CA_CRT).trim_ascii().is_empty());
        if names_no_ca {
            Bundle::default()
        } else {
            given.union(&self.published)
        }
    }

    /// A bundle that is not what the issuer keeps is damaged, or about to be rewritten.
    fn issued_bundle(&self, given: &Bundle) -> ContentState {
        let has_no_ca = self.published.is_empty() && given.is_empty();
        if has_no_ca && self.snapshot.ca.is_some() && !self.is_built_in() {
            return ContentState::Unused;
        }
        bundle_state(given, *given == self.published)
    }

    fn has_open_request(&self) -> bool {
        let request = self
            .snapshot
            .object
            .annotation(annotation::CERT_ROTATION_REQUIRED_AT);
        let mut secrets = self
            .snapshot
            .leaves
            .iter()
            .filter_map(|(_, observed)| self.own(observed));
        secrets.any(|secret| {
            names::is_requested(request, secret.annotation(annotation::CERT_ROTATION_SERVED))
        })
    }

    fn bundles(&self) -> impl Iterator<Item = Source> {
        // A thousand namespaces may hold the same text.
        let mut parsed = HashMap::new();
        self.snapshot.bundles.iter().map(move |observed| {
            let data = observed.object.as_ref().and_then(|it| it.data.as_ref());
            let pem = data
                .and_then(|data| data.get(key::CA_CRT))
                .map_or("", String::as_str);
            let given = parsed
                .entry(pem)
                .or_insert_with(|| Bundle::from_pem(pem).unwrap_or_default())
                .clone();
            let is_ours = observed
                .object
                .as_ref()
                .is_some_and(|existing| self.owner.owns(&**existing));
            let bundle = if is_ours {
                self.issued_bundle(&given)
            } else {
                bundle_state(&given, false)
            };
            source(observed, ContentState::Unused, bundle)
        })
    }

    fn auth_key(&self) -> Option<Source> {
        let observed = self.snapshot.auth.as_ref()?;
        let secret = observed.object.as_ref();
        let key = secret.and_then(|secret| {
            let key = AuthKey::from_pem(secret.bytes(key::PRIVATE_KEY)).ok()?;
            key.matches_public_pem(secret.bytes(key::PUBLIC_KEY))
                .then_some(key)
        });
        let is_valid = key.is_some() && secret.is_some_and(|secret| self.owner.owns(&**secret));
        let sha256 = key
            .map(|key| pki::sha256_hex(key.public_pem()))
            .unwrap_or_default();
        let content = Content {
            sha256,
            ..Content::default()
        };
        let state = if is_valid {
            ContentState::Valid(content)
        } else {
            ContentState::Invalid(content)
        };
        Some(source(observed, state, ContentState::Unused))
    }
}
