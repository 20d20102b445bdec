//! A Secret or ConfigMap as it is now, by the digests of its parts.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use pki::Crls;

use crate::model::Name;

/// A leaf, a bundle or another key, by its digests.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// Empty if it can't be read.
    pub sha256: String,
    /// For a leaf: the certificates after it, if there are any.
    pub chain: Option<String>,
    /// For a leaf: the key of its root CA, if that is known. For a bundle: its `additionalCAs`, if it has any.
    pub ca: Option<String>,
    /// No pod that started before this can have read it.
    pub issued_at: Option<Timestamp>,
    pub urgent_at: Option<Timestamp>,
    pub not_after: Option<Timestamp>,
    /// For a leaf: its serial number.
    pub serial: Option<String>,
}

/// The leaf or the bundle of a source, as it is now.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ContentState {
    /// This source has no such part.
    #[default]
    Unused,
    /// The Secret or ConfigMap doesn't exist.
    Missing,
    /// It fails its checks, or is someone else's.
    Invalid(Content),
    Valid(Content),
}

/// A key that is neither the pair nor the bundle.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherKey {
    pub digest: String,
    /// It has the leaf in it, as `tls-combined.pem` does, and so changed when the leaf did.
    pub holds_leaf: bool,
}

/// A Secret or ConfigMap that pods may use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    pub name: Name,
    /// Absent if it doesn't exist.
    pub uid: Option<String>,
    pub leaf: ContentState,
    pub bundle: ContentState,
    /// For one of `bundle.targets`: the keys that hold `bundle`.
    pub bundle_keys: Vec<String>,
    /// The names of all its keys.
    pub keys: BTreeSet<String>,
    pub other_keys: BTreeMap<String, OtherKey>,
    /// Those in its `ca.crl`. For a site's identity, those of the grid's CAs.
    pub crls: Crls,
    pub is_immutable: bool,
    /// Its leaf is being replaced by one from a new CA.
    pub is_reissuing: bool,
    /// These two are by the clock that dates pods too, cut to the second.
    pub created_at: Option<Timestamp>,
    pub written_at: Option<Timestamp>,
    /// From its issuer's annotation: when it last replaced other material.
    pub material_changed_at: Option<Timestamp>,
    /// From its issuer's annotation: the same for its bundle alone, if the leaf has changed since.
    pub bundle_changed_at: Option<Timestamp>,
    /// From its issuer's annotation: when it replaced material that was not from its CAs.
    pub ca_changed_at: Option<Timestamp>,
}

impl Source {
    /// Whether it is a bundle ConfigMap or one of `bundle.targets`, which every namespace that has opted in gets.
    pub(crate) fn is_bundle(&self) -> bool {
        self.name.kind == "ConfigMap" || !self.bundle_keys.is_empty()
    }
}
