//! A Secret or ConfigMap, as the pods that use it would read it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, Certificate, Chain, Crls, schedule};
use rollout::{Content, ContentState, OtherKey, Source};
use shared_api::MetadataExt;
use shared_api::names::{self, annotation, key};
use tls_secrets::{Mountable, TlsSecret};

use crate::observe::Observed;

/// The keys that `leaf` and `bundle` don't stand for are its other keys.
pub fn source<K: Mountable>(
    observed: &Observed<K>,
    leaf: ContentState,
    bundle: ContentState,
) -> Source {
    let Some(object) = observed.object.as_deref() else {
        let missing = |state| {
            if state == ContentState::Unused {
                ContentState::Unused
            } else {
                ContentState::Missing
            }
        };
        return Source {
            name: observed.name.clone(),
            leaf: missing(leaf),
            bundle: missing(bundle),
            ..Source::default()
        };
    };
    let data = object.data();
    let pair = if data.contains_key(key::TLS_CRT) {
        [key::TLS_CRT, key::TLS_KEY]
    } else {
        [key::PRIVATE_KEY, key::PUBLIC_KEY]
    };
    let is_other = |name: &str| match name {
        key::CA_CRT => bundle == ContentState::Unused,
        // A renewal that is under way keeps these, and no pod has a use for them.
        key::ROTATE_KEY | key::ROTATE_CSR => false,
        _ => leaf == ContentState::Unused || !pair.contains(&name),
    };
    let mut other_keys = BTreeMap::new();
    for (name, value) in data.iter().filter(|(name, _)| is_other(name)) {
        let digest = names::digest(&format!("{} {}", object.salt(), pki::sha256_hex(value)));
        let holds_leaf = matches!(&leaf, ContentState::Valid(leaf)
            if Certificate::from_pem(value).is_ok_and(|first| first.fingerprint() == leaf.sha256));
        other_keys.insert((*name).to_owned(), OtherKey { digest, holds_leaf });
    }
    let time = |key| object.annotation(key)?.parse().ok();
    Source {
        name: observed.name.clone(),
        uid: object.meta().uid.clone(),
        crls: crls(&data).unwrap_or_default(),
        keys: data.into_keys().map(Into::into).collect(),
        other_keys,
        leaf,
        bundle,
        is_immutable: object.is_immutable(),
        is_reissuing: false,
        bundle_keys: Vec::new(),
        created_at: object.meta().creation_timestamp.as_ref().map(|time| time.0),
        written_at: observed.written_at,
        material_changed_at: time(annotation::MATERIAL_CHANGED_AT),
        bundle_changed_at: time(annotation::BUNDLE_CHANGED_AT),
        ca_changed_at: time(annotation::CA_CHANGED_AT),
    }
}

fn crls(data: &BTreeMap<&str, &[u8]>) -> Option<Crls> {
    let file = data.get(key::CA_CRL)?;
    let cas = Bundle::from_pem(data.get(key::CA_CRT)?).ok()?;
    Some(Crls::newest(&cas, &[file]))
}

/// `valid` is the Secret's chain, if it passes its checks.
pub fn leaf_state(
    secret: Option<&Secret>,
    valid: Option<&Chain>,
    trust: &Bundle,
    now: Timestamp,
) -> ContentState {
    let content = |chain: &Chain, trust: &Bundle| {
        let leaf = chain.leaf();
        let rest: String = chain
            .intermediates()
            .iter()
            .map(Certificate::fingerprint)
            .collect();
        let end = chain.first_to_expire(trust, now).not_after();
        Content {
            sha256: leaf.fingerprint().into(),
            chain: (!rest.is_empty()).then(|| names::digest(&rest)),
            ca: trust
                .anchor_of(chain, now)
                .map(|ca| names::digest(&ca.public_key().sha256())),
            issued_at: Some(leaf.issued_at()),
            serial: Some(leaf.serial()),
            not_after: Some(end.min(leaf.not_after())),
            urgent_at: Some(super::brought_forward(
                schedule::tenth_left(leaf),
                leaf,
                end,
            )),
        }
    };
    if let Some(chain) = valid {
        return ContentState::Valid(content(chain, trust));
    }
    let invalid = secret.and_then(|secret| {
        Some(content(
            secret.pair().ok()?.chain(),
            &trust.union(&secret.bundle()),
        ))
    });
    ContentState::Invalid(invalid.unwrap_or_default())
}

pub fn bundle_state(bundle: &Bundle, is_valid: bool) -> ContentState {
    if bundle.is_empty() {
        return ContentState::Invalid(Content::default());
    }
    let issued_at = bundle.iter().map(Certificate::issued_at).max();
    let content = Content {
        sha256: bundle.sha256(),
        issued_at,
        ..Content::default()
    };
    if is_valid {
        ContentState::Valid(content)
    } else {
        ContentState::Invalid(content)
    }
}
