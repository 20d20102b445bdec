//! The kinds of object that use a certificate or a CA by naming it or holding a copy, with no pod that mounts it.

mod object;
mod parse;
#[cfg(test)]
mod tests;

use kube::api::{ApiResource, GroupVersionKind};
use shared_api::MetadataExt;
use shared_api::names::annotation::ROLLOUT;
use shared_api::workloads::Policy;

pub use self::object::Object;
pub use self::parse::{CaBundle, Reference};
use crate::model::Name;

/// One of [`KINDS`].
pub struct Kind {
    pub kind: &'static str,
    pub plural: &'static str,
    pub group: &'static str,
    /// The first that is served counts.
    pub versions: &'static [&'static str],
    pub scope: Scope,
    /// Whether it comes from a CRD, which may not be installed.
    pub is_optional: bool,
    references: fn(&Object) -> Vec<Reference>,
}

/// Where an object of a kind is, and what it can name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// It has no namespace, and holds a `caBundle`.
    Cluster,
    /// It names what is in its own namespace.
    Namespace,
    /// It may name what is in another.
    AnyNamespace,
}

/// The kind of a CRD.
pub const DEFINITION: &str = "CustomResourceDefinition";

const WEBHOOKS: Kind = Kind {
    kind: "ValidatingWebhookConfiguration",
    plural: "validatingwebhookconfigurations",
    group: "admissionregistration.k8s.io",
    versions: &["v1"],
    scope: Scope::Cluster,
    is_optional: false,
    references: parse::webhooks,
};

const MONITORS: Kind = Kind {
    kind: "ServiceMonitor",
    plural: "servicemonitors",
    group: "monitoring.coreos.com",
    versions: &["v1"],
    scope: Scope::Namespace,
    is_optional: true,
    references: parse::monitor,
};

/// Every such kind. cert-rotation-controller waits for them, the clean-up keeps what they use, and `scan` lists them.
pub static KINDS: [Kind; 9] = [
    WEBHOOKS,
    Kind {
        kind: "MutatingWebhookConfiguration",
        plural: "mutatingwebhookconfigurations",
        ..WEBHOOKS
    },
    Kind {
        kind: DEFINITION,
        plural: "customresourcedefinitions",
        group: "apiextensions.k8s.io",
        references: parse::conversion,
        ..WEBHOOKS
    },
    Kind {
        kind: "APIService",
        plural: "apiservices",
        group: "apiregistration.k8s.io",
        references: parse::api_service,
        ..WEBHOOKS
    },
    Kind {
        kind: "Ingress",
        plural: "ingresses",
        group: "networking.k8s.io",
        versions: &["v1"],
        scope: Scope::Namespace,
        is_optional: false,
        references: parse::ingress,
    },
    Kind {
        kind: "Gateway",
        plural: "gateways",
        group: "gateway.networking.k8s.io",
        versions: &["v1"],
        scope: Scope::AnyNamespace,
        is_optional: true,
        references: parse::gateway,
    },
    Kind {
        kind: "BackendTLSPolicy",
        plural: "backendtlspolicies",
        group: "gateway.networking.k8s.io",
        versions: &["v1", "v1alpha3"],
        scope: Scope::Namespace,
        is_optional: true,
        references: parse::backend_policy,
    },
    MONITORS,
    Kind {
        kind: "PodMonitor",
        plural: "podmonitors",
        ..MONITORS
    },
];

/// What is kept of an object of one of [`KINDS`].
#[derive(Clone, Debug, PartialEq)]
pub struct Referrer {
    pub name: Name,
    /// It is annotated with the policy `None`.
    pub is_left_alone: bool,
    pub references: Vec<Reference>,
}

impl Kind {
    /// The kind in each of its versions.
    pub fn resources(&self) -> impl Iterator<Item = ApiResource> {
        self.versions.iter().map(|version| {
            let kind = GroupVersionKind::gvk(self.group, version, self.kind);
            ApiResource::from_gvk_with_plural(&kind, self.plural)
        })
    }

    /// `None` for an object that uses no certificate and no CA.
    pub fn read(&self, object: &Object) -> Option<Referrer> {
        let policy = object
            .annotation(ROLLOUT)
            .and_then(|it| it.trim().parse().ok());
        let references = (self.references)(object);
        (!references.is_empty()).then(|| Referrer {
            name: self.name_of(object),
            is_left_alone: policy == Some(Policy::None),
            references,
        })
    }

    pub fn name_of(&self, object: &Object) -> Name {
        Name::of(self.kind, &object.metadata)
    }

    /// A page is held in memory whole, and a CRD may have a megabyte.
    pub fn page_size(&self) -> u32 {
        match self.kind {
            DEFINITION => 1,
            _ => 50,
        }
    }
}

impl Referrer {
    /// The Secrets and ConfigMaps that it names.
    pub fn sources(&self) -> impl Iterator<Item = &Name> {
        self.references.iter().filter_map(Reference::source)
    }

    pub fn ca_bundles(&self) -> impl Iterator<Item = &CaBundle> {
        self.references.iter().filter_map(|it| match it {
            Reference::CaBundle(bundle) => Some(bundle),
            Reference::Listener { .. } | Reference::Read(_) | Reference::Copied { .. } => None,
        })
    }
}
