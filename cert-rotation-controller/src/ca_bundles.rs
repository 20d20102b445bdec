//! Which `caBundle`s rely on an object, and whether they have the CAs that it needs of them. There is no I/O.

use kube::ResourceExt;
use pki::rotation::Stage;
use pki::{Authorities, Authority, Bundle, Certificate};
use rollout::referrers::CaBundle;
use rollout::{Check, Late, Name};
use shared_api::names::annotation::INJECT_CA_FROM;
use shared_api::reasons::validation::Workloads;
use shared_api::telemetry::TelemetryTLS;
use shared_api::verification::Evidence;

use crate::decide::server::Server;

pub struct CaBundles<'a> {
    pub object: &'a TelemetryTLS,
    pub ca_set: &'a Authorities,
    pub servers: &'a [Server],
    pub has_injector: bool,
    pub now: jiff::Timestamp,
}

impl CaBundles<'_> {
    /// The check of a `caBundle` of `holder`. `None` if no change of this object's CAs could break it.
    pub fn check(&self, holder: &Name, bundle: &CaBundle) -> Option<Check> {
        let own = Name::new(
            "TelemetryTLS",
            self.object.namespace_name(),
            &self.object.name_any(),
        );
        let is_annotated = bundle.inject_from.as_ref() == Some(&own);
        let cas = self.ca_set.bundle();
        // A public issuer names no CA, and the API server has those of its machine.
        if cas.is_empty() || !(is_annotated || self.relies_on_us(bundle, &cas)) {
            return None;
        }
        let Some(lacking) = self.lacking(bundle) else {
            return Some(Check::Compared(Evidence::CaBundle, None));
        };
        let Name {
            namespace, name, ..
        } = &own;
        let to_inject = match (is_annotated, self.has_injector) {
            (true, true) => return Some(Check::AwaitsInjector),
            (true, false) => "set the chart's caInjector.enabled".into(),
            (false, true) => format!("annotate it {INJECT_CA_FROM}={namespace}/{name}"),
            (false, false) => format!(
                "set the chart's caInjector.enabled and annotate it {INJECT_CA_FROM}={namespace}/{name}"
            ),
        };
        let late = Late {
            reason: Workloads::TrustingOldBundle,
            summary: "its caBundle lacks a CA",
            message: format!(
                "The caBundle of {holder} lacks CA {}. Put the output of `kubectl gridtls bundle {name} -n {namespace} | base64 -w0` there, or {to_inject}.",
                lacking.subject()
            ),
            lacks_ca: true,
            lacks_leaf: false,
        };
        Some(Check::Compared(Evidence::CaBundle, Some(late)))
    }

    fn relies_on_us(&self, bundle: &CaBundle, cas: &Bundle) -> bool {
        let issuer = issuer::of(self.object);
        let calls = |server: &Server| {
            let namespace = &server.secret.namespace;
            let named = server
                .service
                .as_ref()
                .map(|it| Name::new("Service", namespace, &it.name));
            let mut leaves = server.held.iter().map(|(chain, _)| chain.leaf());
            (named.is_some() && named == bundle.service)
                || leaves.any(|leaf| bundle.may_be_served(leaf, namespace, cas))
        };
        // A CA that someone else rotates has other servers too, so it is no sign of ours.
        let is_own_ca = issuer.signs() && issuer.ca_owner().is_none();
        self.servers.iter().any(calls)
            || (is_own_ca
                && (bundle.has_any(cas) || bundle.has_ca_named(&issuer.ca_name(self.object))))
    }

    /// The fingerprints of the CAs that it lacks, of those that gridtls may sign with.
    pub fn missing(&self, bundle: &CaBundle) -> Vec<String> {
        let signs = issuer::of(self.object).signs();
        let all = self.ca_set.trusted().filter(|_| signs);
        let missing = all.flat_map(|it| missing_of(it, bundle));
        missing.map(|ca| ca.fingerprint().into()).collect()
    }

    /// A CA that a leaf comes from or is about to, and that the `caBundle` lacks.
    fn lacking(&self, bundle: &CaBundle) -> Option<Certificate> {
        let has = |ca: &Certificate| bundle.cas.contains(ca);
        let newest = self.ca_set.newest();
        // An outside issuer may list CAs that it never signs with.
        let may_sign = issuer::of(self.object).signs() || self.ca_set.state.stage != Stage::Stable;
        let incoming = missing_of(newest, bundle).find(|_| may_sign);
        let of_leaves = || {
            let held = self.servers.iter().filter_map(|it| it.held.as_ref());
            let unknown = held.filter(|(chain, _)| !chain.iter().any(has));
            unknown
                .filter_map(|(chain, cas)| cas.anchor_of(chain, self.now))
                .find(|ca| !has(ca))
        };
        incoming.or_else(of_leaves).cloned()
    }
}

/// The API server is content with any certificate of a chain, so an intermediate stands for its root.
fn missing_of<'a>(ca: &'a Authority, bundle: &CaBundle) -> impl Iterator<Item = &'a Certificate> {
    let has_signer = ca
        .signer
        .iter()
        .any(|it| bundle.cas.contains(it.certificate()));
    let all = ca.certificates.iter();
    all.filter(move |it| !has_signer && !bundle.cas.contains(it))
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use pki::{Ca, KeyAlgorithm, LeafSpec, Usages};
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_ca_that_others_use_too_is_not_enough_to_make_a_webhook_ours() {
        let (now, validity) = (Timestamp::now(), SignedDuration::from_hours(1));
        let [old, new, other] = ["old", "new", "other"]
            .map(|name| Ca::generate(name, KeyAlgorithm::P256, validity, now).unwrap());
        let spec = LeafSpec {
            dns_names: vec!["*.example.com".into(), "hook.n.svc".into()],
            usages: Usages::SERVER,
            validity,
            ..LeafSpec::default()
        };
        let chain = old
            .issue_pair(&spec, KeyAlgorithm::P256, now)
            .unwrap()
            .chain()
            .clone();
        let mut ca_set = Authorities::first(old.clone().into(), now, None, None);
        ca_set.state.stage = Stage::Trusting;
        ca_set.next = Some(new.clone().into());

        let built_in = json!({});
        let outside = json!({"certManager": {"issuerRef": {"name": "company"}}});
        let cases: [(_, _, &[&Ca], _); 8] = [
            (&built_in, "elsewhere.org", &[&old], "late"),
            (&built_in, "elsewhere.org", &[&new], "late"),
            (&built_in, "elsewhere.org", &[&other, &new, &old], "current"),
            (&built_in, "a.example.com", &[&other], "not ours"),
            (&outside, "elsewhere.org", &[&old], "not ours"),
            (&outside, "a.example.com", &[&old], "late"),
            (&outside, "hook.n.svc", &[], "late"),
            (&outside, "hook.n.svc", &[&old, &new], "current"),
        ];
        for (issuer, host, cas, expected) in cases {
            let spec = json!({"issuer": issuer, "certificates": [{"name": "a"}]});
            let object =
                from_value(json!({"metadata": {"namespace": "n", "name": "o"}, "spec": spec}))
                    .unwrap();
            let mut server = Server::new(&object, &issuer::leaves(&object, "cluster.local")[0]);
            server.held = Some((chain.clone(), ca_set.bundle()));
            let bundle = CaBundle {
                inject_from: None,
                service: host
                    .ends_with(".svc")
                    .then(|| Name::new("Service", "n", "hook")),
                host: host.into(),
                cas: cas.iter().map(|it| it.certificate().clone()).collect(),
            };
            let bundles = CaBundles {
                object: &object,
                ca_set: &ca_set,
                servers: &[server],
                has_injector: false,
                now,
            };
            let found = match bundles.check(&Name::default(), &bundle) {
                None => "not ours",
                Some(Check::Compared(_, None)) => "current",
                Some(_) => "late",
            };
            assert_eq!(found, expected, "{issuer} {host}");
        }
    }
}
