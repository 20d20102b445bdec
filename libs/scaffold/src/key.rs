//! What an object is known by.

use std::fmt;
use std::sync::Arc;

use kube::api::ObjectMeta;

use crate::Labels;

/// An object's namespace and name. Many indexes hold each key, so its clones share one text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    /// Of a namespaced object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    /// Of a cluster-scoped object.
    pub fn cluster(name: &str) -> Self {
        Self::new("", name)
    }

    /// Of the object with that metadata.
    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    /// The name, without the namespace.
    pub fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }

    /// The labels that name this object in a metric.
    pub fn labels(&self, kind: &str) -> Labels {
        vec![
            ("kind", kind.into()),
            ("namespace", self.namespace().into()),
            ("name", self.name().into()),
        ]
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.strip_prefix('/').unwrap_or(&self.0))
    }
}
