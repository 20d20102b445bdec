//! The Secrets and ConfigMaps that a spec names and we only read, and `ResolvedRefs`.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator::ApiError;
use pki::{Authority, Bundle, Ca, Chain, SigningCa, keystore};
use shared_api::ConditionType::ResolvedRefs;
use shared_api::names::key;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{
    AdditionalCa, CaSecretRef, IssuerChoice, PasswordRef, TelemetryTLS, trust_label,
};
use shared_api::{DesiredCondition, SecretData};
use tls_secrets::TlsSecret;

use super::observe::Snapshot;
use super::renewal::leaf_spec;
use crate::caches::Readers;
use crate::children::{Child, ChildKind};

/// With a truststore of the same CAs, this leaves a ConfigMap below its limit of 1 MiB.
const MAX_ADDITIONAL_BYTES: usize = 500_000;

/// Those that exist, by name. All are in the object's namespace.
#[derive(Default)]
pub struct References {
    pub secrets: BTreeMap<String, Arc<Secret>>,
    pub config_maps: BTreeMap<String, Arc<ConfigMap>>,
}

/// What the references hold.
pub struct Resolved {
    /// The CA in `caSecretRef`, unless it can't be used.
    pub named_ca: Option<Authority>,
    pub additional_cas: Bundle,
    pub condition: DesiredCondition,
}

/// All that the spec names.
pub fn named_by(object: &TelemetryTLS) -> Vec<Child> {
    let mut secrets = Vec::new();
    let mut config_maps = Vec::new();
    match object.issuer() {
        IssuerChoice::OwnCa(name) => secrets.push(name),
        issuer => secrets.extend(issuer.ca_secret_ref().map(|it| it.name.as_str())),
    }
    secrets.extend(password_refs(object).map(|it| it.name.as_str()));
    for source in object.additional_cas() {
        secrets.extend(source.secret_ref.iter().map(|it| it.name.as_str()));
        config_maps.extend(source.config_map_ref.iter().map(|it| it.name.as_str()));
    }
    let child = |kind| move |name| Child::new(kind, object.namespace_name(), name);
    let secrets = secrets.into_iter().map(child(ChildKind::Secret));
    secrets
        .chain(config_maps.into_iter().map(child(ChildKind::ConfigMap)))
        .collect()
}

pub fn password_refs(object: &TelemetryTLS) -> impl Iterator<Item = &PasswordRef> {
    let entries = object.spec.certificates.iter();
    let keystores = entries.filter_map(|entry| entry.formats.as_ref()?.pkcs12.as_ref());
    keystores
        .map(|it| &it.password_secret_ref)
        .chain(object.bundle_password_ref())
}

impl References {
    pub async fn read(readers: &Readers<'_>, named: Vec<Child>) -> Result<Self, ApiError> {
        let mut read = Self::default();
        for Child {
            kind,
            namespace,
            name,
        } in named
        {
            if kind == ChildKind::Secret {
                let secret = readers.secrets.get(&namespace, &name).await?;
                read.secrets.extend(secret.map(|it| (name, it)));
            } else {
                let config_map = readers.config_maps.get(&namespace, &name).await?;
                read.config_maps.extend(config_map.map(|it| (name, it)));
            }
        }
        Ok(read)
    }

    /// An error is `ResolvedRefs`, here and below.
    pub fn password(&self, reference: &PasswordRef) -> Result<&str, DesiredCondition> {
        let PasswordRef { name, key } = reference;
        let bytes = self.secret_value(name, key, "the passwordSecretRef")?;
        let password = str::from_utf8(bytes)
            .ok()
            .filter(|it| keystore::is_password(it));
        password.ok_or_else(|| {
            let message = format!(
                "The password in key {key} of Secret {name} is not all printable ASCII, which Java needs. Replace it, and see that no line break follows it."
            );
            unresolved(Input::PasswordInvalid, message)
        })
    }

    fn secret_value(&self, name: &str, key: &str, role: &str) -> Result<&[u8], DesiredCondition> {
        let value = self.secrets.get(name).map(|secret| secret.bytes(key));
        value
            .filter(|it| !it.is_empty())
            .ok_or_else(|| not_found("Secret", name, key, role))
    }

    fn cas_in_secret(
        &self,
        reference: &CaSecretRef,
        role: &str,
    ) -> Result<Bundle, DesiredCondition> {
        parse_cas(
            "Secret",
            reference,
            self.secret_value(&reference.name, &reference.key, role)?,
        )
    }

    fn additional_cas(&self, source: &AdditionalCa) -> Result<Bundle, DesiredCondition> {
        const ROLE: &str = "one of additionalCAs";
        if let Some(reference) = &source.secret_ref {
            return self.cas_in_secret(reference, ROLE);
        }
        let Some(reference @ CaSecretRef { name, key }) = &source.config_map_ref else {
            return Ok(Bundle::default());
        };
        let pem = self
            .config_maps
            .get(name)
            .and_then(|it| it.data.as_ref()?.get(key));
        let pem = pem.ok_or_else(|| not_found("ConfigMap", name, key, ROLE))?;
        parse_cas("ConfigMap", reference, pem.as_bytes())
    }
}

pub fn resolve(snapshot: &Snapshot, now: Timestamp) -> Resolved {
    let object = &snapshot.object;
    let references = &snapshot.references;
    let named = match object.issuer() {
        IssuerChoice::OwnCa(name) => Some(own_ca(snapshot, name, now)),
        issuer => issuer.ca_secret_ref().map(|reference| {
            references
                .cas_in_secret(reference, "the caSecretRef")
                .map(Authority::from)
        }),
    };
    let (named_ca, ca_failure) = match named.transpose() {
        Ok(ca) => (ca, None),
        Err(failure) => (None, Some(failure)),
    };
    let (additional_cas, additional_failure) = additional_cas(snapshot);
    let not_offered = snapshot
        .sharing
        .refusal
        .as_ref()
        .map(|(reason, message)| unresolved(*reason, message.clone()));
    let damaged = snapshot.damaged_ca().map(|damage| {
        unresolved(
            Input::CaUnreadable,
            format!("{damage} Write the whole CA there, as PEM."),
        )
    });
    let not_opted_in = snapshot.not_opted_in.first().map(|leaf| {
        let message = format!(
            "Namespace {} has not opted in to certificate {}. Label it {}=true.",
            leaf.namespace,
            leaf.name,
            trust_label(object.namespace_name())
        );
        unresolved(Input::NamespaceNotTrusting, message)
    });
    let condition = ca_failure
        .or(not_offered)
        .or(damaged)
        .or_else(|| password_refs(object).find_map(|it| references.password(it).err()))
        .or(additional_failure)
        .or(not_opted_in)
        .unwrap_or_else(|| {
            DesiredCondition::new_true(ResolvedRefs, "Everything that the spec names is there.")
        });
    Resolved {
        named_ca,
        additional_cas,
        condition,
    }
}

/// The user's own CA, if clients will accept its leaves.
fn own_ca(snapshot: &Snapshot, name: &str, now: Timestamp) -> Result<Authority, DesiredCondition> {
    let value = |key| {
        snapshot
            .references
            .secret_value(name, key, "the caSecretRef")
    };
    let refused = |reason, cause: String| {
        unresolved(
            reason,
            format!("The CA in Secret {name} is not used: {cause}. Correct that Secret."),
        )
    };
    let unreadable = |error: pki::Error| refused(Input::CaUnreadable, error.to_string());
    let pem = value(key::TLS_CRT)?;
    let ca = Ca::from_pem(pem, value(key::TLS_KEY)?).map_err(unreadable)?;
    let mut given = Bundle::from_pem(pem).map_err(unreadable)?;
    if let Ok(pem) = value(key::CA_CRT) {
        given = given.union(&Bundle::from_pem(pem).unwrap_or_default());
    }
    let chain = Chain::of_ca(ca.certificate(), &given, now);
    if let Some(ca) = chain.iter().find(|ca| !ca.is_current(now)) {
        let cause = match now < ca.not_before() {
            true => format!("{} is not valid before {}", ca.subject(), ca.not_before()),
            false => format!("{} expired at {}", ca.subject(), ca.not_after()),
        };
        return Err(refused(Input::CaExpired, cause));
    }
    let top = chain.top();
    if !top.is_root() {
        let cause = format!(
            "{} is an intermediate, and its issuer {} is in neither tls.crt nor ca.crt",
            top.subject(),
            top.issuer()
        );
        return Err(refused(Input::CaUnusable, cause));
    }

    let signing = SigningCa { ca, chain };
    let authority = Authority::from(signing.clone());
    let stored = snapshot
        .ca
        .as_ref()
        .and_then(|secret| secret.authorities().ok());
    if stored.is_some_and(|stored| stored.trusted().any(|it| *it == authority)) {
        return Ok(authority);
    }
    for entry in &snapshot.entries {
        signing
            .try_issuing(&leaf_spec(&snapshot.object, None, &entry.leaf), now)
            .map_err(|error| {
                let cause = format!(
                    "clients would refuse certificate {}, because {error}",
                    entry.leaf.name
                );
                refused(Input::CaUnusable, cause)
            })?;
    }
    Ok(authority)
}

/// While a source can't be read, no CA that was read before is dropped.
fn additional_cas(snapshot: &Snapshot) -> (Bundle, Option<DesiredCondition>) {
    let stored = || {
        snapshot
            .ca
            .as_deref()
            .map(Secret::additional_cas)
            .unwrap_or_default()
    };
    let mut all = Bundle::default();
    let mut failure = None;
    for source in snapshot.object.additional_cas() {
        match snapshot.references.additional_cas(source) {
            Ok(cas) => all = all.union(&cas),
            Err(condition) => failure = failure.or(Some(condition)),
        }
    }
    if failure.is_some() {
        all = all.union(&stored());
    }
    if all.to_pem().len() > MAX_ADDITIONAL_BYTES {
        let message =
            "additionalCAs hold more than 500 kB, which is too much for a ConfigMap. Remove some.";
        return (
            stored(),
            Some(unresolved(Input::CaUnreadable, message.into())),
        );
    }
    (all, failure)
}

fn parse_cas(kind: &str, reference: &CaSecretRef, pem: &[u8]) -> Result<Bundle, DesiredCondition> {
    let CaSecretRef { name, key } = reference;
    Bundle::from_pem(pem).map_err(|error| {
        unresolved(
            Input::CaUnreadable,
            format!("Key {key} of {kind} {name} is no CA: {error}. Replace it."),
        )
    })
}

fn not_found(kind: &str, name: &str, key: &str, role: &str) -> DesiredCondition {
    unresolved(
        Input::RefNotFound,
        format!("{kind} {name}, {role}, is missing or lacks {key}. Create it."),
    )
}

fn unresolved(reason: Input, message: String) -> DesiredCondition {
    DesiredCondition::new_false(ResolvedRefs, reason, message)
}
