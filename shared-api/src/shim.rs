//! The annotation `gridtls.dev/issuer`, and the TelemetryTLS that shim-controller keeps for it.

use kube::Resource;

use crate::names::{self, annotation};
use crate::telemetry::{BuiltInIssuer, GridIssuer, Issuer, SharedIssuer};
use crate::{MetadataExt, Name};

/// The kinds that may have the annotation.
pub const KINDS: [&str; 3] = ["Service", "Ingress", "Gateway"];

/// Reads the annotation's value: `builtIn`, `grid`, or the `<namespace>/<name>` of a shared CA.
pub fn issuer(value: &str) -> Option<Issuer> {
    let mut issuer = Issuer::default();
    match value.trim() {
        "builtIn" => issuer.built_in = Some(BuiltInIssuer::default()),
        "grid" => issuer.grid = Some(GridIssuer {}),
        owner => {
            let (namespace, name) = owner.split_once('/')?;
            let is_valid = names::is_dns_label(namespace) && names::is_object_name(name);
            issuer.shared = Some(is_valid.then(|| SharedIssuer {
                namespace: namespace.into(),
                name: name.into(),
            })?);
        }
    }
    Some(issuer)
}

/// The name of the TelemetryTLS for an annotated object, such as `web-service`.
pub fn object_name(annotated: &Name) -> String {
    let suffix = format!("-{}", annotated.kind.to_lowercase());
    names::derived(&annotated.name, &suffix, names::MAX_NAME)
}

/// That TelemetryTLS's value of `gridtls.dev/owner`.
pub fn owner_id(annotated: &Name) -> String {
    format!(
        "{}/{}/{}",
        annotated.kind, annotated.namespace, annotated.name
    )
}

/// The annotated object that a TelemetryTLS was made for. A copy under another name was made for none.
pub fn made_for(object: &impl Resource) -> Option<Name> {
    let (kind, rest) = object.annotation(annotation::OWNER)?.split_once('/')?;
    let (namespace, name) = rest.split_once('/')?;
    let annotated = Name::new(kind, namespace, name);
    let meta = object.meta();
    let is_its = KINDS.contains(&kind)
        && meta.namespace.as_deref() == Some(namespace)
        && meta.name == Some(object_name(&annotated));
    is_its.then_some(annotated)
}
