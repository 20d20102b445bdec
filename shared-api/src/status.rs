//! Each controller's part of a status, and the server-side apply that writes it.

use jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::object::HasStatus;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::grid::PeerStatus;
use crate::ownership::OwnedFields;
use crate::telemetry::{CaRotationStatus, OfferStatus, OrphanStatus, StageReport, TelemetryTLS};
use crate::verification::VerificationStatus;
use crate::workloads::{CertificateStatus, WorkloadsStatus};
use crate::{Component, Condition, DesiredCondition, EnabledControllers, whole_second};

const LONGEST_MESSAGE: usize = 4096;

/// A field manager, and the object that it applies.
pub type Apply = (&'static str, Value);

/// One of our kinds.
pub trait WithStatus: Resource<DynamicType = ()> + HasStatus<Status: Serialize> {}

impl<K: Resource<DynamicType = ()> + HasStatus<Status: Serialize>> WithStatus for K {}

/// All that one controller has to say in an object's status. What it leaves out is removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusPatch<F = ()> {
    pub conditions: Vec<DesiredCondition>,
    /// One of the structs below. A `None` and an empty list are left out.
    pub fields: F,
}

/// What telemetry-tls-controller writes on a TelemetryTLS.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IssuerFields {
    pub issuer: String,
    pub ca_rotation: Option<CaRotationStatus>,
    pub shared_ca: Option<StageReport>,
    pub offer: Option<OfferStatus>,
    pub users: Option<i32>,
    pub bundle_copies: Option<i32>,
    pub foreign_secrets: Vec<String>,
    pub orphans: Vec<OrphanStatus>,
}

impl IssuerFields {
    /// For a reconcile that could not look at the object's material. Its report on a stage no longer holds.
    pub fn unchanged(object: &TelemetryTLS, issuer: String) -> Self {
        let Some(status) = &object.status else {
            return Self {
                issuer,
                ..Self::default()
            };
        };
        Self {
            issuer,
            ca_rotation: status.ca_rotation.clone(),
            shared_ca: None,
            offer: status.offer.as_deref().cloned(),
            users: status.users,
            bundle_copies: status.bundle_copies,
            foreign_secrets: status.foreign_secrets.clone(),
            orphans: status.orphans.clone(),
        }
    }
}

/// What ca-injector-controller writes on a TelemetryTLS.
#[derive(Debug, Default, Serialize)]
pub struct InjectorFields {
    pub injection: Option<StageReport>,
}

/// What telemetry-tls-controller writes on an IngressTLS.
#[derive(Debug, Default, Serialize)]
pub struct IngressFields {
    pub domain: String,
}

/// What cert-rotation-controller writes on a TelemetryTLS, and without the last two on an IngressTLS.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateFields {
    pub certificates: Vec<CertificateStatus>,
    pub earliest_expiry: Option<Timestamp>,
    pub workloads: Option<WorkloadsStatus>,
    pub verification: Option<VerificationStatus>,
}

impl CertificateFields {
    /// With the earliest expiry filled in, and nothing about workloads.
    pub fn new(certificates: Vec<CertificateStatus>) -> Self {
        Self {
            earliest_expiry: certificates.iter().map(|it| it.not_after).min(),
            certificates,
            ..Self::default()
        }
    }
}

/// What cert-rotation-controller writes on a GridNetwork.
#[derive(Debug, Default, Serialize)]
pub struct IdentityFields {
    pub identity: Option<CertificateStatus>,
    pub workloads: Option<WorkloadsStatus>,
}

/// What renewal-controller writes on a GridNetwork.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RenewalFields {
    pub workload_ca: Option<StageReport>,
}

/// What cert-rotation-controller writes on a GridSite.
#[derive(Debug, Default, Serialize)]
pub struct PeerFields {
    pub peer: Option<PeerStatus>,
}

/// What rollup-controller writes. Only an IngressTLS has `dns_zones`.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RollupFields {
    pub observed_generation: Option<i64>,
    pub waiting_for: Option<String>,
    pub dns_zones: Vec<Value>,
}

/// What the signer writes on a SiteInvite.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InviteFields {
    pub token_sha256: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub ca_sha256: Vec<String>,
}

/// What the signer writes on a SiteEnrollment.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EnrollmentFields {
    pub accepted_until: Option<Timestamp>,
}

/// What the signer writes on the GridCA.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GridCaFields {
    pub sha256: Option<String>,
    pub not_after: Option<Timestamp>,
    pub ca_rotation: Option<CaRotationStatus>,
}

impl StatusPatch {
    /// With conditions alone.
    pub fn conditions(conditions: impl IntoIterator<Item = DesiredCondition>) -> Self {
        Self {
            conditions: conditions.into_iter().collect(),
            fields: (),
        }
    }
}

impl<F: Serialize> StatusPatch<F> {
    /// What `writer` must apply to `latest` for its status to say this: nothing, if it does already.
    /// `generation` is that of the object that was reconciled.
    pub fn to_patches<K: WithStatus>(
        &self,
        writer: Component,
        enabled: &EnabledControllers,
        latest: &K,
        generation: Option<i64>,
    ) -> Vec<Apply> {
        // A controller that is being switched off must not put back what the others remove.
        if writer != Component::Signer && !enabled.serves(writer, &K::kind(&())) {
            return Vec::new();
        }
        // The roll-up clears up after the others, and whoever else is left clears up after it.
        let mut applies = remove_disabled(&[Component::Rollup], enabled, latest);
        applies.extend(self.apply(writer, latest, generation, Timestamp::now()));
        applies
    }

    /// The one apply of `writer`, if it would change anything.
    pub fn apply<K: WithStatus>(
        &self,
        writer: Component,
        latest: &K,
        generation: Option<i64>,
        now: Timestamp,
    ) -> Option<Apply> {
        let (existing_conditions, existing_fields) = owned_part(writer, latest);
        let mut fields = match printable(json!(self.fields)) {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        fields.retain(|name, value| is_set(name, value));
        let mut conditions = Vec::new();
        for desired in &self.conditions {
            let unchanged = Condition::find(&existing_conditions, desired.type_)
                .filter(|existing| existing.status == desired.status);
            conditions.push(Condition {
                type_: desired.type_.as_str().into(),
                status: desired.status,
                reason: desired.reason.chars().map(printable_char).collect(),
                message: desired
                    .message
                    .chars()
                    .take(LONGEST_MESSAGE)
                    .map(printable_char)
                    .collect(),
                last_transition_time: unchanged
                    .map_or(whole_second(now), |it| it.last_transition_time),
                observed_generation: generation,
            });
        }
        let has_same_conditions = conditions.len() == existing_conditions.len()
            && conditions
                .iter()
                .all(|new| existing_conditions.contains(new));
        if has_same_conditions && fields == existing_fields {
            return None;
        }
        if !conditions.is_empty() {
            fields.insert("conditions".into(), json!(conditions));
        }
        // The API server ignores a UID here, so a late patch could land on a new object of the same
        // name. A shared status corrects itself at the next reconcile, but an invite's holds the
        // digest of its token for good.
        let is_conditional = OwnedFields::of(writer, &K::kind(&())) == OwnedFields::Whole;
        Some((
            writer.manager(),
            apply_body(latest, fields.into(), is_conditional),
        ))
    }
}

/// The applies that remove what those of `writers` that are disabled left in a status.
pub fn remove_disabled<K: WithStatus>(
    writers: &[Component],
    enabled: &EnabledControllers,
    latest: &K,
) -> Vec<Apply> {
    let disabled = writers
        .iter()
        .filter(|writer| !enabled.serves(**writer, &K::kind(&())));
    let empty = StatusPatch::conditions([]);
    disabled
        .filter_map(|writer| empty.apply(*writer, latest, None, Timestamp::now()))
        .collect()
}

/// Whether anything but the status differs. A change of the spec changes the generation.
pub fn metadata_differs<K: Resource>(old: &K, new: &K) -> bool {
    let meta = |object: &K| ObjectMeta {
        resource_version: None,
        ..object.meta().clone()
    };
    meta(old) != meta(new)
}

/// Whether `writer`'s part of the status differs, or has no condition yet.
pub fn own_part_differs<K: WithStatus>(writer: Component, old: &K, new: &K) -> bool {
    let new = owned_part(writer, new);
    new.0.is_empty() || owned_part(writer, old) != new
}

/// Drops the conditions that are not `writer`'s, from an object that it keeps in memory.
pub fn keep_own_conditions<K: WithStatus>(writer: Component, conditions: &mut Vec<Condition>) {
    let owned = OwnedFields::of(writer, &K::kind(&()));
    conditions.retain(|condition| owned.has_condition(&condition.type_));
}

pub(crate) fn apply_body<K: WithStatus>(latest: &K, status: Value, is_conditional: bool) -> Value {
    let meta = latest.meta();
    let metadata = ObjectMeta {
        name: meta.name.clone(),
        resource_version: meta.resource_version.clone().filter(|_| is_conditional),
        ..ObjectMeta::default()
    };
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "status": status})
}

/// The conditions and the other fields of a status that are `writer`'s.
fn owned_part<K: WithStatus>(
    writer: Component,
    object: &K,
) -> (Vec<Condition>, Map<String, Value>) {
    let owned = OwnedFields::of(writer, &K::kind(&()));
    let Value::Object(mut fields) = json!(object.status()) else {
        return Default::default();
    };
    let conditions = fields.remove("conditions").unwrap_or_default();
    let mut conditions: Vec<Condition> = serde_json::from_value(conditions).unwrap_or_default();
    conditions.retain(|condition| owned.has_condition(&condition.type_));
    fields.retain(|name, value| owned.has_field(name) && is_set(name, value));
    (conditions, fields)
}

fn is_set(name: &str, value: &Value) -> bool {
    let is_default = name == "observedGeneration" && *value == -1;
    !(value.is_null() || value.as_array().is_some_and(Vec::is_empty) || is_default)
}

fn printable(value: Value) -> Value {
    match value {
        Value::String(text) => text.chars().map(printable_char).collect::<String>().into(),
        Value::Array(items) => items.into_iter().map(printable).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, it)| (name, printable(it)))
            .collect(),
        other => other,
    }
}

/// The API server reads an apply as YAML. That refuses or alters these, and JSON doesn't escape them.
fn printable_char(c: char) -> char {
    match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            char::REPLACEMENT_CHARACTER
        }
        c => c,
    }
}
