//! How a release claims the GridNetwork, in its status.

use serde_json::json;

use crate::MetadataExt;
use crate::grid::GridNetwork;
use crate::names::annotation;
use crate::release::Release;
use crate::status::{Apply, apply_body};

/// Any controller of the identity may write the claim, so it has a field manager of its own.
const FIELD_MANAGER: &str = "gridtls-release";

impl Release {
    /// Whether the network is this release's, or will be once [`Self::claim`] is applied.
    pub fn may_own(&self, network: &GridNetwork) -> bool {
        if let Some(chosen) = network.annotation(annotation::RELEASE_NAMESPACE) {
            return chosen == self.namespace;
        }
        let Some(status) = &network.status else {
            return true;
        };
        match &status.release {
            Some(owner) => owner.namespace == self.namespace || owner.priority < self.priority,
            // An older version makes no claim, but it reports the identity that it has.
            None => self.priority > 0 || status.identity.is_none(),
        }
    }

    /// The apply that records this release as the owner, if it may be and that is not on record.
    pub fn claim(&self, latest: &GridNetwork) -> Vec<Apply> {
        let owner = latest
            .status
            .as_ref()
            .and_then(|status| status.release.as_ref());
        let is_recorded =
            owner.is_some_and(|it| it.namespace == self.namespace && it.priority >= self.priority);
        if is_recorded || !self.may_own(latest) {
            return Vec::new();
        }
        vec![(
            FIELD_MANAGER,
            apply_body(latest, json!({"release": self}), true),
        )]
    }
}

impl GridNetwork {
    /// The namespace of the release that looks after it, if one has been chosen.
    pub fn release_namespace(&self) -> Option<&str> {
        let claimed = || Some(self.status.as_ref()?.release.as_ref()?.namespace.as_str());
        self.annotation(annotation::RELEASE_NAMESPACE)
            .or_else(claimed)
    }
}
