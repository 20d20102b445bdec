use jiff::SignedDuration;

use crate::{Certificate, LeafSpec, Usages};

/// A site of a grid, from which all names in its identity follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub name: String,
    pub trust_domain: String,
}

impl Site {
    /// Site `name` of `trust_domain`.
    pub fn new(name: impl Into<String>, trust_domain: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            trust_domain: trust_domain.into(),
        }
    }

    /// The site that `leaf` names, if it has exactly one URI and that is a site's, named by a DNS label.
    pub fn of(leaf: &Certificate) -> Option<Self> {
        let [uri] = leaf.uris() else { return None };
        let (trust_domain, name) = uri.strip_prefix("spiffe://")?.split_once("/site/")?;
        (Self::is_name(name) && trust_domain.split('.').all(Self::is_name))
            .then(|| Self::new(name, trust_domain))
    }

    /// Whether `name` is a lower-case DNS label, as a site's name must be.
    pub fn is_name(name: &str) -> bool {
        (1..=63).contains(&name.len())
            && name
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !name.starts_with('-')
            && !name.ends_with('-')
    }

    /// `spiffe://<trust domain>/site/<name>`.
    pub fn spiffe_id(&self) -> String {
        format!("spiffe://{}/site/{}", self.trust_domain, self.name)
    }

    /// `<name>.<trust domain>`.
    pub fn dns_name(&self) -> String {
        format!("{}.{}", self.name, self.trust_domain)
    }

    /// The DNS name of one of its workloads: `<host>.<namespace>.<name>.<trust domain>`.
    pub fn workload_dns_name(&self, namespace: &str, host: &str) -> String {
        format!("{host}.{namespace}.{}", self.dns_name())
    }

    /// The URI of one of its workloads: its own, with `/ns/<namespace>/<entry>` after it.
    pub fn workload_id(&self, namespace: &str, entry: &str) -> String {
        format!("{}/ns/{namespace}/{entry}", self.spiffe_id())
    }

    /// What goes into this site's identity.
    pub fn leaf_spec(&self, validity: SignedDuration) -> LeafSpec {
        LeafSpec {
            common_name: Some(self.name.clone()),
            organizations: vec![self.name.clone()],
            dns_names: vec![self.dns_name()],
            ip_addresses: Vec::new(),
            uris: vec![self.spiffe_id()],
            usages: Usages::BOTH,
            validity,
        }
    }
}
