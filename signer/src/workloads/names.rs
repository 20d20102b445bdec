//! What goes into a workload's certificate.

#[cfg(test)]
mod tests;

use issuer::grants::{self, Workload};
use jiff::SignedDuration;
use pki::{LeafSpec, Site, Usages};
use protocol::wire::{WorkloadRequest, code};
use shared_api::GoDuration;

use crate::admit::Refusal;
use crate::flags::Flags;

const NOT_ALLOWED: Refusal = Refusal::new(
    403,
    code::NAME_NOT_ALLOWED,
    "a name is neither the workload's own nor in the site's allowedNames",
);

/// The leaf for a request of `site`, which has been granted `allowed`.
pub fn leaf_spec(
    request: &WorkloadRequest,
    site: &Site,
    allowed: &[String],
    flags: &Flags,
) -> Result<LeafSpec, Refusal> {
    let invalid = |message| Refusal::new(400, code::INVALID_REQUEST, message);
    let mut labels = [&request.namespace, &request.name]
        .into_iter()
        .chain(&request.service);
    if !labels.all(|label| Site::is_name(label)) {
        return Err(invalid("namespace, name and service must be DNS labels"));
    }
    // A certificate with no extended key usage would be good for everything.
    if !request.server && !request.client {
        return Err(invalid("server or client must be true"));
    }
    let asked = SignedDuration::from_secs(request.validity_seconds.into());
    if asked < GoDuration::SHORTEST_LIFETIME.get() {
        return Err(invalid("validitySeconds must be at least 10"));
    }
    let workload = Workload {
        site,
        namespace: &request.namespace,
        entry: &request.name,
        service: request.service.as_deref(),
    };
    let spec = workload.with_own_names(LeafSpec {
        common_name: request.common_name.clone(),
        organizations: request.organizations.clone(),
        dns_names: request.dns_names.clone(),
        ip_addresses: request.ip_addresses.clone(),
        uris: request.uris.clone(),
        usages: Usages {
            server: request.server,
            client: request.client,
        },
        validity: asked.min(flags.workload_max_validity.get()),
    });
    if !spec.dns_names.iter().all(|name| pki::is_dns_name(name))
        || !spec.uris.iter().all(|uri| uri.is_ascii())
    {
        return Err(invalid("a DNS name or a URI is malformed, or too long"));
    }
    // A longer one would be shortened, and so be another name than the one that was granted.
    let mut subject = spec.common_name.iter().chain(&spec.organizations);
    if !subject.all(|name| !name.is_empty() && pki::common_name(name) == *name) {
        return Err(invalid(
            "a common name or an organization is empty, or too long",
        ));
    }
    let is_signers = |name: &str| {
        let name = name.to_ascii_lowercase();
        let mut own = flags
            .server_names
            .iter()
            .map(String::as_str)
            .chain([flags.url.host()]);
        own.any(|own| grants::matches(name.trim_end_matches('.'), &own.to_ascii_lowercase()))
    };
    let is_allowed = workload.refused(&spec, allowed).is_empty()
        && grants::all_but(&spec, |name| !is_signers(name)).is_empty();
    is_allowed.then_some(spec).ok_or(NOT_ALLOWED)
}
