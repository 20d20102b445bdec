//! cert-manager's Certificate: what we ask of it, and what it says back. TelemetryTLS and IngressTLS share this.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use shared_api::ConditionType::Issued;
use shared_api::names::{self, annotation, label};
use shared_api::reasons::issuing::Issuing;
use shared_api::{ConditionStatus, DesiredCondition, MetadataExt};
use tls_secrets::{Owner, is_stub};

use crate::policy::RenewalRequest;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Certificate {
    api_version: String,
    kind: String,
    pub metadata: ObjectMeta,
    spec: Map<String, Value>,
    #[serde(skip_serializing_if = "Value::is_null")]
    status: Value,
}

shared_api::foreign_resource!(Certificate, "cert-manager.io", "v1", "certificates");

/// What to do with a Certificate.
pub enum CertificateWrite {
    Save(Box<Certificate>),
    /// Patch its status with [`issuing`], then store its annotations, which say what that was for.
    Renew(Box<Certificate>),
}

impl Certificate {
    /// The Secret that it writes.
    pub fn secret_name(&self) -> Option<&str> {
        self.spec.get("secretName")?.as_str()
    }

    fn conditions(&self) -> impl Iterator<Item = &Value> {
        self.status
            .get("conditions")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
    }

    fn condition(&self, type_: &str, status: &str) -> Option<&Value> {
        self.conditions().find(|condition| {
            text(condition, "type") == type_ && text(condition, "status") == status
        })
    }

    /// cert-manager's reason and message, if its last try failed or it has no certificate.
    fn failure(&self) -> Option<(&str, &str)> {
        let condition = self
            .condition("Issuing", "False")
            .or(self.condition("Ready", "False"))?;
        Some((text(condition, "reason"), text(condition, "message")))
            .filter(|(reason, _)| !reason.is_empty())
    }
}

/// One Certificate that an object wants. It and its Secret have one name.
pub struct DesiredCertificate<'a> {
    pub owner: &'a Owner,
    pub namespace: &'a str,
    pub name: &'a str,
    /// Fields of its spec. A null or an empty list removes one.
    pub spec: Value,
    pub requests: &'a [RenewalRequest<'a>],
    /// Set while its certificate must be replaced by one from these CAs, whatever its age.
    pub renew_for: Option<String>,
    pub is_installed: bool,
    pub certificate: Option<&'a Certificate>,
    pub secret: Option<&'a Secret>,
}

impl DesiredCertificate<'_> {
    /// The write that the Certificate needs, if any. An error is `Issued`.
    pub fn write(&self) -> Result<Option<CertificateWrite>, DesiredCondition> {
        let Self {
            owner,
            name,
            certificate: existing,
            ..
        } = *self;
        let fails =
            |reason, message: String| Err(DesiredCondition::new_false(Issued, reason, message));
        if !self.is_installed {
            return fails(
                Issuing::CertManagerMissing,
                "cert-manager's Certificate kind is missing. Install cert-manager.".into(),
            );
        }
        if existing.is_some_and(|existing| !owner.owns(existing)) {
            return fails(
                Issuing::CertificateForeign,
                format!(
                    "Certificate {name} is someone else's. Delete it, or choose another secretName."
                ),
            );
        }
        // cert-manager would overwrite it, with a right that the object's author may not have.
        let is_foreign = |secret: &Secret| {
            !owner.owns(secret)
                && !is_fillable(secret)
                && secret.annotation(annotation::CERT_MANAGER_CERTIFICATE) != Some(name)
        };
        if existing.is_none() && self.secret.is_some_and(is_foreign) {
            return fails(
                Issuing::SecretForeign,
                format!(
                    "Secret {name} is someone else's. Delete it, or choose another secretName."
                ),
            );
        }

        let mut wanted = existing.cloned().unwrap_or_else(|| self.blank());
        owner.adopt(&mut wanted, false);
        if !self.is_overridden() {
            set_fields(&mut wanted.spec, &self.own_fields());
        }
        if let Some(existing) = existing.filter(|existing| existing.spec != wanted.spec) {
            wanted.set_annotation(annotation::SPEC_CORRECTED, Some(&self.correction(existing)));
        }
        if existing != Some(&wanted) {
            return Ok(Some(CertificateWrite::Save(wanted.into())));
        }

        // An issuance that is under way may have begun before the request.
        if wanted.condition("Issuing", "True").is_some() {
            return Ok(None);
        }
        let for_ca = RenewalRequest {
            value: self.renew_for.as_deref(),
            served_as: annotation::RENEWED_FOR_CA,
        };
        for request in self.requests.iter().chain([&for_ca]) {
            if request.is_open(&wanted) {
                request.mark(&mut wanted);
            }
        }
        Ok((existing != Some(&wanted)).then(|| CertificateWrite::Renew(wanted.into())))
    }

    /// cert-manager's Secret as it must be to go with the owner, unless it is that already.
    pub fn adopt_secret(&self, retain: bool) -> Option<Secret> {
        let secret = self.secret.filter(|secret| self.owner.owns(*secret))?;
        let mut adopted = secret.clone();
        self.owner.adopt(&mut adopted, retain);
        (adopted != *secret).then_some(adopted)
    }

    /// `Issued`, unless all is well. `error` is what is wrong with the pair in the Secret, if there is one.
    pub fn issued_condition(
        &self,
        error: Option<&str>,
        has_good_pair: bool,
    ) -> Option<DesiredCondition> {
        let name = self.name;
        let overrides = self.overrides().unwrap_or_default();
        let is_ready = self
            .certificate
            .is_some_and(|certificate| certificate.condition("Ready", "True").is_some());
        match (self.certificate.and_then(Certificate::failure), error) {
            (Some((reason, message)), _) if !is_ready || !has_good_pair => {
                let message = format!(
                    "Certificate {name} is not ready: {}. Describe it.",
                    message.trim_end_matches('.')
                );
                Some(DesiredCondition {
                    type_: Issued,
                    status: ConditionStatus::False,
                    reason: reason.to_owned().into(),
                    message,
                })
            }
            (_, Some(error)) => {
                let message = format!(
                    "Secret {name} is not used: {error}. Repair the issuer, then set {}.{overrides}",
                    annotation::CERT_ROTATION_REQUIRED_AT
                );
                Some(DesiredCondition::new_false(
                    Issued,
                    Issuing::IssuedUnusable,
                    message,
                ))
            }
            _ if has_good_pair => None,
            _ => Some(DesiredCondition::new_false(
                Issued,
                Issuing::AwaitingCertManager,
                format!("Waiting for cert-manager to issue Certificate {name}.{overrides}"),
            )),
        }
    }

    /// What is amiss while the certificate is still good, as a sentence.
    pub fn note(&self) -> Option<String> {
        match self.certificate?.failure() {
            Some((reason, message)) => Some(format!(
                " The renewal of Certificate {} fails ({reason}): {message}",
                self.name
            )),
            None => self.overrides(),
        }
    }

    /// The fields of the spec that are ours. Whoever else writes the Certificate may add any others, at any depth.
    fn own_fields(&self) -> Map<String, Value> {
        let template = json!({"labels": {label::MANAGED_BY: label::GRIDTLS}, "annotations": {annotation::OWNER: self.owner.id}});
        let mut fields = self.spec.as_object().cloned().unwrap_or_default();
        fields.insert("secretName".into(), self.name.into());
        fields.insert("secretTemplate".into(), template);
        fields
    }

    fn correction(&self, certificate: &Certificate) -> String {
        let ObjectMeta {
            uid, generation, ..
        } = &certificate.metadata;
        names::digest(&json!([uid, generation, self.own_fields()]).to_string())
    }

    /// Whether we have written these very fields, and the generation didn't move. Admission undid the write then, and
    /// would undo it again.
    fn is_overridden(&self) -> bool {
        self.certificate.is_some_and(|existing| {
            existing.annotation(annotation::SPEC_CORRECTED) == Some(&self.correction(existing))
        })
    }

    /// The fields to which admission gives other values than ours, as a sentence.
    fn overrides(&self) -> Option<String> {
        let existing = self.certificate.filter(|_| self.is_overridden())?;
        let mut wanted = existing.spec.clone();
        set_fields(&mut wanted, &self.own_fields());
        wanted.retain(|name, value| existing.spec.get(name) != Some(value));
        let fields: Vec<_> = wanted.keys().map(|name| format!("spec.{name}")).collect();
        if fields.is_empty() {
            return None;
        }
        Some(format!(
            " An admission policy overrides {} of Certificate {}.",
            fields.join(", "),
            self.name
        ))
    }

    fn blank(&self) -> Certificate {
        let mut blank = Certificate {
            api_version: Certificate::api_version(&()).into(),
            kind: Certificate::kind(&()).into(),
            ..Certificate::default()
        };
        (blank.metadata.namespace, blank.metadata.name) =
            (Some(self.namespace.into()), Some(self.name.into()));
        for request in self.requests {
            request.mark(&mut blank);
        }
        blank
    }
}

/// Whether someone made the Secret empty, for an issuer to fill, and it can be filled.
pub fn is_fillable(secret: &Secret) -> bool {
    is_stub(secret) && secret.immutable != Some(true)
}

/// Sets `fields` in `target`, and leaves every other field as it is. A null or an empty list removes one.
fn set_fields(target: &mut Map<String, Value>, fields: &Map<String, Value>) {
    for (name, value) in fields {
        if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
            target.remove(name);
        } else if let Value::Object(fields) = value {
            let existing = target.get(name).and_then(Value::as_object);
            let mut inner = existing.cloned().unwrap_or_default();
            set_fields(&mut inner, fields);
            match inner.is_empty() {
                true => target.remove(name),
                false => target.insert(name.clone(), inner.into()),
            };
        } else {
            target.insert(name.clone(), value.clone());
        }
    }
}

/// The status patch that starts a renewal, as `cmctl renew` makes it.
pub fn issuing(certificate: &Certificate, now: Timestamp) -> Value {
    let issuing = json!({
        "type": "Issuing",
        "status": "True",
        "reason": "ManuallyTriggered",
        "message": "gridtls asked for a new certificate",
        "lastTransitionTime": format!("{now:.0}"),
        "observedGeneration": certificate.metadata.generation,
    });
    let others = certificate
        .conditions()
        .filter(|condition| text(condition, "type") != "Issuing");
    let ObjectMeta {
        uid,
        resource_version,
        ..
    } = &certificate.metadata;
    json!({
        "metadata": {"uid": uid, "resourceVersion": resource_version},
        "status": {"conditions": others.chain([&issuing]).collect::<Vec<_>>()},
    })
}

fn text<'a>(condition: &'a Value, field: &str) -> &'a str {
    condition
        .get(field)
        .and_then(Value::as_str)
        .unwrap_or_default()
}
