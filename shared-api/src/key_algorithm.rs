//! The kinds of key that a spec can ask for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// The variants have no doc comments, which would turn the schema's enum into a oneOf.
/// An elliptic curve, or a size of RSA key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum KeyAlgorithm {
    #[default]
    P256,
    P384,
    RSA2048,
    RSA3072,
    RSA4096,
}
