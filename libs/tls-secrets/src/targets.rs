//! The ConfigMaps and Secrets that `bundle.targets` names.

use std::collections::{BTreeMap, BTreeSet};

use pki::Bundle;
use shared_api::MetadataExt;
use shared_api::names::annotation::BUNDLE_KEYS;
use shared_api::telemetry::TelemetryTLS;

use crate::Mountable;

/// The names of the object's targets of one kind, each with the keys that the spec asks for.
pub fn named<K: Mountable>(object: &TelemetryTLS) -> BTreeMap<&str, BTreeSet<String>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for target in object.bundle_targets() {
        let of_kind = match &*K::kind(&()) {
            "Secret" => &target.secret,
            _ => &target.config_map,
        };
        if let Some(it) = of_kind {
            all.entry(&*it.name).or_default().insert(it.key.clone());
        }
    }
    all
}

/// The keys of a target that we have written, and that are still there. A pod may read one that the spec no longer
/// names, so it is kept current until someone removes it.
pub fn written_keys(target: &impl Mountable) -> BTreeSet<String> {
    let data = target.data();
    let recorded = target
        .annotation(BUNDLE_KEYS)
        .unwrap_or_default()
        .split(' ');
    recorded
        .filter(|it| data.contains_key(it))
        .map(Into::into)
        .collect()
}

/// The CAs under that key. There are none if it can't be read.
pub fn cas_under(target: &impl Mountable, key: &str) -> Bundle {
    let pem = target.data().get(key).copied().unwrap_or_default();
    Bundle::from_pem(pem).unwrap_or_default()
}

/// The CAs under all the keys that we have written.
pub fn cas(target: &impl Mountable) -> Bundle {
    let keys = written_keys(target);
    keys.iter().fold(Bundle::default(), |all, key| {
        all.union(&cas_under(target, key))
    })
}

/// What would be lost if a bundle with those CAs took the target over, as a sentence.
pub fn loss(
    target: &impl Mountable,
    keys: &BTreeSet<String>,
    bundle: &Bundle,
    now: jiff::Timestamp,
) -> Option<String> {
    if target.is_immutable() {
        return Some("It is immutable. Make it again without that.".into());
    }
    for (key, value) in target.data() {
        if value.trim_ascii().is_empty() {
            continue;
        }
        let cas = Bundle::from_pem(value).ok();
        let has_key = String::from_utf8_lossy(value).contains("PRIVATE KEY");
        let Some(cas) = cas.filter(|_| keys.contains(key) && !has_key) else {
            return Some(format!(
                "Its key {key} holds something other than the bundle. Move that elsewhere."
            ));
        };
        if let Some(ca) = cas
            .iter()
            .find(|it| now < it.not_after() && !bundle.contains(it))
        {
            return Some(format!(
                "Its clients trust {}, which the bundle lacks. Add that to bundle.additionalCAs, or remove it from there.",
                ca.subject()
            ));
        }
    }
    None
}
