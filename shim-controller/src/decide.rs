//! What an annotated object's TelemetryTLS is to be, and what to tell the object. There is no I/O.

use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use shared_api::ConditionType::{Accepted, Issued, ResolvedRefs};
use shared_api::names::{annotation, label};
use shared_api::reasons::issuing::{Input, Issuing, ShimEvent};
use shared_api::telemetry::TelemetryTLS;
use shared_api::{Condition, Event, MetadataExt, Name, shim};

use crate::kinds::Annotated;

/// What this controller reads of a TelemetryTLS.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = TelemetryTLS)]
pub struct TelemetryView {
    metadata: ObjectMeta,
    spec: Value,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

pub enum Plan {
    /// The TelemetryTLS for a server-side apply, and the Event that follows it.
    Apply(Value, Event),
    Warn(Event),
    Nothing,
}

/// `existing` is whatever TelemetryTLS has the name.
pub fn decide<K: Annotated>(annotated: &K, name: &Name, existing: Option<&TelemetryView>) -> Plan {
    let object_name = shim::object_name(name);
    let not_issued = |message| Plan::Warn(Event::warning(ShimEvent::CertificateNotIssued, message));
    let wanted = match wanted(annotated, name) {
        Ok(wanted) => wanted,
        Err(mistake) => return Plan::Warn(Event::warning(ShimEvent::AnnotationInvalid, mistake)),
    };
    match existing {
        Some(it) if shim::made_for(it).as_ref() != Some(name) => not_issued(format!(
            "TelemetryTLS {object_name} is someone else's, and is left as it is. Rename that, or remove the annotation."
        )),
        Some(it) if includes(&json!({"metadata": it.metadata, "spec": it.spec}), &wanted) => {
            match failure(it) {
                Some(cause) => not_issued(format!("TelemetryTLS {object_name}: {}", cause.message)),
                None => Plan::Nothing,
            }
        }
        Some(_) | None => {
            let entries = wanted
                .pointer("/spec/certificates")
                .and_then(Value::as_array);
            let secrets = entries
                .into_iter()
                .flatten()
                .filter_map(|it| it.get("secretName")?.as_str());
            let message = format!(
                "TelemetryTLS {object_name} keeps Secret {}.",
                Vec::from_iter(secrets).join(", ")
            );
            Plan::Apply(
                wanted,
                Event::normal(ShimEvent::CertificateRequested, message),
            )
        }
    }
}

/// The fields that are ours. A person may set any other, such as `minOverlap`.
fn wanted<K: Annotated>(annotated: &K, name: &Name) -> Result<Value, String> {
    let value = annotated.annotation(annotation::ISSUER).unwrap_or_default();
    let issuer = shim::issuer(value).ok_or_else(|| {
        format!(
            "{} is {value:?}. Write builtIn, grid, or the <namespace>/<name> of a shared CA.",
            annotation::ISSUER
        )
    })?;
    let issuer = match issuer.built_in {
        Some(_) => json!({"builtIn": {}}),
        None => json!(issuer),
    };
    let metadata = json!({
        "namespace": name.namespace,
        "name": shim::object_name(name),
        "labels": {label::MANAGED_BY: label::GRIDTLS},
        "annotations": {annotation::OWNER: shim::owner_id(name)},
        "ownerReferences": [annotated.owner_ref(&())],
    });
    Ok(
        json!({"metadata": metadata, "spec": {"issuer": issuer, "certificates": annotated.entries()?}}),
    )
}

/// Whether `existing` has all that is in `wanted`. A list must have the same items.
fn includes(existing: &Value, wanted: &Value) -> bool {
    match (existing, wanted) {
        (Value::Object(existing), Value::Object(wanted)) => wanted
            .iter()
            .all(|(key, wanted)| existing.get(key).is_some_and(|it| includes(it, wanted))),
        (Value::Array(existing), Value::Array(wanted)) => {
            existing.len() == wanted.len()
                && wanted
                    .iter()
                    .all(|wanted| existing.iter().any(|it| includes(it, wanted)))
        }
        _ => existing == wanted,
    }
}

/// The first condition that keeps the certificates from being issued, and needs a person.
fn failure(object: &TelemetryView) -> Option<&Condition> {
    let conditions = [Accepted, ResolvedRefs, Issued].into_iter();
    let mut conditions = conditions.filter_map(|it| Condition::find(&object.status.conditions, it));
    conditions.find(|it| {
        it.is_false()
            && it.observed_generation == object.metadata.generation
            && !it.is_because(Input::Unmanaged)
            && !it.is_because(Issuing::GeneratingKey)
    })
}
