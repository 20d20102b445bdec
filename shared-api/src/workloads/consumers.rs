//! `rollout.consumers`: those that read a Secret through the API, which nothing else in the cluster shows.

use kube::Resource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::annotation::CONSUMERS;
use crate::names::{DNS_LABEL_PATTERN, DNS_NAME_PATTERN};
use crate::{MetadataExt, Name};

/// A consumer that mounts nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.service) != has(self.workload)",
    "message": "a consumer takes either service or workload",
}, {
    "rule": "!has(self.service) || has(self.entry)",
    "message": "a consumer with a service needs the entry that its pods serve",
}]))]
pub struct DeclaredConsumer {
    /// A Service in the namespace of the entry's Secret, whose pods read that Secret and follow its changes. A handshake
    /// with each pod must show the certificate. They are never restarted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ConsumerService>,
    /// A workload that keeps what it has read. It is restarted as if it mounted that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<ConsumerWorkload>,
    /// The entry of `certificates` whose Secret it reads. Without one, a workload counts as reading every Secret and
    /// bundle in the object's namespace and in its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub entry: Option<String>,
}

/// One port of a Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConsumerService {
    /// The Service's name.
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub name: String,
    /// The Service's port, by number or by name. It may be left out if the Service has one port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<crate::Port>,
    /// How a TLS handshake begins on that port: `tls`, the default, or `postgres`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
}

/// A Deployment, StatefulSet or DaemonSet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConsumerWorkload {
    /// The workload's kind.
    #[schemars(extend("enum" = ["Deployment", "StatefulSet", "DaemonSet"]))]
    pub kind: String,
    /// The workload's name.
    #[schemars(length(max = 253), regex(pattern = DNS_NAME_PATTERN))]
    pub name: String,
    /// The workload's namespace, if it is not the object's. That must have the label
    /// `trust.gridtls.dev/<this namespace>=true`, and the workload the annotation `gridtls.dev/rollout`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = DNS_LABEL_PATTERN))]
    pub namespace: Option<String>,
}

/// How a TLS handshake begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tls,
    Postgres,
}

impl DeclaredConsumer {
    /// The Service or workload. `namespace` is the object's, and `secret_namespace` that of the entry's Secret.
    pub fn name(&self, namespace: &str, secret_namespace: &str) -> Name {
        match (&self.service, &self.workload) {
            (Some(service), _) => Name::new("Service", secret_namespace, &service.name),
            (_, Some(it)) => Name::new(
                &it.kind,
                it.namespace.as_deref().unwrap_or(namespace),
                &it.name,
            ),
            (None, None) => Name::default(),
        }
    }

    /// Whether it reads a Secret or bundle in `source_namespace`. `entry` is the one that has that Secret.
    pub fn reads(&self, namespace: &str, source_namespace: &str, entry: Option<&str>) -> bool {
        match &self.entry {
            Some(named) => entry == Some(named),
            None => {
                source_namespace == namespace
                    || source_namespace == self.name(namespace, source_namespace).namespace
            }
        }
    }

    /// Notes on a Secret or bundle which of `all` read it. The spec may be gone when the clean-up needs to know.
    pub fn note(all: &[Self], namespace: &str, entry: Option<&str>, source: &mut impl Resource) {
        let source_namespace = source.meta().namespace.clone().unwrap_or_default();
        let readers = all
            .iter()
            .filter(|it| it.reads(namespace, &source_namespace, entry));
        let names =
            Vec::from_iter(readers.map(|it| it.name(namespace, &source_namespace).to_string()));
        let value = (!names.is_empty()).then(|| names.join(","));
        source.set_annotation(CONSUMERS, value.as_deref());
    }

    /// Those that [`Self::note`] has put in this value of the annotation.
    pub fn noted(value: Option<&str>) -> impl Iterator<Item = Name> {
        value.unwrap_or_default().split(',').filter_map(Name::parse)
    }
}
