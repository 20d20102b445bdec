//! Pods and workloads as the reflectors keep them: only the few fields that a rollout needs.

use std::borrow::Cow;
use std::sync::Arc;

use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use kube::api::{DynamicObject, ObjectMeta};
use operator::Kind;
use rollout::{Name, Pod, Workload, parse};
use serde::Deserialize;

use super::filter::label_name;

/// An API object that is read into one of `rollout`'s types.
pub trait Parsed: Kind {
    type As: PartialEq;

    /// `None` for a pod that has ended.
    fn parsed(&self) -> Option<&Arc<Self::As>>;

    /// Its workload, the Secrets and ConfigMaps that it uses, and a pod's labels.
    fn names(&self) -> impl Iterator<Item = Cow<'_, Name>>;
}

/// Declares a [`Parsed`] type for a kind. `$workload` is the field that names its workload.
macro_rules! parsed {
    ($name:ident, $kind:literal, $as:ty, $workload:ident, $labels:expr, $parse:expr) => {
        #[derive(Clone, Debug, Deserialize, kube::Resource)]
        #[resource(inherit = $kind)]
        #[serde(from = "DynamicObject")]
        pub struct $name {
            metadata: ObjectMeta,
            parsed: Option<Arc<$as>>,
        }

        impl From<DynamicObject> for $name {
            fn from(object: DynamicObject) -> Self {
                let parsed = $parse(&object).map(Arc::new);
                let ObjectMeta {
                    name,
                    namespace,
                    resource_version,
                    ..
                } = object.metadata;
                Self {
                    metadata: ObjectMeta {
                        name,
                        namespace,
                        resource_version,
                        ..ObjectMeta::default()
                    },
                    parsed,
                }
            }
        }

        impl Parsed for $name {
            type As = $as;

            fn parsed(&self) -> Option<&Arc<$as>> {
                self.parsed.as_ref()
            }

            fn names(&self) -> impl Iterator<Item = Cow<'_, Name>> {
                let uses = self.parsed.iter().flat_map(|it| &it.uses);
                let workload = self.parsed.iter().map(|it| &it.$workload);
                let labels = self.parsed.as_deref().into_iter().flat_map($labels);
                let names = uses.map(|it| &it.source).chain(workload);
                names.map(Cow::Borrowed).chain(labels.map(Cow::Owned))
            }
        }
    };
}

parsed!(ParsedPod, "core::Pod", Pod, workload, labels, parse::pod);
parsed!(
    Deployment,
    "apps::Deployment",
    Workload,
    name,
    |_| None,
    |it| { parse::workload("Deployment", it) }
);
parsed!(
    StatefulSet,
    "apps::StatefulSet",
    Workload,
    name,
    |_| None,
    |it| { parse::workload("StatefulSet", it) }
);
parsed!(
    DaemonSet,
    "apps::DaemonSet",
    Workload,
    name,
    |_| None,
    |it| { parse::workload("DaemonSet", it) }
);

fn labels(pod: &Pod) -> impl Iterator<Item = Name> {
    let labels = pod.network.labels.iter();
    labels.map(|label| label_name(&pod.workload.namespace, label))
}
