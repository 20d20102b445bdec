//! Which names a shared CA may give the objects of a namespace, and the hub those of a site.

#[cfg(test)]
mod tests;

use pki::{LeafSpec, Site};
use shared_api::telemetry::Leaf;

use crate::entry::has_other_spiffe_id;

/// The names of the leaf that are neither the namespace's own nor match one of `patterns`, each with its kind.
pub fn refused(
    leaf: &Leaf,
    namespace: &str,
    cluster_domain: &str,
    patterns: &[String],
) -> Vec<String> {
    all_but(&not_own(leaf, namespace, cluster_domain), |name| {
        patterns.iter().any(|pattern| matches(pattern, name))
    })
}

/// The names that the namespace must be granted, for the leaf to be issued.
pub fn needed(leaf: &Leaf, namespace: &str, cluster_domain: &str) -> Vec<String> {
    let names = not_own(leaf, namespace, cluster_domain);
    let addresses = names.ip_addresses.iter().map(ToString::to_string).collect();
    let common_name = Vec::from_iter(names.common_name);
    [
        names.dns_names,
        addresses,
        names.uris,
        common_name,
        names.organizations,
    ]
    .concat()
}

fn not_own(leaf: &Leaf, namespace: &str, cluster_domain: &str) -> LeafSpec {
    let mut names = LeafSpec {
        common_name: leaf.common_name.clone(),
        organizations: leaf.organizations.clone(),
        dns_names: leaf.dns_names.clone(),
        ip_addresses: leaf.ip_addresses.clone(),
        uris: leaf.uris.clone(),
        ..LeafSpec::default()
    };
    names
        .dns_names
        .retain(|name| !is_service_name(name, namespace, cluster_domain));
    names.uris.retain(|uri| *uri != leaf.spiffe_id);
    names
}

/// One entry of a site's object, as the hub names it.
pub struct Workload<'a> {
    pub site: &'a Site,
    pub namespace: &'a str,
    pub entry: &'a str,
    pub service: Option<&'a str>,
}

impl Workload<'_> {
    /// The name that its clients verify.
    pub fn dns_name(&self) -> String {
        self.site
            .workload_dns_name(self.namespace, self.service.unwrap_or(self.entry))
    }

    /// `spec`, with the workload's own DNS name first. So is its own URI, unless `spec` has another SPIFFE ID.
    pub fn with_own_names(&self, mut spec: LeafSpec) -> LeafSpec {
        put_first(&mut spec.dns_names, self.dns_name());
        if !has_other_spiffe_id(&spec.uris, &self.uri()) {
            self.put_own_uri(&mut spec);
        }
        spec
    }

    /// Makes the workload's own URI the first of `spec`.
    pub fn put_own_uri(&self, spec: &mut LeafSpec) {
        put_first(&mut spec.uris, self.uri());
    }

    /// The names that are neither its own nor granted, each with its kind.
    pub fn refused(&self, spec: &LeafSpec, patterns: &[String]) -> Vec<String> {
        let mut names = spec.clone();
        names.dns_names.retain(|name| *name != self.dns_name());
        names.uris.retain(|uri| *uri != self.uri());
        all_but(&names, |name| self.is_granted(name, patterns))
    }

    /// Whether a pattern matches the name. None can grant what belongs to another site, or to an identity.
    pub fn is_granted(&self, name: &str, patterns: &[String]) -> bool {
        let Site { trust_domain, .. } = self.site;
        let lower = name.to_ascii_lowercase();
        let host = lower.trim_end_matches('.');
        let is_reserved = match lower.strip_prefix("spiffe://") {
            Some(rest) => rest.split(['/', ':']).next() == Some(trust_domain),
            None => {
                let is_in_domain =
                    host == trust_domain || host.ends_with(&format!(".{trust_domain}"));
                is_in_domain && !host.ends_with(&format!(".{}", self.site.dns_name()))
            }
        };
        !is_reserved && patterns.iter().any(|pattern| matches(pattern, name))
    }

    fn uri(&self) -> String {
        self.site.workload_id(self.namespace, self.entry)
    }
}

fn put_first(names: &mut Vec<String>, first: String) {
    names.retain(|name| *name != first);
    names.insert(0, first);
}

/// The names that `is_allowed` is false for, each with its kind.
pub fn all_but(names: &LeafSpec, is_allowed: impl Fn(&str) -> bool) -> Vec<String> {
    let is_refused = |name: &&String| !is_allowed(name);
    let addresses: Vec<_> = names.ip_addresses.iter().map(ToString::to_string).collect();
    let mut refused = Vec::new();
    for name in names.dns_names.iter().filter(is_refused) {
        refused.push(format!("the DNS name {name}"));
    }
    for address in addresses.iter().filter(is_refused) {
        refused.push(format!("the address {address}"));
    }
    for uri in names.uris.iter().filter(is_refused) {
        refused.push(format!("the URI {uri}"));
    }
    for name in names.common_name.iter().filter(is_refused) {
        refused.push(format!("the common name {name:?}"));
    }
    for organization in names.organizations.iter().filter(is_refused) {
        refused.push(format!("the organization {organization:?}"));
    }
    refused
}

/// Whether the cluster's DNS has that name only for a Service of the namespace, or for one of its pods.
fn is_service_name(name: &str, namespace: &str, cluster_domain: &str) -> bool {
    let short = name
        .strip_suffix(&format!(".{cluster_domain}"))
        .unwrap_or(name);
    short.ends_with(&format!(".{namespace}.svc"))
}

/// Whether they are the same name or address, or `pattern` is a wildcard that covers `name`.
pub fn matches(pattern: &str, name: &str) -> bool {
    let is_below = |parent| {
        pki::is_dns_name(name) && name.split_once('.').is_some_and(|(_, rest)| rest == parent)
    };
    let address = pattern.parse::<std::net::IpAddr>().ok();
    pattern == name
        || address.is_some_and(|it| name.parse() == Ok(it))
        || pattern.strip_prefix("*.").is_some_and(is_below)
}
