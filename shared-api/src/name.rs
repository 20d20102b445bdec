//! How status names another object.

use std::fmt;

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

/// A Secret, ConfigMap or consumer. As text it is `<kind> <namespace>/<name>`, or `<kind> <name>` if it has no namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl Name {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            kind: kind.into(),
            name: name.into(),
        }
    }

    /// That of the object with this metadata.
    pub fn of(kind: &str, meta: &ObjectMeta) -> Self {
        let namespace = meta.namespace.as_deref().unwrap_or_default();
        Self::new(kind, namespace, meta.name.as_deref().unwrap_or_default())
    }

    /// Reads what `Display` wrote of an object in a namespace.
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once(' ')?;
        let (namespace, name) = rest.split_once('/')?;
        Some(Self::new(kind, namespace, name))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}
