//! From the API's key algorithm to that of `pki`. Neither crate depends on the other.

use shared_api::telemetry::KeyAlgorithm;

/// The kind of key that a spec asks for.
pub fn key_algorithm(in_spec: KeyAlgorithm) -> pki::KeyAlgorithm {
    match in_spec {
        KeyAlgorithm::P256 => pki::KeyAlgorithm::P256,
        KeyAlgorithm::P384 => pki::KeyAlgorithm::P384,
        KeyAlgorithm::RSA2048 => pki::KeyAlgorithm::RSA2048,
        KeyAlgorithm::RSA3072 => pki::KeyAlgorithm::RSA3072,
        KeyAlgorithm::RSA4096 => pki::KeyAlgorithm::RSA4096,
    }
}
