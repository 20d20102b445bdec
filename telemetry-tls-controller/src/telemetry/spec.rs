//! Checks a spec. Most mistakes stop the reconcile, but one in `rollout` or `secretTemplate` is only reported.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use shared_api::ConditionType::{Accepted, BundlePublished, Issued, ResolvedRefs};
use shared_api::reasons::issuing::{Input, Issuing};
use shared_api::telemetry::{AdditionalCa, TelemetryTLS};
use shared_api::workloads::{Policy, Rollout};
use shared_api::{ConditionStatus, DesiredCondition, GoDuration};
use tls_secrets::{targets, template};

/// A rollout waits for up to three seconds after a change, in case another follows.
const SHORTEST_REFRESH: GoDuration = GoDuration::from_secs(4);

/// The conditions of an object that is not to be touched.
pub fn refusal(object: &TelemetryTLS, cluster_domain: &str) -> Option<Vec<DesiredCondition>> {
    let accepted = match object.is_managed() {
        true => DesiredCondition::new_false(
            Accepted,
            Input::SpecInvalid,
            mistake(object, cluster_domain)?,
        ),
        false => DesiredCondition::new_false(
            Accepted,
            Input::Unmanaged,
            "managementState is Unmanaged, so nothing is issued, healed or rolled. Set it to Managed to go on.",
        ),
    };
    let rest = [ResolvedRefs, Issued, BundlePublished]
        .map(|type_| DesiredCondition::new_unknown(type_, Issuing::NotEvaluated, "See Accepted."));
    Some([accepted].into_iter().chain(rest).collect())
}

/// `Accepted`, for an object that is not refused.
pub fn accepted(object: &TelemetryTLS, now: Timestamp) -> DesiredCondition {
    match harmless_mistake(object, now) {
        Some(message) => DesiredCondition::new_false(Accepted, Input::SpecInvalid, message),
        None => DesiredCondition::new_true(Accepted, "The spec is valid."),
    }
}

/// The conditions of an object whose Secrets could not be read. Those that are not known say the same as `issued`, so
/// that `Ready` gives the cause. After a failure that is not retried, none is known.
pub fn unread(object: &TelemetryTLS, issued: DesiredCondition) -> Vec<DesiredCondition> {
    let status = object
        .status
        .as_ref()
        .filter(|_| issued.status == ConditionStatus::Unknown);
    let existing = status.map_or(&[][..], |it| &it.conditions);
    let others = [ResolvedRefs, BundlePublished];
    let mut conditions = vec![accepted(object, Timestamp::now())];
    conditions.extend(
        issued
            .clone()
            .with_existing(existing, object.metadata.generation, &others),
    );
    for type_ in others {
        if conditions.iter().all(|it| it.type_ != type_) {
            conditions.push(DesiredCondition {
                type_,
                ..issued.clone()
            });
        }
    }
    conditions
}

/// A mistake that only concerns restarts or metadata, and must not let certificates expire.
fn harmless_mistake(object: &TelemetryTLS, now: Timestamp) -> Option<String> {
    let in_template = object.spec.certificates.iter().find_map(|entry| {
        let mistake = template::mistake(entry.secret_template.as_ref()?)?;
        Some(format!(
            "In the secretTemplate of certificate {}, {mistake}. Correct it. Until then it is not applied.",
            entry.name
        ))
    });
    object.spec.rollout.mistake(now).or(in_template)
}

/// What the API server can't see to be wrong.
fn mistake(object: &TelemetryTLS, cluster_domain: &str) -> Option<String> {
    let Rollout {
        policy, overrides, ..
    } = &object.spec.rollout;
    let overridden = overrides.iter().filter_map(|it| it.policy);
    let is_rolled = overridden.chain([*policy]).any(|it| it != Policy::None);
    let issuer = issuer::of(object);
    if is_rolled
        && issuer.writes_secrets()
        && object
            .spec
            .cert_refresh
            .is_some_and(|refresh| refresh < SHORTEST_REFRESH)
    {
        return Some(format!(
            "certRefresh is so short that each certificate would be replaced before its consumers are rolled. Make it at least {SHORTEST_REFRESH}."
        ));
    }
    for entry in &object.spec.certificates {
        if let Some(address) = entry
            .ip_addresses
            .iter()
            .find(|address| address.parse::<IpAddr>().is_err())
        {
            return Some(format!(
                "ipAddresses of certificate {} has {address}, which is no address. Correct it.",
                entry.name
            ));
        }
    }
    let namespace = object.namespace_name();
    let leaves = issuer::leaves(object, cluster_domain);
    if let Some((leaf, name)) = leaves.iter().find_map(|leaf| {
        Some((
            leaf,
            leaf.dns_names.iter().find(|name| !pki::is_dns_name(name))?,
        ))
    }) {
        return Some(format!(
            "Certificate {} would have the name {name}, which is no DNS name. Correct dnsNames or service.",
            leaf.name
        ));
    }
    let target_config_maps = targets::named::<ConfigMap>(object);
    let target_secrets = targets::named::<Secret>(object);
    let own_bundle = object.bundle_name(namespace);
    // In another namespace its name begins with this one's.
    let is_bundle =
        |name: &&str| *name == own_bundle || *name == format!("{namespace}.{own_bundle}");
    if let Some(name) = target_config_maps.keys().copied().find(is_bundle) {
        return Some(format!(
            "ConfigMap {name} is the bundle itself. Give another name in bundle.targets."
        ));
    }
    let is_own_output = |source: &AdditionalCa| {
        let mut config_map = source.config_map_ref.iter().map(|it| it.name.as_str());
        let mut secret = source.secret_ref.iter().map(|it| it.name.as_str());
        config_map.any(|it| it == own_bundle || target_config_maps.contains_key(it))
            || secret.any(|it| it == object.ca_secret_name() || target_secrets.contains_key(it))
    };
    if object.additional_cas().iter().any(is_own_output) {
        return Some("additionalCAs names the object's own bundle or CA, so no CA could ever leave. Remove that one.".into());
    }
    let mut secrets: Vec<_> = [Some(object.ca_secret_name()), object.auth_secret_name()]
        .into_iter()
        .flatten()
        .map(|name| (namespace, name))
        .collect();
    secrets.extend(
        leaves
            .iter()
            .map(|leaf| (leaf.namespace.as_str(), leaf.secret_name.clone())),
    );
    if issuer.uses_cert_manager() {
        secrets.extend(leaves.iter().map(|leaf| (namespace, leaf.issued_name())));
    }
    // A Secret that the user writes may hold both a leaf and the CAs.
    let ca_secret = issuer.ca_secret();
    let ca_secret =
        ca_secret.filter(|it| issuer.writes_secrets() || *it == object.ca_secret_name());
    secrets.extend(ca_secret.map(|name| (namespace, name.into())));
    let mut seen = BTreeSet::new();
    let is_target = |(_, name): &&(&str, String)| target_secrets.contains_key(name.as_str());
    let (_, name) = secrets
        .iter()
        .find(|it| !seen.insert(*it) || is_target(it))?;
    Some(format!(
        "Secret {name} would have two roles. Give it another name in secretName, authKey, caSecretRef or bundle.targets."
    ))
}
