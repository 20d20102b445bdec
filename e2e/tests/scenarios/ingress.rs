//! A wildcard certificate is issued on one control plane and delivered to another.

use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::cluster::{hours, kubeconfig};
use e2e::https::new_key;
use e2e::{Cluster, Object, Result, Value, grid, json};
use jiff::{SignedDuration, Timestamp};
use pki::{Ca, KeyAlgorithm, KeyPair, LeafSpec, Usages};

pub const SHOP: &str = "IngressTLS clusters/shop";
const OTHER: &str = "IngressTLS clusters/other";
const SOURCE: &str = "Secret clusters/shop-ingress-tls";
const KUBECONFIG: &str = "Secret clusters/shop-admin-kubeconfig";
const COPY: &str = "Secret openshift-ingress/ingress-serving-cert";
const HOSTED: &str = "HostedCluster clusters/shop";
const ROUTER: &str = "IngressController openshift-ingress-operator/default";
const DOMAIN: &str = "apps.in.shop.7f3a.example.com";

pub fn wildcard(ca: &Ca, domain: &str, issued: Timestamp) -> Result<KeyPair> {
    let spec = LeafSpec {
        dns_names: vec![format!("*.{domain}")],
        usages: Usages::SERVER,
        validity: SignedDuration::from_hours(9),
        ..LeafSpec::default()
    };
    Ok(ca.issue_pair(&spec, KeyAlgorithm::P256, issued)?)
}

#[test]
fn the_example_is_issued_delivered_and_healed() -> Result<()> {
    let (c, guest) = (Cluster::start()?, Cluster::start()?);
    let mut site = grid::controllers(&c, json!({}))?;
    let pids = site.pids()?;
    c.namespace("clusters", &[])?;
    c.kubectl("apply -f examples/ingress.yaml")?;
    c.reads(SHOP, "Issued", "CertManagerMissing")?;
    c.reads(SHOP, "Ready", "RefNotFound")?;
    let cert_manager = CertManager::start(&c, "")?;
    let ca = ca_issuer(&c, "ClusterIssuer letsencrypt-dns01")?;
    c.reads(SHOP, "CertificatesValid", "CertificatesValid")?;
    let wanted = c.get("Certificate clusters/shop-ingress-tls")?;
    assert_eq!(
        (&wanted["spec"]["dnsNames"], &wanted["spec"]["commonName"]),
        (&json!([format!("*.{DOMAIN}")]), &Value::Null)
    );
    assert_eq!(
        (
            wanted.text("/spec/issuerRef/kind"),
            c.get(SHOP)?.text("/status/domain")
        ),
        ("ClusterIssuer", DOMAIN)
    );

    c.put(
        KUBECONFIG,
        json!({"kubeconfig": kubeconfig(&guest.url(), &guest.ca, "wrong")}),
    )?;
    c.reads(SHOP, "Delivered", "GuestRefused")?;
    c.put(
        KUBECONFIG,
        json!({"kubeconfig": kubeconfig(&guest.url(), &guest.ca, &guest.token)}),
    )?;
    c.reads(SHOP, "Delivered", "GuestNamespaceMissing")?;
    c.patch(
        SHOP,
        json!({"spec": {"deliverTo": {"namespace": "default"}}}),
    )?;
    guest
        .when("Secret default/ingress-serving-cert", |_| true)
        .and(guest.rests(0))?;
    guest.namespace("openshift-ingress", &[])?;
    let foreign = guest.put(COPY, json!({"tls.crt": "theirs"}))?;
    c.patch(
        SHOP,
        json!({"spec": {"deliverTo": {"namespace": "openshift-ingress"}}}),
    )?;
    assert!(
        c.reads(SHOP, "Delivered", "SecretForeign")?
            .contains("ingress-serving-cert")
    );
    assert_eq!(guest.get(COPY)?.version(), foreign.version());
    guest.delete(COPY)?;
    c.reads(SHOP, "Delivered", "IngressControllerMissing")?;

    // Both kinds come later, and only one field of each is touched.
    guest.define("IngressController", "Namespaced")?;
    guest.namespace("openshift-ingress-operator", &[])?;
    let mut router = json!({"replicas": 3, "domain": DOMAIN, "routeSelector": {"matchLabels": {"a": "b"}}, "defaultCertificate": {"name": "old"}});
    guest.apply(ROUTER, json!({"spec": router}))?;
    c.define("HostedCluster", "Namespaced")?;
    let ingress = json!({"appsDomain": "x", "componentRoutes": [{"name": "console"}], "requiredHSTSPolicies": [{"maxAge": {}}], "loadBalancer": {"platform": {"type": "AWS"}}});
    let mut hosted = json!({"release": {"image": "i"}, "configuration": {"ingress": ingress, "proxy": {"noProxy": "n"}}});
    c.apply(HOSTED, json!({"spec": hosted}))?;
    c.ready(SHOP)?;
    (
        router["defaultCertificate"]["name"],
        hosted["configuration"]["ingress"]["domain"],
    ) = ("ingress-serving-cert".into(), DOMAIN.into());
    assert_eq!(
        (&guest.get(ROUTER)?["spec"], &c.get(HOSTED)?["spec"]),
        (&router, &hosted)
    );

    let said = |type_, status, reason| json!({"type": type_, "status": status, "reason": reason, "message": "m"});
    let conditions = [
        said("Available", "True", "Up"),
        said("Degraded", "False", "Fine"),
        said("AWSManagedDNSAvailable", "False", "Wait"),
        said("Other", "True", "No"),
    ];
    let zones = json!([{"zoneID": "Z1", "nameServers": ["a", "b"]}]);
    c.patch(
        &format!("{HOSTED} status"),
        json!({"status": {"conditions": conditions, "platform": {"aws": {"dnsZones": zones}}}}),
    )?;
    c.reads(SHOP, "HostedClusterAvailable", "Up")
        .and(c.reads(SHOP, "HostedClusterDegraded", "Fine"))
        .and(c.reads(SHOP, "AWSManagedDNSAvailable", "Wait"))?;
    assert_eq!(c.get(SHOP)?["status"]["dnsZones"], zones);
    c.patch(
        &format!("{HOSTED} status"),
        json!({"status": {"conditions": [said("Available", "False", "Down")], "platform": null}}),
    )?;
    c.reads(SHOP, "HostedClusterAvailable", "Down")?;
    let object = c.get(SHOP)?;
    assert!(
        object["status"]["dnsZones"].is_null()
            && object.condition("HostedClusterDegraded").is_null()
            && object.is("Ready")
    );

    let holds = |pair: KeyPair| {
        guest.when(COPY, |copy: &Object| {
            copy.pair().is_ok_and(|held| held == pair)
        })
    };
    let first = c.get(SOURCE)?.pair()?;
    guest.delete(COPY)?;
    holds(first.clone())?;
    guest.put(COPY, json!({"tls.key": "edited"}))?;
    holds(first.clone())?;
    c.ask(SHOP, "certRotationRequiredAt")?;
    c.new_leaf(SOURCE, first.leaf())?;
    let good = holds(c.get(SOURCE)?.pair()?)?;

    c.rests(0)?;
    drop(cert_manager);
    c.put_pair(
        SOURCE,
        &wildcard(&ca, DOMAIN, hours(-10))?,
        ca.certificate(),
    )?;
    c.reads(SHOP, "CertificatesValid", "CertificateExpired")?;
    c.put_pair(
        SOURCE,
        &wildcard(&ca, "example.org", hours(0))?,
        ca.certificate(),
    )?;
    c.reads(SHOP, "CertificatesValid", "CertificateDnsNameMissing")?;
    c.put(
        SOURCE,
        json!({"tls.crt": wildcard(&ca, DOMAIN, hours(0))?.chain().to_pem(), "tls.key": new_key()?.to_pem()}),
    )?;
    c.reads(SHOP, "CertificatesValid", "CertificateKeyMismatch")?;
    c.reads(SHOP, "Delivered", "AwaitingCertificate")?;
    c.finish()?;
    c.delete(SHOP)?;
    c.gone(SOURCE)?;
    guest.stays_quiet(2)?;
    assert_eq!(
        (guest.get(COPY)?.version(), site.pids()?),
        (good.version(), pids)
    );
    guest.finish()
}

/// The controllers and cert-manager, on a cluster that is its own guest.
fn own_guest(c: &Cluster) -> Result<(e2e::Release<'_>, CertManager)> {
    c.define("IngressController", "Namespaced")?;
    let cert_manager = CertManager::start(c, "")?;
    let site = grid::controllers(c, json!({}))?;
    for namespace in [
        "clusters",
        "openshift-ingress",
        "openshift-ingress-operator",
    ] {
        c.namespace(namespace, &[])?;
    }
    ca_issuer(c, "ClusterIssuer ca")?;
    c.put(
        KUBECONFIG,
        json!({"kubeconfig": kubeconfig(&c.url(), &c.ca, &c.token)}),
    )?;
    Ok((site, cert_manager))
}

fn shop(domain: &str, router: Option<&str>) -> Value {
    let to = json!({"kubeconfigSecretRef": {"name": "shop-admin-kubeconfig"}, "ingressController": router});
    json!({"spec": {"domain": domain, "issuerRef": {"kind": "ClusterIssuer", "name": "ca"}, "deliverTo": to}})
}

#[test]
fn a_router_never_gets_a_certificate_for_another_domain() -> Result<()> {
    const SERVED: &str = "apps.shop.example.com";
    let c = Cluster::start()?;
    let _running = own_guest(&c)?;
    c.apply(SHOP, shop(DOMAIN, Some("default")))?;
    c.reads(SHOP, "Ready", "IngressControllerMissing")?;
    c.apply(
        ROUTER,
        json!({"spec": {"defaultCertificate": {"name": "old"}}}),
    )?;
    c.when(SHOP, |it| {
        it.condition("Delivered")
            .text("/message")
            .contains("no domain yet")
    })?;
    let router = c.patch(
        &format!("{ROUTER} status"),
        json!({"status": {"domain": SERVED}}),
    )?;
    let message = c.reads(SHOP, "Ready", "IngressDomainMismatch")?;
    assert!(
        message.contains(SERVED) && message.contains(DOMAIN),
        "{message}"
    );
    assert_eq!(c.get(ROUTER)?.version(), router.version());
    assert_eq!(router.text("/spec/defaultCertificate/name"), "old");

    // The router uses the Secret from here on, whether the object still names the router or not.
    for named in [Some("default"), None] {
        c.apply(SHOP, shop(SERVED, named))?;
        c.ready(SHOP)?;
        let delivered = c.get(SOURCE)?.leaf()?;
        c.when(COPY, |copy| copy.leaf().is_ok_and(|leaf| leaf == delivered))?;
        assert_eq!(
            c.get(ROUTER)?.text("/spec/defaultCertificate/name"),
            "ingress-serving-cert"
        );
        c.apply(SHOP, shop(DOMAIN, named))?;
        c.reads(SHOP, "Ready", "IngressDomainMismatch")?;
        assert_eq!(c.get(COPY)?.leaf()?, delivered);
    }
    c.finish()
}

#[test]
fn empty_secrets_are_filled_others_fields_stay_and_no_key_is_left_behind() -> Result<()> {
    const CERTIFICATE: &str = "Certificate clusters/shop-ingress-tls";
    const RENAMED: &str = "Secret clusters/renamed";
    let c = Cluster::start()?;
    let _running = own_guest(&c)?;
    for id in [SOURCE, COPY] {
        c.create(
            id,
            json!({"type": "kubernetes.io/tls", "data": {"tls.crt": "", "tls.key": ""}}),
        )?;
    }
    c.apply(SHOP, shop(DOMAIN, None))?;
    c.ready(SHOP)?;

    // Under another name, it takes over the guest's Secret once the first object is gone.
    let mut renamed = shop(DOMAIN, None);
    renamed["spec"]["secretName"] = "other".into();
    for (from, to, object) in [(SHOP, OTHER, renamed), (OTHER, SHOP, shop(DOMAIN, None))] {
        c.apply(to, object)?;
        c.reads(to, "Delivered", "SecretForeign")?;
        c.delete(from)?;
        c.ready(to)?;
    }

    let defaults = json!({"privateKey": {"algorithm": "ECDSA"}, "secretTemplate": {"labels": {"team": "shop"}}});
    c.patch(CERTIFICATE, json!({"spec": defaults}))?;
    c.rests(0)?;
    let spec = c.get(CERTIFICATE)?["spec"].clone();
    assert_eq!(
        spec["privateKey"],
        json!({"algorithm": "ECDSA", "rotationPolicy": "Always"})
    );
    assert_eq!(spec["secretTemplate"]["labels"]["team"], "shop");

    c.create("Secret clusters/backup", c.get(SOURCE)?.restored())?;
    c.patch(SHOP, json!({"spec": {"secretName": "renamed"}}))?;
    c.gone(CERTIFICATE)?;
    c.gone(SOURCE)?;
    c.ready(SHOP)?;
    let mut late = c
        .when(RENAMED, |secret| {
            secret["metadata"]["ownerReferences"].is_array()
        })?
        .restored();
    c.delete(SHOP)?;
    c.gone("Certificate clusters/renamed")?;
    c.gone(RENAMED)?;

    // An issuance that was under way ends after the garbage collector has been.
    if let Some(annotations) = late["metadata"]["annotations"].as_object_mut() {
        annotations.remove("gridtls.dev/writtenAs");
    }
    // cert-manager may really have been in the middle of one.
    c.apply(RENAMED, late)?;
    c.gone(RENAMED)?;
    c.finish()?;
    assert!(c.exists(COPY)? && c.exists("Secret clusters/backup")?);
    Ok(())
}
