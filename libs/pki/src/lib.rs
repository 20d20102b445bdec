//! Keys, requests, issuing, verifying and schedules.
//!
//! Nothing here knows of Kubernetes or does I/O, and time is an argument. Input is parsed once, into types that
//! can't be wrong: a [`Chain`] has a leaf, a [`KeyPair`]'s key is its leaf's, a [`Csr`]'s signature was checked.
//! Every error's text is stable and holds nothing of a key, so it may go into a condition.
//!
//! P-256 and P-384 keys are made, and sign certificates and requests, through the `p256` and `p384` crates. aws-lc-rs
//! does the rest: TLS, verification, and signing with RSA, Ed25519 and P-521. PEM is read by `rustls-pki-types`, where
//! the parser of the unmaintained `rustls-pemfile` (RUSTSEC-2025-0134) now lives.

mod algorithm;
mod auth_key;
mod authority;
mod bundle;
mod ca;
mod cache;
mod certificate;
mod constraints;
mod crl;
mod crls;
mod csr;
mod digest;
mod ecdsa;
mod error;
mod key;
pub mod keystore;
mod name;
mod other_contents;
mod path;
mod peer;
mod pem;
pub mod rotation;
mod rules;
pub mod schedule;
pub mod serial;
mod signing;
mod signing_ca;
mod site;
pub mod tls;
mod validate;
mod validation_error;

pub use algorithm::KeyAlgorithm;
pub use auth_key::AuthKey;
pub use authority::{Authorities, Authority};
pub use bundle::{Bundle, Chain, KeyPair};
pub use ca::{Ca, LeafSpec, common_name, is_generated_as};
pub use certificate::{Certificate, Usages};
pub use crl::Crl;
pub use crls::Crls;
pub use csr::Csr;
pub use digest::{random_token, sha256_hex};
pub use error::Error;
pub use key::{PrivateKey, PublicKey};
pub use name::{distinguished_name, is_dns_name};
pub use peer::{PeerError, check_peer, check_pinned_peer, check_server, is_of_grid};
pub use signing_ca::SigningCa;
pub use site::Site;
pub use validate::{
    Expected, check_identity, check_leaf, check_revocation, check_root, validate_identity,
    validate_leaf,
};
pub use validation_error::{ValidationError, ValidationErrorKind};
