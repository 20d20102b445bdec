//! Plans for set-ups that the scenario doesn't have.

use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use pki::{Ca, KeyAlgorithm, LeafSpec};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shared_api::{Name, SecretData, new_secret};

use super::inventory::{Annotated, Inventory};
use super::plan::{self, Plan};
use super::selection;

fn parsed<T: DeserializeOwned>(namespace: &str, name: &str, mut object: Value) -> T {
    let fields = object.as_object_mut().unwrap();
    let metadata = fields
        .entry("metadata")
        .or_insert(json!({}))
        .as_object_mut()
        .unwrap();
    metadata.extend([
        ("namespace".into(), namespace.into()),
        ("name".into(), name.into()),
    ]);
    serde_json::from_value(object).unwrap()
}

fn new_ca() -> Ca {
    Ca::generate(
        "ca",
        KeyAlgorithm::P256,
        SignedDuration::from_hours(100),
        Timestamp::now(),
    )
    .unwrap()
}

impl Inventory {
    fn empty() -> Self {
        Self {
            trust_namespace: "trust".into(),
            ..Self::default()
        }
    }

    /// Issuer `internal` with that CA in Secret `internal-ca`, and Certificate `web`.
    fn add_team(&mut self, namespace: &str, ca: &Ca) {
        let issuer = json!({"spec": {"ca": {"secretName": "internal-ca"}}});
        self.issuers.insert(
            Name::new("Issuer", namespace, "internal"),
            parsed(namespace, "internal", issuer),
        );
        let spec = json!({"secretName": "web", "dnsNames": ["web.example.com"], "issuerRef": {"name": "internal"}});
        self.certificates.insert(
            Name::new("Certificate", namespace, "web"),
            parsed(namespace, "web", json!({"spec": spec})),
        );
        let spec = LeafSpec {
            common_name: Some("web".into()),
            validity: SignedDuration::from_hours(1),
            ..LeafSpec::default()
        };
        let pair = ca
            .issue_pair(&spec, KeyAlgorithm::P256, Timestamp::now())
            .unwrap();
        for (name, certificate, key) in [
            ("internal-ca", ca.certificate(), ca.key()),
            ("web", pair.leaf(), pair.key()),
        ] {
            let mut secret = new_secret(namespace, name, "Opaque");
            secret.put("tls.crt", certificate.to_pem());
            secret.put("tls.key", key.to_pem());
            secret.put("ca.crt", ca.certificate().to_pem());
            self.secrets
                .insert(Name::new("Secret", namespace, name), secret);
        }
    }

    /// Bundle `roots`, with a target in namespace `app`.
    fn add_bundle(&mut self, cas: &[&Ca]) {
        let pem = Vec::from_iter(cas.iter().map(|it| it.certificate().to_pem()));
        let sources = Vec::from_iter(pem.iter().map(|it| json!({"inLine": it})));
        let spec = json!({"sources": sources, "target": {"configMap": {"key": "ca.crt"}}});
        self.bundles.insert(
            Name::new("Bundle", "", "roots"),
            parsed("", "roots", json!({"spec": spec})),
        );
        let target = json!({"metadata": {"labels": {"trust.cert-manager.io/bundle": "roots"}}, "data": {"ca.crt": pem.concat()}});
        self.config_maps.insert(
            Name::new("ConfigMap", "app", "roots"),
            parsed("app", "roots", target),
        );
    }

    fn plan(&self) -> Plan {
        let now = Timestamp::now();
        plan::make(self, selection::select(self, &[], now).unwrap(), None, now).unwrap()
    }

    /// As if its objects had been applied from Git.
    fn apply(&mut self, plan: &Plan) {
        self.objects.extend(
            plan.objects
                .iter()
                .map(|it| (it.name.clone(), it.object().unwrap())),
        );
    }

    fn assert_stays(&self, reason: &str) {
        let plan = self.plan();
        assert!(
            plan.objects.is_empty() && plan.notes.concat().contains(reason),
            "{:?}",
            plan.notes
        );
    }
}

fn names(plan: &Plan) -> Vec<String> {
    plan.objects
        .iter()
        .map(|it| format!("{}/{}", it.name.namespace, it.name.name))
        .collect()
}

fn commands(plan: &Plan) -> String {
    plan.steps().filter_map(|it| it.change.command()).collect()
}

#[test]
fn copies_of_one_ca_get_one_owner_also_one_namespace_at_a_time() {
    let (ca, mut all) = (new_ca(), Inventory::empty());
    all.add_team("a", &ca);
    all.add_team("b", &ca);
    // Under the issuer's name, the owner would want the CA's own Secret.
    assert_eq!(names(&all.plan()), ["a/internal-tls", "a/web", "b/web"]);

    let of_a = all
        .certificates
        .remove_entry(&Name::new("Certificate", "a", "web"));
    all.namespace = Some("b".into());
    let first = all.plan();
    all.apply(&first);
    all.certificates = of_a.into_iter().collect();
    all.namespace = Some("a".into());
    let second = all.plan();
    assert_eq!(names(&second), ["b/internal-tls", "a/web"]);
    let offer = second.objects[0]
        .object()
        .unwrap()
        .spec
        .shared_with
        .unwrap();
    assert_eq!(offer.namespace_selector.names().unwrap(), ["b", "a"]);
    assert_eq!(
        ["a", "b"].map(|it| offer.names_for(it)),
        [["web.example.com"]; 2]
    );
}

#[test]
fn a_bundle_follows_every_owner_whose_ca_it_has_whenever_that_comes() {
    let (of_a, of_b, mut all) = (new_ca(), new_ca(), Inventory::empty());
    all.add_team("a", &of_a);
    all.add_bundle(&[&of_a, &of_b]);
    let first = all.plan();
    assert_eq!(
        names(&first),
        [
            "a/internal-tls",
            "trust/a-internal-tls",
            "trust/roots",
            "a/web"
        ]
    );
    let sources = first.objects[2].object().unwrap().additional_cas().to_vec();
    let sources = sources
        .into_iter()
        .map(|it| it.config_map_ref.unwrap().name);
    assert!(sources.eq(["a-internal-tls-ca-bundle", "roots-inline"]));

    all.apply(&first);
    all.bundles.clear();
    all.certificates.clear();
    let mut stored = new_secret("trust", "roots-ca", "Opaque");
    stored.put("additional.crt", of_b.certificate().to_pem());
    all.secrets
        .insert(Name::of("Secret", &stored.metadata), stored);
    all.add_team("b", &of_b);
    let steps = commands(&all.plan());
    assert!(
        steps.contains("/roots -n trust --type=json") && steps.contains("b-internal-tls-ca-bundle"),
        "{steps}"
    );
}

#[test]
fn a_bundle_stays_if_its_name_is_taken_where_gridtls_would_write() {
    let mut all = Inventory::empty();
    all.add_bundle(&[&new_ca()]);
    assert_eq!(names(&all.plan()), ["trust/roots"]);
    all.config_maps.insert(
        Name::new("ConfigMap", "trust", "roots"),
        parsed("trust", "roots", json!({})),
    );
    all.assert_stays("ConfigMap trust/roots is someone else's");
}

#[test]
fn a_certificate_stays_if_anything_would_be_lost_or_put_back() {
    let team = || {
        let mut all = Inventory::empty();
        all.add_team("a", &new_ca());
        all
    };
    let (certificate, secret) = (
        Name::new("Certificate", "a", "web"),
        Name::new("Secret", "a", "web"),
    );

    let mut all = team();
    all.apply(&all.plan());
    assert!(commands(&all.plan()).contains("delete certificates.cert-manager.io/web"));
    all.certificates.get_mut(&certificate).unwrap().data["spec"]["dnsNames"] =
        json!(["web.example.com", "new.example.com"]);
    all.assert_stays("lacks new.example.com.");

    let mut all = team();
    all.secrets
        .get_mut(&secret)
        .unwrap()
        .put("keystore.jks", "x");
    all.assert_stays("keystore.jks of Secret a/web would go stale");

    let mut all = team();
    all.secrets
        .get_mut(&secret)
        .unwrap()
        .put("ca.crt", new_ca().certificate().to_pem());
    all.assert_stays("has another CA");

    let mut all = team();
    let owner = json!({"apiVersion": "v1", "kind": "Keycloak", "name": "sso", "uid": "u", "controller": true});
    let metadata: ObjectMeta = serde_json::from_value(json!({"ownerReferences": [owner]})).unwrap();
    all.annotated.insert(
        Name::new("Ingress", "a", "sso"),
        Annotated {
            metadata,
            secrets: vec![secret],
        },
    );
    all.assert_stays("Keycloak sso controls Ingress a/sso");

    let mut all = team();
    all.issuers
        .values_mut()
        .for_each(|it| it.data = json!({"spec": {"selfSigned": {}}}));
    assert_eq!(names(&all.plan()), ["a/web"]);
    all.refused.insert("MutatingWebhookConfiguration");
    all.assert_stays("you may not list the MutatingWebhookConfigurations");
}
