//! Works out an entry of `spec.certificates`.

use pki::schedule::Renewal;
use pki::{LeafSpec, Usages};
use shared_api::GoDuration;
use shared_api::telemetry::{CertificateEntry, Leaf, TelemetryTLS, Usage};

/// The names that an entry could have without listing them. Its issuer chooses among them.
#[derive(Default)]
pub struct OwnNames {
    /// `<service>` and `<service>.<namespace>`.
    pub short: Vec<String>,
    /// The Service's names that end in `.svc` or in the cluster's domain.
    pub qualified: Vec<String>,
    /// The host of the endpoint in the bundle.
    pub host: Option<String>,
    pub spiffe_id: String,
}

/// What an issuer has chosen.
#[derive(Default)]
pub struct Names {
    pub dns: Vec<String>,
    /// It gets each of these only if that is granted.
    pub optional_dns: Vec<String>,
    pub uri: Option<String>,
    /// The host of the endpoint in the bundle.
    pub host: Option<String>,
    /// The issuer adds a DNS name of its own when it signs, so the leaf can be a server's.
    pub is_named_by_issuer: bool,
}

impl OwnNames {
    /// All the names of the entry's Service.
    pub fn of_service(self) -> Names {
        Names {
            dns: [self.short, self.qualified].concat(),
            host: self.host,
            ..Names::default()
        }
    }
}

pub fn leaf(
    object: &TelemetryTLS,
    entry: &CertificateEntry,
    cluster_domain: &str,
    choose: impl FnOnce(OwnNames) -> Names,
) -> Leaf {
    let (namespace, secret_name) = object.secret_of(entry);
    let mut own = OwnNames {
        spiffe_id: format!(
            "spiffe://{cluster_domain}/ns/{}/{}",
            object.namespace_name(),
            entry.name
        ),
        ..OwnNames::default()
    };
    if let Some(service) = &entry.service {
        let host = format!("{}.{namespace}.svc", service.name);
        let long = format!("{host}.{cluster_domain}");
        own.host = Some(host.clone());
        own.short = vec![
            service.name.clone(),
            format!("{}.{namespace}", service.name),
        ];
        let pods = service
            .headless
            .then(|| [format!("*.{host}"), format!("*.{long}")]);
        own.qualified = vec![host, long];
        own.qualified.extend(pods.into_iter().flatten());
    }
    let spiffe_id = own.spiffe_id.clone();
    let names = choose(own);
    let dns_names = distinct(names.dns.into_iter().chain(entry.dns_names.iter().cloned()));
    // An address that doesn't parse makes the object not `Accepted`.
    let ip_addresses = distinct(entry.ip_addresses.iter().filter_map(|it| it.parse().ok()));
    let has_host = !dns_names.is_empty() || !ip_addresses.is_empty() || names.is_named_by_issuer;
    let own_uri = names
        .uri
        .filter(|own| !has_other_spiffe_id(&entry.uris, own));
    let has_identity =
        entry.common_name.is_some() || !entry.uris.is_empty() || !entry.organizations.is_empty();
    let has_name = has_host || has_identity || own_uri.is_some();
    let server = match entry.usages.as_slice() {
        [] => has_host,
        [Usage::Server] => true,
        [Usage::Client] => false,
        // The first release stored both usages on every entry, and its clients have no name.
        [_, _, ..] => has_name,
    };
    let client = !server || entry.usages.contains(&Usage::Client);
    Leaf {
        name: entry.name.clone(),
        common_name: entry.common_name.clone(),
        organizations: distinct(entry.organizations.iter().cloned()),
        uris: distinct(own_uri.into_iter().chain(entry.uris.iter().cloned())),
        spiffe_id,
        key_algorithm: entry.key_algorithm.unwrap_or(object.spec.key_algorithm),
        secret_template: entry
            .secret_template
            .as_deref()
            .cloned()
            .unwrap_or_default(),
        formats: entry.formats.as_deref().cloned().unwrap_or_default(),
        namespace: namespace.to_owned(),
        secret_name,
        dns_names,
        optional_dns_names: names.optional_dns,
        ip_addresses,
        server,
        client,
        client_if_possible: client || entry.usages.is_empty(),
        host: names.host,
        service: entry.service.clone(),
    }
}

/// Whether one of `uris` takes the place of `own`. An X.509-SVID has exactly one SPIFFE ID.
pub fn has_other_spiffe_id(uris: &[String], own: &str) -> bool {
    uris.iter()
        .any(|uri| uri != own && uri.to_ascii_lowercase().starts_with("spiffe://"))
}

/// A leaf with just what the entry asks for.
pub fn spec(object: &TelemetryTLS, leaf: &Leaf) -> LeafSpec {
    let dns_names = leaf.optional_dns_names.iter().chain(&leaf.dns_names);
    LeafSpec {
        common_name: leaf.common_name.clone(),
        organizations: leaf.organizations.clone(),
        dns_names: distinct(dns_names.cloned()),
        ip_addresses: leaf.ip_addresses.clone(),
        uris: leaf.uris.clone(),
        usages: Usages {
            server: leaf.server,
            client: leaf.client_if_possible,
        },
        validity: object.spec.cert_validity.get(),
    }
}

/// The same, but the entry's name is the default common name. Under a CA that others use too, that could be anyone's.
pub fn spec_with_common_name(object: &TelemetryTLS, leaf: &Leaf) -> LeafSpec {
    let mut spec = spec(object, leaf);
    spec.common_name.get_or_insert_with(|| leaf.name.clone());
    spec
}

/// How long the object's leaves are valid, and when they are due.
pub fn renewal(object: &TelemetryTLS) -> Renewal {
    Renewal {
        validity: object.spec.cert_validity.get(),
        refresh: object.spec.cert_refresh.map(GoDuration::get),
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
