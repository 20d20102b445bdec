//! The Secrets and ConfigMaps that a spec names, and that we only read. A fault in one makes `ResolvedRefs` false.

use std::collections::BTreeMap;
use std::sync::Arc;

use issuer::references::{cas_in_secret, not_found, parse_cas, secret_value, unresolved};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator::ApiError;
use pki::{Bundle, keystore};
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{AdditionalCa, CaSecretRef, PasswordRef, TelemetryTLS};
use shared_api::{DesiredCondition, SecretData};

use crate::children::{Child, ChildKind};
use crate::cluster::Cluster;

/// With a truststore of the same CAs, this leaves a ConfigMap below its limit of 1 MiB.
const MAX_ADDITIONAL_BYTES: usize = 500_000;
/// The sources may be larger, since comments and duplicates are dropped. No more than this is read or parsed.
const MAX_SOURCE_BYTES: usize = 2_000_000;

/// The named Secrets and ConfigMaps that exist, by name. All are in the object's namespace.
#[derive(Default)]
pub struct References {
    secrets: BTreeMap<String, Arc<Secret>>,
    config_maps: BTreeMap<String, Arc<ConfigMap>>,
}

/// All that the spec names.
pub fn named_by(object: &TelemetryTLS) -> Vec<Child> {
    [additional_sources(object), other_secrets(object)].concat()
}

/// The issuer's CA, and the passwords.
fn other_secrets(object: &TelemetryTLS) -> Vec<Child> {
    let secret = |name: &str| Child::new(ChildKind::Secret, object.namespace_name(), name);
    let mut named = Vec::from_iter(issuer::of(object).ca_secret().map(secret));
    named.extend(password_refs(object).map(|it| secret(&it.name)));
    named
}

/// What `bundle.additionalCAs` names.
pub fn additional_sources(object: &TelemetryTLS) -> Vec<Child> {
    let child = |kind, it: &CaSecretRef| Child::new(kind, object.namespace_name(), &it.name);
    let mut named = Vec::new();
    for source in object.additional_cas() {
        named.extend(
            source
                .secret_ref
                .iter()
                .map(|it| child(ChildKind::Secret, it)),
        );
        named.extend(
            source
                .config_map_ref
                .iter()
                .map(|it| child(ChildKind::ConfigMap, it)),
        );
    }
    named
}

pub fn password_refs(object: &TelemetryTLS) -> impl Iterator<Item = &PasswordRef> {
    let entries = object.spec.certificates.iter();
    let keystores = entries.filter_map(|entry| entry.formats.as_ref()?.pkcs12.as_ref());
    keystores
        .map(|it| &it.password_secret_ref)
        .chain(object.bundle_password_ref())
}

impl References {
    pub async fn read(cluster: &impl Cluster, object: &TelemetryTLS) -> Result<Self, ApiError> {
        let mut read = Self::default();
        for child in other_secrets(object) {
            read.add(cluster, child).await?;
        }
        for child in additional_sources(object) {
            if !read.has_large_sources(object) {
                read.add(cluster, child).await?;
            }
        }
        Ok(read)
    }

    async fn add(&mut self, cluster: &impl Cluster, child: Child) -> Result<(), ApiError> {
        if child.kind == ChildKind::Secret {
            let secret = cluster.secret(&child.namespace, &child.name).await?;
            self.secrets.extend(secret.map(|it| (child.name, it)));
        } else {
            let config_map = cluster.config_map(&child.namespace, &child.name).await?;
            self.config_maps
                .extend(config_map.map(|it| (child.name, it)));
        }
        Ok(())
    }

    /// Whether those of `additionalCAs` that have been read are over the limit.
    fn has_large_sources(&self, object: &TelemetryTLS) -> bool {
        let mut size = 0;
        for source in object.additional_cas() {
            if let Some(CaSecretRef { name, key }) = &source.secret_ref {
                size += self.secret(name).map_or(0, |it| it.bytes(key).len());
            }
            if let Some(reference) = &source.config_map_ref {
                size += self.text(reference).map_or(0, str::len);
            }
        }
        size > MAX_SOURCE_BYTES
    }

    /// That key of a ConfigMap.
    fn text(&self, reference: &CaSecretRef) -> Option<&str> {
        let data = self.config_maps.get(&reference.name)?.data.as_ref()?;
        Some(data.get(&reference.key)?)
    }

    pub fn secret(&self, name: &str) -> Option<&Secret> {
        self.secrets.get(name).map(Arc::as_ref)
    }

    pub fn password(&self, reference: &PasswordRef) -> Result<&str, DesiredCondition> {
        let PasswordRef { name, key } = reference;
        let bytes = secret_value(self.secret(name), name, key, "the passwordSecretRef")?;
        let password = str::from_utf8(bytes).ok();
        password.filter(|it| keystore::is_password(it)).ok_or_else(|| {
            let message = format!(
                "The password in key {key} of Secret {name} is not all printable ASCII, which Java needs. Replace it, and see that no line break follows it."
            );
            unresolved(Input::PasswordInvalid, message)
        })
    }

    /// The CAs of `bundle.additionalCAs`, and the first fault. `stored` are those that were read before. While a source
    /// can't be read, none of those is dropped.
    pub fn additional_cas(
        &self,
        object: &TelemetryTLS,
        stored: Bundle,
    ) -> (Bundle, Option<DesiredCondition>) {
        if self.has_large_sources(object) {
            let message = "The sources of additionalCAs are over the limit of 2 MB, and at most 500 kB of CAs are taken from them. Remove some.";
            return (stored, Some(unresolved(Input::CaUnreadable, message)));
        }
        let mut all = Bundle::default();
        let mut failure = None;
        for source in object.additional_cas() {
            match self.cas_of(source) {
                Ok(cas) => all = all.union(&cas),
                Err(condition) => failure = failure.or(Some(condition)),
            }
        }
        if failure.is_some() {
            all = all.union(&stored);
        }
        if all.to_pem().len() > MAX_ADDITIONAL_BYTES {
            let message = "additionalCAs hold more than 500 kB, which is too much for a ConfigMap. Remove some.";
            return (stored, Some(unresolved(Input::CaUnreadable, message)));
        }
        (all, failure)
    }

    fn cas_of(&self, source: &AdditionalCa) -> Result<Bundle, DesiredCondition> {
        const ROLE: &str = "one of additionalCAs";
        if let Some(reference) = &source.secret_ref {
            return cas_in_secret(self.secret(&reference.name), reference, ROLE);
        }
        let Some(reference @ CaSecretRef { name, key }) = &source.config_map_ref else {
            return Ok(Bundle::default());
        };
        let pem = self.text(reference);
        let pem = pem.ok_or_else(|| not_found("ConfigMap", name, key, ROLE))?;
        parse_cas("ConfigMap", reference, pem.as_bytes())
    }
}
