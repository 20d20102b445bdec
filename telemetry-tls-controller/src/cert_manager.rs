//! cert-manager's Certificate: what we ask of it, and what it says back. TelemetryTLS and IngressTLS share this.

use std::borrow::Cow;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::NamespaceResourceScope;
use scaffold::Event;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use shared_api::ConditionType::Issued;
use shared_api::names::{self, annotation, label};
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::{Marks, Truth, Verdict};

use crate::write::{Change, Owner, Write};

/// On a Certificate: the CAs that it was last asked to renew under.
const RENEWED_FOR: &str = "gridtls.dev/renewedForCa";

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

impl Resource for Certificate {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Certificate".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "cert-manager.io".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "certificates".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Certificate {
    fn conditions(&self) -> impl Iterator<Item = &Value> {
        self.status.get("conditions").and_then(Value::as_array).into_iter().flatten()
    }

    fn condition(&self, type_: &str, status: &str) -> Option<&Value> {
        self.conditions().find(|condition| text(condition, "type") == type_ && text(condition, "status") == status)
    }

    /// cert-manager's reason and message, if its last try failed or it has no certificate.
    fn trouble(&self) -> Option<(&str, &str)> {
        let said = self.condition("Issuing", "False").or(self.condition("Ready", "False"))?;
        Some((text(said, "reason"), text(said, "message"))).filter(|(reason, _)| !reason.is_empty())
    }
}

/// One Certificate that an object wants. It and its Secret have one name.
pub struct Order<'a> {
    pub owner: &'a Owner,
    pub namespace: &'a str,
    pub name: &'a str,
    /// Fields of its spec. A null or an empty list removes one.
    pub spec: Value,
    /// The present request for a renewal.
    pub request: Option<&'a str>,
    /// Set while its certificate must be replaced by one from these CAs, whatever its age.
    pub renew_for: Option<String>,
    pub is_installed: bool,
    pub certificate: Option<&'a Certificate>,
    pub secret: Option<&'a Secret>,
}

impl Order<'_> {
    /// The write that the Certificate needs, if any. An error is `Issued`.
    pub fn place(&self) -> Result<Option<Write>, Verdict> {
        let Self { owner, name, certificate: held, .. } = *self;
        let fails = |reason, message: String| Err(Verdict::fails(Issued, reason, message));
        if !self.is_installed {
            return fails(
                Issuing::CertManagerMissing,
                "cert-manager's Certificate kind is missing. Install cert-manager.".into(),
            );
        }
        if held.is_some_and(|held| !owner.owns(held)) {
            return fails(
                Issuing::CertificateForeign,
                format!("Certificate {name} is someone else's. Delete it, or choose another secretName."),
            );
        }
        // cert-manager would overwrite it, with a right that the object's author may not have.
        let is_foreign = |secret: &Secret| {
            !owner.owns(secret) && secret.annotation(annotation::CERT_MANAGER_CERTIFICATE) != Some(name)
        };
        if held.is_none() && self.secret.is_some_and(is_foreign) {
            return fails(
                Issuing::SecretForeign,
                format!("Secret {name} is someone else's. Delete it, or choose another secretName."),
            );
        }

        let mut wanted = held.cloned().unwrap_or_else(|| self.blank());
        owner.adopt(&mut wanted, false);
        let marks =
            json!({"labels": {label::MANAGED_BY: label::GRIDTLS}, "annotations": {annotation::OWNER: owner.mark}});
        wanted.spec.extend([("secretName".into(), name.into()), ("secretTemplate".into(), marks)]);
        wanted.spec.extend(self.spec.as_object().cloned().unwrap_or_default());
        wanted.spec.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
        if held != Some(&wanted) {
            return Ok(Some(Write::new(Change::Certificate(wanted.into()), None)));
        }

        // An issuance that is under way may have begun before the request.
        if wanted.condition("Issuing", "True").is_some() {
            return Ok(None);
        }
        for (mark, request) in
            [(annotation::CERT_ROTATION_SERVED, self.request), (RENEWED_FOR, self.renew_for.as_deref())]
        {
            if names::is_requested(request, wanted.annotation(mark)) {
                wanted.set_annotation(mark, request);
            }
        }
        let event =
            Event::normal(IssuingEvent::RenewalRequested, format!("Asked cert-manager to renew Certificate {name}."));
        Ok((held != Some(&wanted)).then(|| Write::new(Change::Renew(wanted.into()), [event])))
    }

    /// `Issued`, unless all is well. `fault` is what is wrong with the pair in the Secret, if there is one.
    pub fn verdict(&self, fault: Option<&str>, has_good_pair: bool) -> Option<Verdict> {
        let name = self.name;
        let is_ready = self.certificate.is_some_and(|certificate| certificate.condition("Ready", "True").is_some());
        match (self.certificate.and_then(Certificate::trouble), fault) {
            (Some((reason, message)), _) if !is_ready || !has_good_pair => {
                let message =
                    format!("Certificate {name} is not ready: {}. Describe it.", message.trim_end_matches('.'));
                Some(Verdict { type_: Issued, status: Truth::False, reason: reason.to_owned().into(), message })
            }
            (_, Some(fault)) => {
                let message = format!(
                    "Secret {name} is not used: {fault}. Repair the issuer, then set {}.",
                    annotation::CERT_ROTATION_REQUIRED_AT
                );
                Some(Verdict::fails(Issued, Issuing::IssuedUnusable, message))
            }
            _ if has_good_pair => None,
            _ => Some(Verdict::fails(
                Issued,
                Issuing::AwaitingCertManager,
                format!("Waiting for cert-manager to issue Certificate {name}."),
            )),
        }
    }

    /// A renewal that fails while the certificate is still good, as a sentence.
    pub fn setback(&self) -> Option<String> {
        let (reason, message) = self.certificate?.trouble()?;
        Some(format!(" The renewal of Certificate {} fails ({reason}): {message}", self.name))
    }

    fn blank(&self) -> Certificate {
        let mut blank = Certificate {
            api_version: Certificate::api_version(&()).into(),
            kind: Certificate::kind(&()).into(),
            ..Certificate::default()
        };
        (blank.metadata.namespace, blank.metadata.name) = (Some(self.namespace.into()), Some(self.name.into()));
        blank.set_annotation(annotation::CERT_ROTATION_SERVED, self.request);
        blank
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
    let others = certificate.conditions().filter(|condition| text(condition, "type") != "Issuing");
    let ObjectMeta { uid, resource_version, .. } = &certificate.metadata;
    json!({
        "metadata": {"uid": uid, "resourceVersion": resource_version},
        "status": {"conditions": others.chain([&issuing]).collect::<Vec<_>>()},
    })
}

fn text<'a>(condition: &'a Value, field: &str) -> &'a str {
    condition.get(field).and_then(Value::as_str).unwrap_or_default()
}
