//! A CA that one object offers, and objects in other namespaces use.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::core::{Selector, SelectorExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{DNS_LABEL_PATTERN, DNS_NAME_PATTERN};

/// Who may use a CA, and for which names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SharedWith {
    /// The namespaces whose objects may use it, by their labels. `{}` selects all.
    pub namespace_selector: NamespaceSelector,
    /// Names that a namespace may have beside its own, which are those of its Services and its SPIFFE IDs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub allowed_names: Vec<Grant>,
}

/// A label selector.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceSelector {
    /// Labels that a namespace must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    match_labels: BTreeMap<String, String>,
    /// Requirements that its labels must meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    match_expressions: Vec<Requirement>,
}

impl NamespaceSelector {
    /// The label that every namespace has, with its name.
    const NAME: &str = "kubernetes.io/metadata.name";

    /// Selects these namespaces and no other.
    pub fn of_names(names: impl IntoIterator<Item = String>) -> Self {
        Self {
            match_labels: BTreeMap::new(),
            match_expressions: vec![Requirement {
                key: Self::NAME.into(),
                operator: "In".into(),
                values: Some(names.into_iter().collect()),
            }],
        }
    }

    /// The namespaces that it selects, if it is of that form.
    pub fn names(&self) -> Option<&[String]> {
        let names = self.match_expressions.first()?.values.as_deref()?;
        (*self == Self::of_names(names.to_vec())).then_some(names)
    }
}

/// A requirement on one label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values, and Exists and DoesNotExist take none",
}]))]
struct Requirement {
    /// The label's key.
    key: String,
    /// How the label relates to `values`.
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist"]))]
    operator: String,
    /// The values, for `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    values: Option<Vec<String>>,
}

/// Names for one namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    /// The namespace of the objects that may ask for them.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub namespace: String,
    /// DNS names, addresses, URIs, common names and organizations. `*.example.com` stands for itself, and for each name
    /// with one label in place of the `*`.
    #[schemars(length(min = 1, max = 100), inner(length(min = 1, max = 255)))]
    pub names: Vec<String>,
}

/// The TelemetryTLS that offers a CA.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SharedIssuer {
    /// Its namespace.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub namespace: String,
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
}

/// Whose CA an object uses, if other objects use that CA too. It is the value of `gridtls.dev/sharedCa`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CaOwner {
    Object(SharedIssuer),
    Hub,
}

impl CaOwner {
    const HUB: &str = "the hub";

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        if text == Self::HUB {
            return Some(Self::Hub);
        }
        let (namespace, name) = text.strip_prefix("TelemetryTLS ")?.split_once('/')?;
        Some(Self::Object(SharedIssuer {
            namespace: namespace.into(),
            name: name.into(),
        }))
    }

    /// The TelemetryTLS, unless it is the hub.
    pub fn object(&self) -> Option<&SharedIssuer> {
        match self {
            Self::Object(object) => Some(object),
            Self::Hub => None,
        }
    }
}

impl std::fmt::Display for CaOwner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Object(object) => object.fmt(f),
            Self::Hub => f.write_str(Self::HUB),
        }
    }
}

impl SharedWith {
    /// The names that are granted to that namespace.
    pub fn names_for(&self, namespace: &str) -> Vec<String> {
        let grants = self.allowed_names.iter();
        let grants = grants.filter(|grant| grant.namespace == namespace);
        grants.flat_map(|grant| grant.names.clone()).collect()
    }

    /// Whether the offer is for a namespace with these labels.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let own = self.namespace_selector.clone();
        let requirements =
            own.match_expressions
                .into_iter()
                .map(|it| meta::LabelSelectorRequirement {
                    key: it.key,
                    operator: it.operator,
                    values: it.values,
                });
        let selector = Selector::try_from(meta::LabelSelector {
            match_labels: Some(own.match_labels),
            match_expressions: Some(requirements.collect()),
        });
        selector.is_ok_and(|selector| selector.matches(labels))
    }
}

impl std::fmt::Display for SharedIssuer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TelemetryTLS {}/{}", self.namespace, self.name)
    }
}
