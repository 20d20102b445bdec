//! Secrets that others made are taken over under load, by the steps of docs/moving-from-cert-manager.md.

use e2e::api::Api;
use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::cluster::test_ca;
use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Result, Value, grid, json, until};
use jiff::{SignedDuration, Timestamp};
use pki::{Bundle, KeyAlgorithm, LeafSpec, Usages};

use crate::bundles;
use crate::ca_rotation::{no_failure, retired, stage};
use crate::verification::together;
use crate::windows::window_after;

#[test]
fn secrets_are_taken_over_with_no_failed_handshake() -> Result<()> {
    let c = Cluster::start()?;
    let _cert_manager = CertManager::start(&c, "")?;
    let _site = grid::controllers(&c, json!({}))?;
    together(
        &c,
        &[
            from_cert_manager_and_back,
            from_secrets_made_by_hand,
            from_provided,
            a_window_gives_way_to_an_adopted_leaf,
            bundles::a_target_is_taken_only_when_nothing_is_lost,
            bundles::a_rotation_waits_for_the_clients_of_a_target,
        ],
    )?;
    c.finish()
}

/// A server on Secret `web` and its client on Secret `client`.
struct Shop<'a> {
    api: &'a Api,
    namespace: &'a str,
    id: String,
    node: Kubelet,
}

impl<'a> Shop<'a> {
    fn start(api: &'a Api, namespace: &'a str) -> Result<Self> {
        let node = Kubelet::start_in(api, namespace);
        node.load();
        for app in ["web", "client"] {
            api.apply(
                &format!("Deployment {namespace}/{app}"),
                workload(app, 1, app),
            )?;
        }
        e2e::eventually(|| no_failure(&node))?;
        let id = format!("TelemetryTLS {namespace}/shop");
        Ok(Self {
            api,
            namespace,
            id,
            node,
        })
    }

    fn apply(&self, issuer: Value) -> Result<()> {
        let certificates = json!([
            {"name": "web", "secretName": "web", "service": {"name": "web", "port": 443}},
            {"name": "client", "secretName": "client"},
        ]);
        let spec = json!({"certificates": certificates, "issuer": issuer, "minOverlap": "0s", "rollout": {"maxConcurrent": 2}});
        self.api.apply(&self.id, json!({"spec": spec})).map(drop)
    }

    fn secret(&self, name: &str) -> String {
        format!("Secret {}/{name}", self.namespace)
    }

    fn hand_over(&self, secret: &str) -> Result<()> {
        let namespace = self.namespace;
        self.api
            .kubectl(&format!(
                "annotate secret -n {namespace} {secret} gridtls.dev/adopt=shop"
            ))
            .map(drop)
    }

    fn finish(&self, old: &Bundle) -> Result<()> {
        self.api.told(&self.id, "CaRotationReissuing")?;
        retired(self.api, &self.id, old)?;
        self.api.ready(&self.id)?;
        for reason in ["IssuedEarly", "CaLost", "CaRotationForced"] {
            assert_eq!(self.api.events(&self.id, reason)?, [""; 0], "{}", self.id);
        }
        no_failure(&self.node)
    }
}

fn apply_certificates(api: &Api) -> Result<()> {
    for (name, mut spec) in [
        (
            "web",
            json!({"dnsNames": ["web.managed.svc", "old.example.com"], "usages": ["digital signature", "server auth"]}),
        ),
        (
            "client",
            json!({"commonName": "client", "usages": ["digital signature", "client auth"]}),
        ),
    ] {
        spec["secretName"] = name.into();
        spec["issuerRef"] = json!({"name": "company"});
        api.apply(
            &format!("Certificate managed/{name}"),
            json!({"spec": spec}),
        )?;
    }
    Ok(())
}

fn from_cert_manager_and_back(api: &Api) -> Result<()> {
    api.namespace("managed", &[])?;
    let old = Bundle::from(
        ca_issuer(api, "Issuer managed/company")?
            .certificate()
            .clone(),
    );
    apply_certificates(api)?;
    let shop = Shop::start(api, "managed")?;
    shop.apply(json!({}))?;
    assert!(
        api.reads(&shop.id, "Issued", "SecretForeign")?
            .contains("gridtls.dev/adopt=shop")
    );
    shop.hand_over("web")?;
    assert!(
        api.reads(&shop.id, "Issued", "AdoptionBlocked")?
            .contains("--cascade=orphan -n managed web")
    );
    api.kubectl("delete certificate --cascade=orphan -n managed web")?;
    assert!(
        api.told(&shop.id, "Adopted")?
            .contains("will lack old.example.com.")
    );

    // The stage waits for the other Secret, and has no way back.
    api.when(&shop.id, |it| {
        it["status"]["caRotation"]["waitingFor"] == "Secret managed/client, which is someone else's"
    })?;
    api.ask(&shop.id, "abortCaRotation")?;
    api.told(&shop.id, "CaAbortRefused")?;
    stage(api, &shop.id, "Trusting")?;
    let served = api.get(&shop.secret("web"))?.leaf()?;
    assert!(old.issuer_of(&served).is_some() && served.covers("old.example.com"));
    api.kubectl("delete certificate --cascade=orphan -n managed client")?;
    shop.hand_over("client")?;
    shop.finish(&old)?;

    let ours = api.get(&shop.secret("web"))?.bundle()?;
    shop.apply(json!({"certManager": {"issuerRef": {"name": "company"}}}))?;
    shop.finish(&ours)?;
    assert_eq!(api.get(&shop.secret("web"))?.bundle()?, old);

    let uid = |name| anyhow::Ok(api.get(&shop.secret(name))?["metadata"]["uid"].clone());
    let kept = (uid("web")?, uid("client")?);
    api.patch(&shop.id, json!({"spec": {"deletionPolicy": "Retain"}}))?;
    api.kubectl("delete -n managed telemetrytls/shop")?;
    api.gone("ConfigMap managed/shop-ca-bundle")?;
    // The stand-in makes no requests.
    if api.exists("CustomResourceDefinition certificaterequests.cert-manager.io")? {
        api.kubectl("delete certificaterequest -n managed web-1 client-1")?;
    }
    apply_certificates(api)?;
    for name in ["web", "client"] {
        api.ready(&format!("Certificate managed/{name}"))?;
        assert_eq!(api.get(&shop.secret(name))?.bundle()?, old);
    }
    assert_eq!((uid("web")?, uid("client")?), kept);
    assert!(
        api.get(&shop.secret("web"))?
            .leaf()?
            .covers("old.example.com")
    );
    // They still have its owner annotation, and are cert-manager's all the same.
    shop.apply(json!({}))?;
    api.reads(&shop.id, "Issued", "SecretForeign")?;
    shop.hand_over("web")?;
    assert!(
        api.reads(&shop.id, "Issued", "AdoptionBlocked")?
            .contains("cert-manager still writes it")
    );
    api.delete(&shop.id)?;
    no_failure(&shop.node)
}

/// Returns their CA.
pub fn make_secrets(api: &Api, namespace: &str) -> Result<Bundle> {
    api.namespace(namespace, &[])?;
    let ca = test_ca()?;
    let names = ["", ".N", ".N.svc", ".N.svc.cluster.local"]
        .map(|it| format!("web{}", it.replace('N', namespace)));
    for (name, usages, dns_names) in [
        ("web", Usages::SERVER, names.into()),
        ("client", Usages::CLIENT, Vec::new()),
    ] {
        let spec = LeafSpec {
            common_name: Some(name.into()),
            dns_names,
            usages,
            validity: SignedDuration::from_hours(100),
            ..LeafSpec::default()
        };
        let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, Timestamp::now())?;
        api.put_pair(
            &format!("Secret {namespace}/{name}"),
            &pair,
            ca.certificate(),
        )?;
    }
    Ok(ca.certificate().clone().into())
}

fn from_secrets_made_by_hand(api: &Api) -> Result<()> {
    let old = make_secrets(api, "by-hand")?;
    let shop = Shop::start(api, "by-hand")?;
    let web = shop.secret("web");
    api.patch(
        &web,
        json!({"data": {"ca.crt": null, "keystore.jks": "eA=="}}),
    )?;
    shop.hand_over("web")?;
    shop.apply(json!({}))?;
    let blocked_by = |cause: &str| {
        until(cause, || {
            Ok(api
                .reads(&shop.id, "Issued", "AdoptionBlocked")?
                .contains(cause))
        })
    };
    blocked_by("keystore.jks would go stale")?;
    api.patch(&web, json!({"data": {"keystore.jks": null}}))?;
    blocked_by("its CA is not known")?;
    api.put(&web, json!({"ca.crt": old.to_pem()}))?;
    shop.hand_over("client")?;
    shop.finish(&old)
}

fn from_provided(api: &Api) -> Result<()> {
    let old = make_secrets(api, "provided")?;
    let shop = Shop::start(api, "provided")?;
    shop.apply(json!({"provided": {}}))?;
    api.ready(&shop.id)?;
    shop.apply(json!({}))?;
    api.reads(&shop.id, "Issued", "SecretForeign")?;
    shop.hand_over("web")?;
    shop.hand_over("client")?;
    shop.finish(&old)
}

/// The entry's own leaves last for months, so only the stage's deadline tells of the adopted leaf's end.
fn a_window_gives_way_to_an_adopted_leaf(api: &Api) -> Result<()> {
    let (id, secret, app) = (
        "TelemetryTLS nightly/app",
        "Secret nightly/app",
        "Deployment nightly/app",
    );
    api.namespace("nightly", &[])?;
    let ca = test_ca()?;
    let spec = LeafSpec {
        common_name: Some("app".into()),
        usages: Usages::CLIENT,
        validity: SignedDuration::from_secs(150),
        ..LeafSpec::default()
    };
    let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, Timestamp::now())?;
    api.put_pair(secret, &pair, ca.certificate())?;
    let node = Kubelet::start_in(api, "nightly");
    api.apply(app, workload("app", 1, "app"))?;
    until("it runs", || Ok(node.starts("app") == 1))?;
    let (closed, _) = window_after(Timestamp::now() + SignedDuration::from_hours(5))?;
    let certificates = json!([{"name": "app", "secretName": "app"}]);
    api.apply(
        id,
        json!({"spec": {"certificates": certificates, "rollout": {"windows": closed}}}),
    )?;
    api.kubectl("annotate secret -n nightly app gridtls.dev/adopt=app")?;

    api.when(id, |it| {
        let deadline = it.text("/status/caRotation/deadline").parse::<Timestamp>();
        deadline.is_ok_and(|it| it < pair.leaf().not_after())
    })?;
    api.told(app, "WindowOverridden")?;
    assert_eq!(api.get(secret)?.leaf()?, *pair.leaf());
    api.delete(app).and(api.delete(id))
}
