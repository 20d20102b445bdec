//! What our Secrets hold, whose they are, and where they may go. It does no I/O.
//!
//! - [`TlsSecret`] reads and writes the certificates and keys of a Secret.
//! - [`formats`] adds keystores and the like, and [`template`] labels and annotations.
//! - [`Owner`] says whether an object is ours, and marks it so.
//! - [`namespaces`] says which namespaces have opted in to what another publishes.
//! - [`targets`] reads the ConfigMaps and Secrets of `bundle.targets`.
//! - [`migrations`] reads the marks that an earlier release left.

pub mod formats;
mod layout;
pub mod limits;
pub mod migrations;
mod mountable;
pub mod namespaces;
mod owner;
pub mod targets;
pub mod template;

pub use layout::{
    TlsSecret, cas_in, expected, expected_of_adopted, expected_of_ingress, identity_kind, usages,
};
pub use mountable::Mountable;
pub use owner::{LIFETIME_KEYS, Owner, Ownership, has_same_metadata, is_cert_managers, is_stub};
