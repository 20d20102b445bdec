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
mod etcd_example;
mod evidence;
mod examples;
mod expiry;
mod first_format;
mod fleet;
mod formats;
mod grid_issuer;
mod grid_rotation;
mod harness;
mod hub_faults;
mod hub_restores;
mod identity_owners;
mod independence;
mod ingress;
mod ingress_guests;
mod issuers;
mod joining;
mod leaf_contents;
mod many_namespaces;
mod moving_in;
mod openssl;
mod other_owners;
mod other_writers;
mod outside_certificates;
mod outside_identity;
mod own_ca;
mod peers;
mod plugin;
mod plugin_hub;
mod pods;
mod prometheus;
mod prunes;
mod prunes_under_faults;
mod renames;
mod renewal;
mod restores;
mod revocation;
mod revoked;
mod rollouts;
mod scheduled;
mod service;
mod shared_ca;
mod signer;
mod stack;
mod stale_pods;
mod telemetry;
mod tenants;
mod traefik;
mod unmounted;
mod unreadable_namespaces;
mod upgrade;
mod upgrade_features;
mod verification;
mod webhooks;
mod windows;
mod workload_kinds;
