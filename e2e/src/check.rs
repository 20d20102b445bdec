//! The rules that hold after every scenario: one writer for each condition, silence at rest, and no key let out.

use crate::api::Api;
use crate::{Cluster, Object, Result, ensure, eventually, throughout};

const KINDS: [&str; 7] = [
    "GridNetwork",
    "GridSite",
    "TelemetryTLS",
    "IngressTLS",
    "SiteInvite",
    "SiteEnrollment",
    "GridCA",
];

/// The header of a PEM key: as text, in base64 as a Secret's JSON has it, in hex, and as `Debug` prints bytes.
/// These also find a key that has been replaced since.
const KEY_HEADERS: [&str; 4] = [
    "PRIVATE KEY-----",
    "LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0t",
    "50524956415445204b45592d",
    "80, 82, 73, 86, 65, 84, 69, 32, 75, 69, 89, 45",
];

pub fn rules(cluster: &Cluster) -> Result<()> {
    eventually(|| cluster.stays_quiet(2))?;
    let mut objects = Vec::new();
    for kind in KINDS {
        objects.extend(cluster.list_if_defined(kind)?);
    }
    objects.iter().try_for_each(one_writer_each)?;

    let mut secrets = Vec::from(KEY_HEADERS.map(String::from));
    for secret in cluster.list("Secret")? {
        for key in [
            "tls.key",
            "next.key",
            "previous.tls.key",
            "rotate.key",
            "privateKey",
            "token",
        ] {
            let (plain, encoded) = (
                secret.data(key),
                secret["data"][key].as_str().unwrap_or_default().to_owned(),
            );
            // Later lines hold the public key, which certificates have too.
            secrets.extend(
                plain
                    .lines()
                    .filter(|line| !line.starts_with('-'))
                    .take(2)
                    .map(Into::into)
                    .chain([encoded])
                    .filter(|text| text.len() >= 40),
            );
        }
    }
    let mut public: Vec<_> = cluster
        .sandbox
        .logs()
        .into_iter()
        .filter(|(name, _)| name.ends_with("controller") || name == "signer")
        .collect();
    let readable = [objects, cluster.list("Event")?, cluster.list("ConfigMap")?].concat();
    public.extend(
        readable
            .iter()
            .map(|object| (object.id(), object.to_string())),
    );
    for (name, text) in public {
        ensure!(
            !secrets.iter().any(|secret| text.contains(secret)),
            "{name} holds a key or a token"
        );
        ensure!(!text.contains("panicked"), "{name} panicked");
    }
    Ok(())
}

/// The table of docs/architecture.md, written out so that it doesn't depend on the code that it checks.
fn writer(kind: &str, condition: &str) -> &'static str {
    match (kind, condition) {
        ("SiteInvite" | "SiteEnrollment" | "GridCA", _) => "gridtls-signer",
        ("GridNetwork", "Accepted" | "ResolvedRefs" | "Enrolled") => "gridtls-enrollment",
        ("GridNetwork", "RotationOnSchedule") => "gridtls-renewal",
        (_, "Accepted" | "ResolvedRefs" | "Issued" | "BundlePublished" | "Delivered") => {
            "gridtls-telemetry-tls"
        }
        (
            _,
            "IdentityValid" | "CertificatesValid" | "WorkloadsCurrent" | "Connected"
            | "RotationOnSchedule",
        ) => "gridtls-cert-rotation",
        (_, "CaInjected") => "gridtls-ca-injector",
        _ => "gridtls-rollup",
    }
}

fn one_writer_each(object: &Object) -> Result<()> {
    let managed = object.items("/metadata/managedFields");
    for condition in object.items("/status/conditions") {
        let (type_, key) = (
            condition.text("/type"),
            format!("k:{{\"type\":{}}}", condition["type"]),
        );
        let owning = managed
            .iter()
            .filter(|entry| !entry["fieldsV1"]["f:status"]["f:conditions"][&key].is_null());
        let owners: Vec<_> = owning.map(|entry| entry.text("/manager")).collect();
        ensure!(
            owners == [writer(object.text("/kind"), type_)],
            "{type_} of {} is owned by {owners:?}",
            object.id()
        );
    }
    Ok(())
}

impl Api {
    /// The API server's own count of write requests, refused and empty ones too, but for Leases.
    pub fn writes(&self) -> Result<Vec<String>> {
        let metrics = self.text("/metrics")?;
        let is_write = |line: &&str| {
            ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
                .iter()
                .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
        };
        let counted = metrics
            .lines()
            .filter(|line| line.starts_with("apiserver_request_total{"))
            .filter(is_write);
        Ok(counted
            .filter(|line| !line.contains("resource=\"leases\""))
            .map(Into::into)
            .collect())
    }

    /// Fails if anything but a Lease is written in that time.
    pub fn stays_quiet(&self, seconds: u64) -> Result<()> {
        let before = self.writes()?;
        ensure!(!before.is_empty(), "the API server counts no writes at all");
        throughout(seconds, || Ok(()))?;
        let more: Vec<_> = self
            .writes()?
            .into_iter()
            .filter(|line| !before.contains(line))
            .collect();
        ensure!(more.is_empty(), "it is not quiet: {more:#?}");
        Ok(())
    }

    /// Waits until things have come to rest, then fails if anything is written in that time.
    pub fn rests(&self, seconds: u64) -> Result<()> {
        eventually(|| self.stays_quiet(3))?;
        // A retry that has backed off may come at any moment.
        if seconds == 0 {
            return Ok(());
        }
        self.stays_quiet(seconds)
    }
}
