//! Which release of the chart looks after the GridNetwork and the GridSites. They are
//! cluster-scoped, so every release sees them, but the identity is in the namespace of one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A release's claim to the GridNetwork.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    /// The release's namespace.
    pub namespace: String,
    /// 3 if it has an operator config or a real identity, else 2 if it serves every namespace, else 1 if it has a
    /// placeholder identity, else 0. Only a higher priority takes over.
    pub priority: i32,
}

/// What is in a release's identity Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdentityKind {
    Missing,
    Placeholder,
    Real,
}

impl Release {
    /// `is_confined` is whether it has `watchNamespaces`.
    pub fn new(
        namespace: &str,
        is_confined: bool,
        has_config: bool,
        identity: IdentityKind,
    ) -> Self {
        let priority = match identity {
            _ if has_config => 3,
            IdentityKind::Real => 3,
            _ if !is_confined => 2,
            IdentityKind::Placeholder => 1,
            IdentityKind::Missing => 0,
        };
        Self {
            namespace: namespace.into(),
            priority,
        }
    }
}
