//! Validates the Secrets and bundles of a TelemetryTLS.

use std::collections::HashMap;

use issuer::Issuer;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{AuthKey, Bundle, Chain, KeyPair, ValidationError};
use rollout::{Content, ContentState, Name, Source};
use shared_api::ConditionType::CertificatesValid;
use shared_api::names::{self, annotation, key};
use shared_api::reasons::validation::Validity;
use shared_api::telemetry::Leaf;
use shared_api::{DesiredCondition, MetadataExt, SecretData};
use tls_secrets::{Mountable, Owner, TlsSecret, expected, expected_of_adopted, targets};

use crate::decide::server::Server;
use crate::decide::source::{bundle_state, leaf_state, source};
use crate::decide::{Decision, Due, ObservedChain, damaged_bundle, invalid_condition};
use crate::observe::{Observed, Telemetry};

/// The result of validating one entry of `spec.certificates`.
pub struct LeafOutcome {
    /// `CertificatesValid`, if this entry makes it false.
    pub failure: Option<DesiredCondition>,
    pub due: Option<Due>,
}

pub struct Validator<'a> {
    pub snapshot: &'a Telemetry,
    pub owner: Owner,
    /// The CAs that the issuer keeps. Empty if they are not known.
    pub published: Bundle,
    pub is_reissuing: bool,
    pub issuer: &'a dyn Issuer,
    pub now: Timestamp,
}

impl Validator<'_> {
    /// The Secret, unless it is someone else's.
    fn own<'a>(&self, observed: &'a Observed<Secret>) -> Option<&'a Secret> {
        observed
            .object
            .as_deref()
            .filter(|secret| !self.issuer.writes_secrets() || self.owner.owns(*secret))
    }

    /// Validates one entry, and adds its certificate and its Secret to `decision`.
    pub fn leaf(
        &self,
        leaf: &Leaf,
        observed: &Observed<Secret>,
        server: &mut Server,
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
            let fix = if !self.issuer.writes_secrets() {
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

        let damage =
            damaged_bundle(secret.bytes(key::CA_CRT)).filter(|_| !self.issuer.writes_secrets());
        let expected = match secret.has_adopted_leaf() && self.issuer.writes_secrets() {
            true => expected_of_adopted(&trust),
            false => expected(leaf, &trust),
        };
        let validated = secret.validate(&expected, self.now);
        let failure = self.failure(&observed.name, damage.as_ref(), &validated, &trust);

        let valid = validated.as_ref().ok().map(KeyPair::chain);
        let leaf = leaf_state(Some(secret), valid, &trust, self.now);
        let bundle = if self.issuer.writes_secrets() {
            self.issued_bundle(&given, &self.published)
        } else if given.is_empty() && damage.is_none() {
            ContentState::Unused
        } else {
            bundle_state(&given, true)
        };
        if let Some(chain) = valid.filter(|_| !matches!(bundle, ContentState::Invalid(_))) {
            let cas = if given.is_empty() {
                &self.published
            } else {
                &given
            };
            server.held = Some((chain.clone(), cas.clone()));
        }
        decision.sources.push(Source {
            is_reissuing: self.is_reissuing,
            ..source(observed, leaf, bundle)
        });

        let mut due = None;
        if let Ok(chain) = Chain::from_pem(secret.bytes(key::TLS_CRT)) {
            let object = &self.snapshot.object;
            let ca_end = chain.cas_not_after(&trust, self.now);
            let leaf_due = self.issuer.leaf_due(object, chain.leaf(), ca_end);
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
            Err(error) => return invalid(error, self.issuer.advice()),
        };
        // Go accepts such a chain, so it is still rolled out.
        if !self.issuer.signs()
            && let Err(error) = pki::check_root(pair.chain(), trust, self.now)
        {
            return invalid(&error, "Add that root to ca.crt, or to the caSecretRef.");
        }
        None
    }

    /// The CAs that a leaf must chain to, where `given` are those beside it. With none, any chain will do.
    fn trust(&self, given: &Bundle) -> Bundle {
        if self.issuer.writes_secrets() {
            return if self.published.is_empty() {
                given.clone()
            } else {
                self.published.clone()
            };
        }
        if let Some(reference) = self.issuer.ca_bundle_ref()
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
        let names_no_ca = self.issuer.ca_bundle_ref().is_none()
            && secrets.all(|secret| secret.bytes(key::CA_CRT).trim_ascii().is_empty());
        if names_no_ca {
            Bundle::default()
        } else {
            given.union(&self.published)
        }
    }

    /// A bundle that is not what the issuer keeps is damaged, or about to be rewritten.
    fn issued_bundle(&self, given: &Bundle, kept: &Bundle) -> ContentState {
        let has_no_ca = kept.is_empty() && given.is_empty();
        if has_no_ca && self.snapshot.ca.is_some() && !self.issuer.signs() {
            return ContentState::Unused;
        }
        bundle_state(given, given == kept)
    }

    pub fn has_open_request(&self) -> bool {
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

    /// Every CA that the bundle ConfigMap is to hold.
    pub fn bundle(&self) -> Bundle {
        let additional = self.snapshot.ca.as_deref().map(Secret::additional_cas);
        self.published.union(&additional.unwrap_or_default())
    }

    pub fn bundles(&self) -> impl Iterator<Item = Source> {
        let mut source_of = self.bundle_sources();
        let bundles = self.snapshot.bundles.iter();
        bundles.map(move |observed| source_of(observed, &[key::CA_CRT.into()]))
    }

    /// Those of `bundle.targets`.
    pub fn targets<'a, K: Mountable>(
        &'a self,
        all: &'a [Observed<K>],
    ) -> impl Iterator<Item = Source> {
        let named = targets::named::<K>(&self.snapshot.object);
        let mut source_of = self.bundle_sources();
        all.iter().map(move |observed| {
            let mut keys = named.get(&*observed.name.name).cloned().unwrap_or_default();
            keys.extend(
                observed
                    .object
                    .iter()
                    .flat_map(|it| targets::written_keys(&**it)),
            );
            let keys = Vec::from_iter(keys);
            let mut source = source_of(observed, &keys);
            source.other_keys.retain(|key, _| !keys.contains(key));
            source.bundle_keys = keys;
            source
        })
    }

    /// Makes the source of a ConfigMap or Secret that is to hold the bundle under each of the keys.
    fn bundle_sources<'a, K: Mountable>(
        &'a self,
    ) -> impl FnMut(&'a Observed<K>, &[String]) -> Source {
        let kept = self.bundle();
        let additional = self.snapshot.ca.as_deref().map(Secret::additional_cas);
        let additional = additional
            .filter(|it| !it.is_empty())
            .map(|it| names::digest(&it.sha256()));
        // A thousand namespaces may hold the same text.
        let mut parsed = HashMap::new();
        move |observed, keys| {
            let object = observed.object.as_deref();
            let data = object.map(Mountable::data).unwrap_or_default();
            let cas = keys.iter().map(|key| {
                let pem = data.get(key.as_str()).copied().unwrap_or_default();
                let parse = || Bundle::from_pem(pem).unwrap_or_default();
                parsed.entry(pem).or_insert_with(parse).clone()
            });
            // A key that differs stands for all of them.
            let given = cas.min_by_key(|it| *it == kept).unwrap_or_default();
            let mut bundle = match object.is_some_and(|it| self.owner.owns(it)) {
                true => self.issued_bundle(&given, &kept),
                false => bundle_state(&given, false),
            };
            if let ContentState::Valid(content) = &mut bundle {
                content.ca.clone_from(&additional);
            }
            let source = source(observed, ContentState::Unused, bundle);
            // If status has no record of the last change, it may have been one of the additional CAs.
            Source {
                ca_changed_at: source.material_changed_at,
                ..source
            }
        }
    }

    pub fn auth_key(&self) -> Option<Source> {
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
