//! Every label and annotation, the Secret keys and metrics that more than one program knows, and the rules for names.

use sha2::{Digest, Sha256};

/// Labels.
pub mod label {
    /// On every object that gridtls makes, with the value [`GRIDTLS`].
    pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
    /// The value of [`MANAGED_BY`].
    pub const GRIDTLS: &str = "gridtls";
    /// `true` on a Secret that may be used as a bundle for the signer.
    pub const SIGNER_BUNDLE: &str = "grid.praxis.fast/signer-bundle";
    /// On an invite Secret: the site that it is for.
    pub const SITE: &str = "grid.praxis.fast/site";
    /// With a source namespace after it, `true` on a namespace that takes bundles and certificates from there.
    pub const TRUST_PREFIX: &str = "trust.gridtls.dev/";
    /// `true` on a namespace whose objects may use `issuer.grid`.
    pub const GRID_ISSUER: &str = "issuer.gridtls.dev/grid";
    /// On what is made for a TelemetryTLS, in place of an owner reference: that object's UID.
    pub const OWNER_UID: &str = "gridtls.dev/ownerUid";
    /// `true` on an orphan that has [`super::annotation::USED_BY`], so that such orphans can be listed.
    pub const ORPHAN_IN_USE: &str = "gridtls.dev/orphanInUse";
}

/// Annotations.
pub mod annotation {
    /// Marks an object as ours, with the `<kind>/<namespace>/<name>` of its owner.
    pub const OWNER: &str = "gridtls.dev/owner";
    /// The `<namespace>/<name>` that we wrote an object under. A copy has the same value and another name.
    pub const WRITTEN_AS: &str = "gridtls.dev/writtenAs";
    /// On an orphan, which is a Secret or ConfigMap that its TelemetryTLS no longer asks for: who still uses it.
    pub const USED_BY: &str = "gridtls.dev/usedBy";
    /// On an orphan that stays although nothing uses it: when that was first seen.
    pub const UNUSED_SINCE: &str = "gridtls.dev/unusedSince";
    /// On Secret `<object>-ca`: `true` once anything has been seen to use the object's Secrets, bundles or CA.
    pub const WAS_USED: &str = "gridtls.dev/wasUsed";
    /// On Secret `<object>-ca`: the object's `minOverlap`, which is still needed after the object is deleted.
    pub const MIN_OVERLAP: &str = "gridtls.dev/minOverlap";
    /// On Secret `<object>-ca`: the deleted objects whose Secrets this one has taken over, as JSON.
    pub const PREDECESSORS: &str = "gridtls.dev/predecessors";
    /// On Secret `<object>-ca`: the cert-manager issuers that its Secrets are being handed over from, as JSON. On a
    /// TelemetryTLS: those that have its CA too.
    pub const OLD_ISSUERS: &str = "gridtls.dev/oldIssuers";
    /// On Secret `<object>-ca` of a user of a shared CA, or of the hub's: whose CA it has a copy of.
    pub const SHARED_CA: &str = "gridtls.dev/sharedCa";
    /// On Secret `<object>-ca`: the fingerprint of the last CA whose key was lost, so that each loss is told of once.
    pub const LOST_CA: &str = "gridtls.dev/lostCa";
    /// Each new value asks for new leaves, once.
    pub const CERT_ROTATION_REQUIRED_AT: &str = "gridtls.dev/certRotationRequiredAt";
    /// With an entry's name after it: each new value asks for a new leaf of that entry, once.
    pub const RENEW_ENTRY_PREFIX: &str = "renew.gridtls.dev/";
    /// Each new value asks for a new CA, once.
    pub const CA_ROTATION_REQUIRED_AT: &str = "gridtls.dev/caRotationRequiredAt";
    /// Each new value ends the present stage of a CA rotation.
    pub const ADVANCE_CA_ROTATION: &str = "gridtls.dev/advanceCaRotation";
    /// Each new value takes a CA rotation back to the old CA.
    pub const ABORT_CA_ROTATION: &str = "gridtls.dev/abortCaRotation";
    /// On a Secret: the value of [`CERT_ROTATION_REQUIRED_AT`] that its leaf was issued for.
    pub const CERT_ROTATION_SERVED: &str = "gridtls.dev/certRotationServed";
    /// On a Secret: the same for its entry's [`RENEW_ENTRY_PREFIX`].
    pub const ENTRY_RENEWAL_SERVED: &str = "gridtls.dev/entryRenewalServed";
    /// On the identity Secret: the SHA-256 of the token that enrolled it.
    pub const TOKEN_SHA256: &str = "gridtls.dev/tokenSha256";
    /// On the identity Secret: the fingerprint of a leaf that is a self-signed placeholder.
    pub const PLACEHOLDER: &str = "gridtls.dev/placeholder";
    /// On the identity Secret: the signer URL that the stored grid CA has verified.
    pub const SIGNER_VERIFIED: &str = "gridtls.dev/signerVerified";
    /// On the identity Secret: the `trustCheckSeconds` of the signer's last answer.
    pub const TRUST_CHECK_SECONDS: &str = "gridtls.dev/trustCheckSeconds";
    /// On a Secret or ConfigMap: when we last replaced its `tls.crt` or `ca.crt`. It tells a change from a first
    /// issuance where status has no earlier version to compare with.
    pub const MATERIAL_CHANGED_AT: &str = "gridtls.dev/materialChangedAt";
    /// On a Secret whose leaf has changed since its `ca.crt` did: when that did, or the epoch if it never has.
    pub const BUNDLE_CHANGED_AT: &str = "gridtls.dev/bundleChangedAt";
    /// On a Secret: when its leaf took the place of someone else's Secret, or filled an empty one.
    pub const CA_CHANGED_AT: &str = "gridtls.dev/caChangedAt";
    /// On a pod or pod template: the SHA-256 over the certificates and bundles that it uses.
    pub const TLS_HASH: &str = "gridtls.dev/tls-hash";
    /// On a reloaded pod: a short digest of each part that it was refreshed for, separated by commas. With only
    /// [`TLS_HASH`], a new leaf would cast doubt on its bundle too.
    pub const TLS_PARTS: &str = "gridtls.dev/tls-parts";
    /// On a workload: its rollout policy.
    pub const ROLLOUT: &str = "gridtls.dev/rollout";
    /// On a workload: its `onTrustChange`.
    pub const ROLLOUT_ON_TRUST_CHANGE: &str = "gridtls.dev/rollout-on-trust-change";
    /// On a GridNetwork: the namespace of the release that is to look after it.
    pub const RELEASE_NAMESPACE: &str = "gridtls.dev/releaseNamespace";
    /// On a Secret or bundle: those of `rollout.consumers` that read it, as `<kind> <namespace>/<name>`, separated by
    /// commas.
    pub const CONSUMERS: &str = "gridtls.dev/consumers";
    /// On a Secret that is to outlive its owner.
    pub const RETAIN: &str = "gridtls.dev/retain";
    /// On someone else's Secret or ConfigMap: the name of the TelemetryTLS that is to take it over.
    pub const ADOPT: &str = "gridtls.dev/adopt";
    /// On a Secret: the fingerprint of a leaf from an earlier issuer, which is served until its successor is trusted.
    pub const ADOPTED_LEAF: &str = "gridtls.dev/adoptedLeaf";
    /// On a Secret: the alias that its keystore had when it was handed over, and keeps while its entry names none.
    pub const ADOPTED_ALIAS: &str = "gridtls.dev/adoptedAlias";
    /// On a Secret or ConfigMap: a digest of each key that we wrote in another format, and of what it was made from.
    pub const FORMATS: &str = "gridtls.dev/formats";
    /// On a Secret: its `ca.crl` is ours.
    pub const CRL: &str = "gridtls.dev/crl";
    /// On a Secret: the labels and annotations that came from its `secretTemplate`.
    pub const SECRET_TEMPLATE: &str = "gridtls.dev/secretTemplate";
    /// On a webhook configuration, a CRD or an APIService: the `<namespace>/<name>` of a TelemetryTLS.
    pub const INJECT_CA_FROM: &str = "gridtls.dev/inject-ca-from";
    /// On a bundle: the keys beside `ca.crt` that are ours, so that one can go without touching what others added.
    pub const ENDPOINTS: &str = "gridtls.dev/endpoints";
    /// On one of `bundle.targets`: the keys that hold the bundle, separated by spaces.
    pub const BUNDLE_KEYS: &str = "gridtls.dev/bundleKeys";
    /// On a Service, Ingress or Gateway: who is to issue its certificates. See [`crate::shim::issuer`].
    pub const ISSUER: &str = "gridtls.dev/issuer";
    /// On such a Service: the name of its Secret.
    pub const SECRET_NAME: &str = "gridtls.dev/secret-name";
    /// On a cert-manager Certificate: the CAs that it was last asked to renew under.
    pub const RENEWED_FOR_CA: &str = "gridtls.dev/renewedForCa";
    /// On a cert-manager Certificate: a digest of our last correction of its spec, and of the generation it was made to.
    pub const SPEC_CORRECTED: &str = "gridtls.dev/specCorrected";
    /// On a Secret with a hub's CAs: the fingerprints of those that were retired. The hub may still have a site on record
    /// with one, and a site never trusts one again.
    pub const RETIRED_CAS: &str = "gridtls.dev/retiredCas";
    /// On a site's Secret with the grid's CAs: until when a change of them may wait for the identity's next renewal.
    pub const UNHURRIED_UNTIL: &str = "gridtls.dev/unhurriedUntil";
    /// On a CA's Secret on the hub: the fingerprints of the CAs that are to be retired, to lock a revoked site out.
    pub const LOCK_OUT: &str = "gridtls.dev/lockOut";
    /// On a SiteEnrollment: its own UID. One with any other value was restored from a backup.
    pub const RECORD_UID: &str = "gridtls.dev/recordUid";
    /// On an invite's Secret: when its token expires, so that a restore doesn't give the token a new lifetime.
    pub const EXPIRES_AT: &str = "gridtls.dev/expiresAt";
    /// On a Lease: the watches that the API server forbids its holder, as a JSON list of `[kind, namespace]`. The
    /// namespace of a cluster-wide watch is empty.
    pub const FORBIDDEN_WATCHES: &str = "gridtls.dev/forbiddenWatches";
    /// cert-manager's mark on a Secret that it writes.
    pub const CERT_MANAGER_CERTIFICATE: &str = "cert-manager.io/certificate-name";
    /// On such a Secret: the name of its issuer.
    pub const CERT_MANAGER_ISSUER_NAME: &str = "cert-manager.io/issuer-name";
    /// On such a Secret: the kind of its issuer.
    pub const CERT_MANAGER_ISSUER_KIND: &str = "cert-manager.io/issuer-kind";
}

/// Keys of Secrets and ConfigMaps.
pub mod key {
    /// A leaf, and any chain after it.
    pub const TLS_CRT: &str = "tls.crt";
    /// The leaf's private key.
    pub const TLS_KEY: &str = "tls.key";
    /// One CA or several.
    pub const CA_CRT: &str = "ca.crt";
    /// The CRL of each CA in `ca.crt`.
    pub const CA_CRL: &str = "ca.crl";
    /// The identity that the last renewal replaced.
    pub const PREVIOUS_CRT: &str = "previous.crt";
    /// The key, then the chain.
    pub const COMBINED_PEM: &str = "tls-combined.pem";
    /// The key and the chain, as PKCS#12.
    pub const KEYSTORE: &str = "keystore.p12";
    /// The CAs, as PKCS#12.
    pub const TRUSTSTORE: &str = "truststore.p12";
    /// In Secret `<object>-ca`: the CAs that were last read from `bundle.additionalCAs`.
    pub const ADDITIONAL_CRT: &str = "additional.crt";
    /// An invite's token.
    pub const TOKEN: &str = "token";
    /// In an invite's Secret on the hub: the manifests to apply on the site.
    pub const JOIN: &str = "join.yaml";
    /// The private half of an auth key.
    pub const PRIVATE_KEY: &str = "privateKey";
    /// The public half of an auth key.
    pub const PUBLIC_KEY: &str = "publicKey";
    /// The key of a renewal that is under way.
    pub const ROTATE_KEY: &str = "rotate.key";
    /// The request of a renewal that is under way.
    pub const ROTATE_CSR: &str = "rotate.csr";
}

/// The name and the help text of each metric that more than one program exports.
pub mod metric {
    pub const CERTIFICATE_EXPIRY: &str = "gridtls_certificate_expiry_timestamp_seconds";
    pub const CERTIFICATE_EXPIRY_HELP: &str = "When the certificate in a Secret expires";
    pub const CERTIFICATE_DUE: &str = "gridtls_certificate_due_timestamp_seconds";
    pub const CERTIFICATE_DUE_HELP: &str = "When the certificate in a Secret is due to be replaced";
}

/// The type of a Secret with a leaf and its key.
pub const TLS_SECRET_TYPE: &str = "kubernetes.io/tls";

/// The type of the Secret that holds an enrollment's progress.
pub const PENDING_ENROLLMENT_SECRET_TYPE: &str = "gridtls.dev/pending-enrollment";

/// The longest name of a Secret, a ConfigMap and most other kinds.
pub const MAX_NAME: usize = 253;

/// The longest DNS label, and the longest label value.
pub const MAX_LABEL: usize = 63;

/// The schema pattern of a DNS label.
pub const DNS_LABEL_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// The schema pattern of a key of a Secret.
pub(crate) const DATA_KEY_PATTERN: &str = r"^[-._a-zA-Z0-9]+$";

/// The schema pattern of a DNS name, and so of most objects' names.
pub const DNS_NAME_PATTERN: &str =
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// Whether a request annotation has a value that is not the one that was last served.
pub fn is_requested(request: Option<&str>, served: Option<&str>) -> bool {
    request.is_some() && request != served
}

/// Some names in a sentence: the first ten, and how many more there are.
pub fn listed(names: &[String]) -> String {
    listed_with_more(names, 0)
}

/// The same, where `unnamed` others are only counted.
pub fn listed_with_more(names: &[String], unnamed: usize) -> String {
    let (first, rest) = names.split_at_checked(10).unwrap_or((names, &[]));
    match rest.len() + unnamed {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// `stem` and `suffix` joined, in at most `max` bytes. A stem that must be cut gets a digest, so names stay distinct.
pub fn derived(stem: &str, suffix: &str, max: usize) -> String {
    if stem.len() + suffix.len() <= max {
        return format!("{stem}{suffix}");
    }
    let digest = digest(stem);
    let room = max.saturating_sub(suffix.len() + digest.len() + 1);
    let kept = stem
        .get(..stem.floor_char_boundary(room))
        .unwrap_or_default();
    format!("{}-{digest}{suffix}", kept.trim_end_matches(['-', '.']))
}

/// A DNS label that stands for the name of an object. One with dots gets a digest, so labels stay distinct.
pub fn label_of(name: &str) -> String {
    let suffix = name.contains('.').then(|| format!("-{}", digest(name)));
    derived(
        &name.replace('.', "-"),
        &suffix.unwrap_or_default(),
        MAX_LABEL,
    )
}

/// Ten hex digits that stand for the text in a name.
pub fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text)).chars().take(10).collect()
}

/// Whether the text is a lower-case DNS label.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_name_part(text)
}

/// Whether Kubernetes takes the text as the name of a Secret or a ConfigMap.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= MAX_NAME && text.split('.').all(is_name_part)
}

fn is_name_part(text: &str) -> bool {
    let allowed = text
        .bytes()
        .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-');
    allowed && !text.is_empty() && !text.starts_with('-') && !text.ends_with('-')
}
