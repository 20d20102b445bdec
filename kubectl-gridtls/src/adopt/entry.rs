//! A Certificate's spec, as an entry of a TelemetryTLS.

use jiff::SignedDuration;
use pki::keystore::{OLDEST_JAVA, UNNAMED_ALIAS};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use shared_api::{GoDuration, Name, names};

/// cert-manager's default.
const DEFAULT_DURATION: SignedDuration = SignedDuration::from_hours(90 * 24);
/// These have the same name and meaning on an entry.
const SAME: [&str; 5] = [
    "commonName",
    "dnsNames",
    "ipAddresses",
    "uris",
    "secretTemplate",
];
/// These only say how cert-manager goes about its work.
const WITHOUT_EFFECT: [&str; 2] = ["revisionHistoryLimit", "encodeUsagesInRequest"];

/// The settings of a Certificate that have no counterpart.
#[derive(Debug, Default, PartialEq)]
pub struct Lost {
    /// Keys of the Secret that would go stale.
    pub formats: Vec<String>,
    /// Parts of the certificate or its key, which a peer may check.
    pub contents: Vec<String>,
    /// Encodings, which nearly every program reads in either form.
    pub encodings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    secret_name: String,
    issuer_ref: IssuerRef,
    duration: Option<GoDuration>,
    renew_before: Option<GoDuration>,
    renew_before_percentage: Option<u8>,
    #[serde(rename = "isCA")]
    pub is_ca: bool,
    usages: Vec<String>,
    private_key: PrivateKey,
    subject: Map<String, Value>,
    keystores: std::collections::BTreeMap<String, Keystore>,
    additional_output_formats: Vec<OutputFormat>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IssuerRef {
    name: String,
    kind: String,
    group: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PrivateKey {
    algorithm: Option<String>,
    size: Option<u32>,
    encoding: Option<String>,
    rotation_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Keystore {
    create: bool,
    password_secret_ref: Option<Value>,
    profile: Option<String>,
}

#[derive(Deserialize)]
struct OutputFormat {
    #[serde(rename = "type")]
    type_: String,
}

impl Spec {
    /// The lifetime, and the age at renewal if the Certificate gives one.
    pub fn schedule(&self) -> (SignedDuration, Option<SignedDuration>) {
        let validity = self.duration.map_or(DEFAULT_DURATION, GoDuration::get);
        let share = self
            .renew_before_percentage
            .map(|percent| validity / 100 * i32::from(percent));
        let before = self.renew_before.map(GoDuration::get).or(share);
        (
            validity,
            before
                .filter(|it| it.is_positive() && *it < validity)
                .map(|it| validity - it),
        )
    }

    /// The issuer of a Certificate in that namespace. One of another API group has that group in its kind.
    pub fn issuer(&self, namespace: &str) -> Name {
        let IssuerRef { name, kind, group } = &self.issuer_ref;
        match (group.as_str(), kind.as_str()) {
            ("" | "cert-manager.io", "" | "Issuer") => Name::new("Issuer", namespace, name),
            ("" | "cert-manager.io", kind) => Name::new(kind, "", name),
            (group, kind) => Name::new(&format!("{kind}.{group}"), "", name),
        }
    }

    /// The entry, and the fields that it leaves out.
    pub fn to_entry(&self, certificate: &str) -> (Value, Lost) {
        let mut entry = Map::new();
        let mut lost = Lost::default();
        entry.insert("name".into(), names::label_of(certificate).into());
        entry.insert("secretName".into(), self.secret_name.as_str().into());
        for (field, value) in &self.others {
            if is_empty(value) || WITHOUT_EFFECT.contains(&field.as_str()) {
                continue;
            }
            match SAME.contains(&field.as_str()) {
                true => drop(entry.insert(field.clone(), carried_over(field, value.clone()))),
                false => lost.contents.push(field.clone()),
            }
        }
        for (field, value) in &self.subject {
            if field == "organizations" {
                entry.insert(field.clone(), value.clone());
            } else if !is_empty(value) {
                lost.contents.push(format!("subject.{field}"));
            }
        }
        let mut usages = std::collections::BTreeSet::new();
        for usage in &self.usages {
            match usage.as_str() {
                "server auth" => usages.extend(["Server"]),
                "client auth" => usages.extend(["Client"]),
                "digital signature" | "signing" | "key encipherment" => {}
                other => lost.contents.push(format!("the usage {other:?}")),
            }
        }
        // With neither, cert-manager's leaf is good for both. An entry's is only if it has a host's name.
        if usages.is_empty() && !self.has("dnsNames") && !self.has("ipAddresses") {
            usages.extend(["Server", "Client"]);
        }
        if !usages.is_empty() {
            entry.insert("usages".into(), json!(usages));
        }
        entry.extend(
            self.private_key
                .key_algorithm(&mut lost)
                .map(|it| ("keyAlgorithm".into(), it.into())),
        );
        let formats = self.formats(&mut lost);
        if !formats.is_empty() {
            entry.insert("formats".into(), formats.into());
        }
        (entry.into(), lost)
    }

    fn has(&self, field: &str) -> bool {
        self.others.get(field).is_some_and(|it| !is_empty(it))
    }

    fn formats(&self, lost: &mut Lost) -> Map<String, Value> {
        let mut formats = Map::new();
        for format in &self.additional_output_formats {
            if format.type_ == "CombinedPEM" {
                formats.insert("combinedPem".into(), true.into());
            } else {
                lost.formats
                    .push(format!("the output format {}", format.type_));
            }
        }
        for (kind, keystore) in self.keystores.iter().filter(|(_, it)| it.create) {
            match (kind.as_str(), &keystore.password_secret_ref) {
                ("pkcs12", Some(password)) => {
                    let pkcs12 = json!({"passwordSecretRef": password, "alias": UNNAMED_ALIAS});
                    formats.insert("pkcs12".into(), pkcs12);
                    let profile = keystore.profile.as_deref().unwrap_or("LegacyRC2");
                    if profile.starts_with("Legacy") {
                        lost.encodings.push(format!(
                            "The keystores will have AES-256 in place of legacy ciphers, which takes {OLDEST_JAVA}, or later"
                        ));
                    }
                }
                ("pkcs12", None) => lost
                    .formats
                    .push("a keystore whose password is in no Secret".into()),
                _ => lost.formats.push(format!("keystores.{kind}")),
            }
        }
        formats
    }
}

/// An entry's DNS names are in lower case, and its Secret has no label or annotation of cert-manager's.
fn carried_over(field: &str, mut value: Value) -> Value {
    match (field, &mut value) {
        ("dnsNames", Value::Array(names)) => {
            for name in names {
                *name = name.as_str().map(str::to_lowercase).into();
            }
        }
        ("secretTemplate", Value::Object(parts)) => {
            for marks in parts.values_mut().filter_map(Value::as_object_mut) {
                marks.retain(|key, _| !key.contains("cert-manager.io/"));
            }
        }
        _ => {}
    }
    value
}

/// Whether the field has no effect. Charts often write such values.
fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == "" || *value == json!([]) || *value == json!({})
}

impl PrivateKey {
    fn key_algorithm(&self, lost: &mut Lost) -> Option<String> {
        if self.encoding.as_deref() != Some("PKCS8") {
            lost.encodings
                .push("tls.key will be PKCS#8 in place of PKCS#1".into());
        }
        if self.rotation_policy.as_deref() == Some("Never") {
            lost.contents
                .push("privateKey.rotationPolicy (each certificate has a new key)".into());
        }
        match (self.algorithm.as_deref().unwrap_or("RSA"), self.size) {
            ("RSA", None) => Some("RSA2048".into()),
            ("RSA", Some(bits @ (2048 | 3072 | 4096))) => Some(format!("RSA{bits}")),
            ("ECDSA", None | Some(256)) => Some("P256".into()),
            ("ECDSA", Some(384)) => Some("P384".into()),
            _ => {
                lost.contents
                    .push("privateKey.algorithm at that size (the key will be P-256)".into());
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_carried_over_or_named() {
        let spec = Spec::deserialize(json!({
            "secretName": "web", "issuerRef": {"name": "ca"}, "dnsNames": ["A"], "duration": "100h", "renewBeforePercentage": 25,
            "usages": ["client auth", "digital signature", "code signing"], "emailAddresses": ["a@b"], "newField": 1,
            "subject": {"organizations": ["o"], "countries": ["NL"]}, "revisionHistoryLimit": 1,
            "privateKey": {"algorithm": "ECDSA", "size": 384, "rotationPolicy": "Never"},
            "keystores": {"jks": {"create": true}, "pkcs12": {"create": true, "passwordSecretRef": {"name": "p", "key": "k"}}},
            "additionalOutputFormats": [{"type": "CombinedPEM"}, {"type": "DER"}],
        }))
        .unwrap();
        let (entry, lost) = spec.to_entry("web-shop");
        let formats = json!({"combinedPem": true, "pkcs12": {"passwordSecretRef": {"name": "p", "key": "k"}, "alias": "1"}});
        assert_eq!(
            entry,
            json!({"name": "web-shop", "secretName": "web", "dnsNames": ["a"], "organizations": ["o"], "usages": ["Client"], "keyAlgorithm": "P384", "formats": formats})
        );
        shared_api::telemetry::CertificateEntry::deserialize(entry).unwrap();
        let contents = [
            "emailAddresses",
            "newField",
            "subject.countries",
            "code signing",
            "rotationPolicy",
        ];
        for (lost, named) in [
            (lost.formats, &["DER", "jks"][..]),
            (lost.contents, &contents),
            (lost.encodings, &["PKCS#1", "legacy"]),
        ] {
            assert_eq!(lost.len(), named.len());
            assert!(
                lost.iter()
                    .zip(named)
                    .all(|(lost, name)| lost.contains(name)),
                "{lost:?}"
            );
        }
        assert_eq!(spec.schedule().1, Some(SignedDuration::from_hours(75)));
    }

    #[test]
    fn a_setting_that_matches_ours_is_not_named_and_both_usages_are_kept() {
        let pkcs12 = json!({"create": true, "profile": "Modern2023", "passwordSecretRef": {"name": "p", "key": "k"}});
        let spec = Spec::deserialize(json!({
            "secretName": "peer", "uris": ["spiffe://a/b"], "emailAddresses": [], "subject": {"countries": []},
            "privateKey": {"encoding": "PKCS8", "rotationPolicy": "Always"}, "keystores": {"pkcs12": pkcs12},
        }))
        .unwrap();
        let (entry, lost) = spec.to_entry("peer");
        assert_eq!(lost, Lost::default());
        assert_eq!(entry["usages"], json!(["Client", "Server"]));
    }
}
