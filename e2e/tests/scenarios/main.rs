//! What users do, on a real control plane. Each scenario has its own, and ends with the checks of `Cluster::finish`.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

mod blocked_rollouts;
mod ca_rotation;
mod cases;
mod chaos;
mod company_ca;
mod cuts;
mod enrollment;
mod expiry;
mod grid_rotation;
mod harness;
mod independence;
mod ingress;
mod issuers;
mod joining;
mod openssl;
mod other_owners;
mod outside_certificates;
mod outside_identity;
mod peers;
mod pods;
mod renewal;
mod rollouts;
mod signer;
mod stale_pods;
mod telemetry;
mod upgrade;
