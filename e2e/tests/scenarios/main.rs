//! What users do, on a real control plane. Each scenario has its own, and ends with the checks of `Cluster::finish`.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

mod api_errors;
mod bad_input;
mod blocked_rollouts;
mod ca_rotation;
mod cases;
mod chaos;
mod checks;
mod company_ca;
mod cuts;
mod enrollment;
mod expiry;
mod grid_rotation;
mod harness;
mod identity_owners;
mod independence;
mod ingress;
mod issuers;
mod joining;
mod many_namespaces;
mod openssl;
mod other_owners;
mod other_writers;
mod outside_certificates;
mod outside_identity;
mod peers;
mod pods;
mod renewal;
mod restores;
mod rollouts;
mod signer;
mod stale_pods;
mod telemetry;
mod unreadable_namespaces;
mod upgrade;
