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
use shared_api::{ConditionStatus, DesiredCondition, MetadataExt, SecretData};

use crate::write::{Change, Owner, Write};

/// On a Certificate: the CAs that it was last asked to renew under.
const RENEWED_FOR: &str = "gridtls.dev/renewedForCa";

/// On a Certificate: a digest of our last correction of its spec, and of the generation that it was made to.
const CORRECTED: &str = "gridtls.dev/specCorrected";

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
    fn trouble(&self) -> Option<(&str, &str)> {
        let said = self
            .condition("Issuing", "False")
            .or(self.condition("Ready", "False"))?;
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
    pub fn place(&self) -> Result<Option<Write>, DesiredCondition> {
        let Self {
            owner,
            name,
            certificate: held,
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
        if held.is_some_and(|held| !owner.owns(held)) {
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
        if held.is_none() && self.secret.is_some_and(is_foreign) {
            return fails(
                Issuing::SecretForeign,
                format!(
                    "Secret {name} is someone else's. Delete it, or choose another secretName."
                ),
            );
        }

        let mut wanted = held.cloned().unwrap_or_else(|| self.blank());
        self.adopt(&mut wanted);
        if !self.is_overridden() {
            set_fields(&mut wanted.spec, &self.own_fields());
        }
        if let Some(held) = held.filter(|held| held.spec != wanted.spec) {
            wanted.set_annotation(CORRECTED, Some(&self.correction(held)));
        }
        if held != Some(&wanted) {
            return Ok(Some(Write::new(Change::Certificate(wanted.into()), None)));
        }

        // An issuance that is under way may have begun before the request.
        if wanted.condition("Issuing", "True").is_some() {
            return Ok(None);
        }
        for (mark, request) in [
            (annotation::CERT_ROTATION_SERVED, self.request),
            (RENEWED_FOR, self.renew_for.as_deref()),
        ] {
            if names::is_requested(request, wanted.annotation(mark)) {
                wanted.set_annotation(mark, request);
            }
        }
        let event = Event::normal(
            IssuingEvent::RenewalRequested,
            format!("Asked cert-manager to renew Certificate {name}."),
        );
        Ok((held != Some(&wanted)).then(|| Write::new(Change::Renew(wanted.into()), [event])))
    }

    /// The write that makes cert-manager's Secret go with the owner, if it needs one.
    pub fn adopt_secret(&self) -> Option<Write> {
        let secret = self.secret.filter(|secret| self.owner.owns(*secret))?;
        let mut adopted = secret.clone();
        self.adopt(&mut adopted);
        (adopted != *secret).then(|| Write::new(Change::Secret(adopted.into()), None))
    }

    /// `Issued`, unless all is well. `fault` is what is wrong with the pair in the Secret, if there is one.
    pub fn verdict(&self, fault: Option<&str>, has_good_pair: bool) -> Option<DesiredCondition> {
        let name = self.name;
        let overrides = self.overrides().unwrap_or_default();
        let is_ready = self
            .certificate
            .is_some_and(|certificate| certificate.condition("Ready", "True").is_some());
        match (self.certificate.and_then(Certificate::trouble), fault) {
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
            (_, Some(fault)) => {
                let message = format!(
                    "Secret {name} is not used: {fault}. Repair the issuer, then set {}.{overrides}",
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
    pub fn setback(&self) -> Option<String> {
        match self.certificate?.trouble() {
            Some((reason, message)) => Some(format!(
                " The renewal of Certificate {} fails ({reason}): {message}",
                self.name
            )),
            None => self.overrides(),
        }
    }

    /// The fields of the spec that are ours. Whoever else writes the Certificate may add any others, at any depth.
    fn own_fields(&self) -> Map<String, Value> {
        let template = json!({"labels": {label::MANAGED_BY: label::GRIDTLS}, "annotations": {annotation::OWNER: self.owner.mark}});
        let mut fields = self.spec.as_object().cloned().unwrap_or_default();
        fields.insert("secretName".into(), self.name.into());
        fields.insert("secretTemplate".into(), template);
        fields
    }

    /// A policy may insist on its own value for the label, so one that is there stays.
    fn adopt(&self, object: &mut impl Resource) {
        let managed_by = object.label(label::MANAGED_BY).map(String::from);
        self.owner.adopt(object, false);
        if let Some(managed_by) = managed_by {
            object.set_label(label::MANAGED_BY, &managed_by);
        }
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
        self.certificate
            .is_some_and(|held| held.annotation(CORRECTED) == Some(&self.correction(held)))
    }

    /// The fields to which admission gives other values than ours, as a sentence.
    fn overrides(&self) -> Option<String> {
        let held = self.certificate.filter(|_| self.is_overridden())?;
        let mut wanted = held.spec.clone();
        set_fields(&mut wanted, &self.own_fields());
        wanted.retain(|name, value| held.spec.get(name) != Some(value));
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
        blank.set_annotation(annotation::CERT_ROTATION_SERVED, self.request);
        blank
    }
}

/// Whether someone made the Secret empty, for an issuer to fill, and it can be filled.
pub fn is_fillable(secret: &Secret) -> bool {
    let is_for_tls = matches!(
        secret.type_.as_deref(),
        None | Some("Opaque" | names::TLS_SECRET_TYPE)
    );
    secret.is_stub() && is_for_tls && secret.immutable != Some(true)
}

/// Sets `fields` in `target`, and leaves every other field as it is. A null or an empty list removes one.
fn set_fields(target: &mut Map<String, Value>, fields: &Map<String, Value>) {
    for (name, value) in fields {
        if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
            target.remove(name);
        } else if let (Some(Value::Object(inner)), Value::Object(fields)) =
            (target.get_mut(name), value)
        {
            set_fields(inner, fields);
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

#[cfg(test)]
mod tests {
    use shared_api::new_secret;

    use super::*;

    /// An API server with one Certificate, and an admission policy that changes whatever is written.
    struct Server {
        owner: Owner,
        certificate: Option<Certificate>,
        secret: Option<Secret>,
        policy: Value,
    }

    impl Server {
        fn new(policy: Value) -> Self {
            let owner = Owner::of(
                &new_secret("n", "owner", "Opaque"),
                "IngressTLS/n/owner".into(),
            );
            Self {
                owner,
                certificate: None,
                secret: None,
                policy,
            }
        }

        fn order<'a>(&'a self, request: &'a str) -> Order<'a> {
            Order {
                owner: &self.owner,
                namespace: "n",
                name: "tls",
                spec: json!({
                    "issuerRef": {"name": "ca"},
                    "dnsNames": ["a"],
                    "commonName": null,
                    "ipAddresses": [],
                    "privateKey": {"rotationPolicy": "Always"},
                }),
                request: Some(request),
                renew_for: None,
                is_installed: true,
                certificate: self.certificate.as_ref(),
                secret: self.secret.as_ref(),
            }
        }

        fn store(&mut self, mut certificate: Certificate) {
            if let Some(spec) = self.policy["spec"].as_object() {
                set_fields(&mut certificate.spec, spec);
            }
            if let Some(value) = self.policy["managedBy"].as_str() {
                certificate.set_label(label::MANAGED_BY, value);
            }
            if self
                .certificate
                .as_ref()
                .is_none_or(|held| held.spec != certificate.spec)
            {
                *certificate.metadata.generation.get_or_insert(0) += 1;
            }
            self.certificate = Some(certificate);
        }

        /// Makes writes until there is none, and returns what each was.
        fn settle(&mut self, request: &str) -> Vec<&'static str> {
            let mut made = Vec::new();
            while let Some(write) = self.order(request).place().unwrap() {
                let (what, certificate) = match write.change {
                    Change::Certificate(certificate) => ("write", certificate),
                    Change::Renew(certificate) => ("renew", certificate),
                    _ => panic!("it wrote something else"),
                };
                made.push(what);
                assert!(made.len() < 5, "it never converges under {}", self.policy);
                self.store(*certificate);
            }
            made
        }
    }

    #[test]
    fn what_a_policy_adds_is_left_alone() {
        let policies = [
            json!({"spec": {"privateKey": {"algorithm": "RSA", "size": 4096}, "revisionHistoryLimit": 1}}),
            json!({"spec": {"secretTemplate": {"labels": {"team": "a"}, "annotations": {"backup": "no"}}}}),
            json!({"spec": {"issuerRef": {"group": "cert-manager.io"}}}),
            json!({"managedBy": "platform"}),
        ];
        for policy in policies {
            let mut server = Server::new(policy);
            assert_eq!(server.settle("1"), ["write"]);
            assert_eq!(server.settle("2"), ["renew"]);
            assert_eq!(server.order("2").setback(), None);
        }
    }

    #[test]
    fn what_a_policy_overrides_is_tried_once_and_named() {
        let policies = [
            (json!({"commonName": "a", "ipAddresses": ["::1"]}), None),
            (
                json!({"privateKey": {"rotationPolicy": "Never"}}),
                Some("spec.privateKey"),
            ),
            (json!({"dnsNames": ["a", "b"]}), Some("spec.dnsNames")),
        ];
        for (spec, named) in policies {
            let mut server = Server::new(json!({"spec": spec}));
            assert_eq!(server.settle("1"), ["write", "write"]);
            assert_eq!(server.settle("2"), ["renew"]);
            let expected = named
                .map(|field| format!(" An admission policy overrides {field} of Certificate tls."));
            assert_eq!(server.order("2").setback(), expected);
        }
    }

    #[test]
    fn an_edit_of_our_fields_is_undone_each_time() {
        for policy in [json!({}), json!({"spec": {"commonName": "a"}})] {
            let mut server = Server::new(policy);
            server.settle("1");
            for _ in 0..2 {
                let mut edited = server.certificate.clone().unwrap();
                edited.spec.insert("dnsNames".into(), json!(["edited"]));
                server.store(edited);
                server.settle("1");
                assert_eq!(
                    server.certificate.as_ref().unwrap().spec["dnsNames"],
                    json!(["a"])
                );
            }
        }
    }

    #[test]
    fn an_empty_secret_is_filled_if_it_can_be() {
        let mut stub = new_secret("n", "tls", names::TLS_SECRET_TYPE);
        stub.put("tls.crt", "");
        let mut used = stub.clone();
        used.put("tls.key", "theirs");
        let immutable = Secret {
            immutable: Some(true),
            ..stub.clone()
        };
        let token = new_secret("n", "tls", "kubernetes.io/service-account-token");
        for (secret, is_filled) in [
            (stub, true),
            (used, false),
            (immutable, false),
            (token, false),
        ] {
            let server = Server {
                secret: Some(secret),
                ..Server::new(json!({}))
            };
            assert_eq!(server.order("1").place().is_ok(), is_filled);
        }
    }
}
