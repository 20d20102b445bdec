//! What an entry may ask of its leaf and its Secret, and an object of its bundle.

use std::process::Command;

use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::cluster::test_ca;
use e2e::kubelet::{Kubelet, workload};
use e2e::process::output;
use e2e::{Cluster, Object, Result, Value, grid, java, json, until};
use pki::{KeyAlgorithm, KeyPair};

use crate::ca_rotation::stage;
use crate::openssl;

const OBJECT: &str = "TelemetryTLS default/shop";
const SECRET: &str = "Secret default/shop-web-tls";
const BUNDLE: &str = "ConfigMap default/shop-ca-bundle";
const PASSWORD: &str = "Secret default/keystore";

fn pkcs12() -> Value {
    json!({"passwordSecretRef": {"name": "keystore", "key": "password"}})
}

fn entry() -> Value {
    json!({
        "name": "web",
        "service": {"name": "web", "port": 443},
        "commonName": "web, O=not an organization",
        "organizations": ["Example", "Zürich"],
        "uris": ["spiffe://example.com/web", "urn:example:web"],
        "keyAlgorithm": "RSA3072",
        "secretTemplate": {"labels": {"team": "shop"}, "annotations": {"example.com/note": "a: b"}},
        "formats": {"combinedPem": true, "pkcs12": pkcs12()},
    })
}

/// Checks a Secret against `entry`, with OpenSSL.
fn check(c: &Cluster, secret: &Object, password: &str) -> Result<()> {
    let leaf = secret.leaf()?;
    assert_eq!(json!(leaf.common_name()), entry()["commonName"]);
    let mut organizations = leaf.organizations();
    organizations.sort();
    assert_eq!(json!(organizations), entry()["organizations"]);
    assert_eq!(json!(leaf.uris()), entry()["uris"]);
    assert_eq!(leaf.key_algorithm(), Some(KeyAlgorithm::RSA3072));
    assert_eq!(secret["metadata"]["labels"]["team"], "shop");
    assert_eq!(secret.annotation("example.com/note"), "a: b");
    openssl::save(c, "web", secret)?;
    assert!(openssl::run(c, "x509 -in web.crt -noout -ext keyUsage")?.contains("Key Encipherment"));
    c.sandbox
        .write("keystore.p12", secret.bytes("keystore.p12"))?;
    let opened = openssl::run(
        c,
        &format!("pkcs12 -in keystore.p12 -nodes -passin pass:{password}"),
    )?;
    for pem in [opened, secret.data("tls-combined.pem")] {
        assert_eq!(KeyPair::from_pem(&pem, &pem)?, secret.pair()?);
    }
    Ok(())
}

#[test]
fn an_entry_gets_what_it_asks_for_and_a_bundle_other_cas() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    let node = Kubelet::start(&c);
    let [partner, vendor] = [test_ca()?, test_ca()?];
    c.put(PASSWORD, json!({"password": "first"}))?;
    c.apply(
        "ConfigMap default/partner",
        json!({"data": {"roots": partner.certificate().to_pem()}}),
    )?;
    c.put(
        "Secret default/vendor",
        json!({"ca.crt": vendor.certificate().to_pem() + &vendor.key().to_pem()}),
    )?;
    let sources = json!([{"configMapRef": {"name": "partner", "key": "roots"}}, {"secretRef": {"name": "vendor"}}]);
    let bundle = json!({"additionalCAs": sources, "pkcs12": pkcs12()});
    c.apply(
        OBJECT,
        json!({"spec": {"certificates": [entry()], "bundle": bundle, "minOverlap": "0s"}}),
    )?;
    c.ready(OBJECT)?;
    check(&c, &c.get(SECRET)?, "first")?;
    assert_eq!(
        (
            c.get(SECRET)?.bundle()?.len(),
            c.get(BUNDLE)?.bundle()?.len()
        ),
        (1, 3)
    );

    // A pod that reads only the bundle's truststore holds a stage, as one that reads its ca.crt does.
    let mut client = workload("client", 1, "any");
    let items = json!([{"key": "truststore.p12", "path": "truststore.p12"}]);
    client["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "tls", "configMap": {"name": "shop-ca-bundle", "items": items}}]);
    c.apply("Deployment default/client", client)?;
    until("it runs", || Ok(node.starts("client") == 1))?;
    c.rests(0)?;
    node.set_broken("client", true);
    c.ask(OBJECT, "caRotationRequiredAt")?;
    c.when(OBJECT, |it| {
        it["status"]["caRotation"]["waitingFor"] == "Deployment default/client"
    })?;
    c.rests(0)?;
    stage(&c, OBJECT, "Trusting")?;
    if java::is_installed("Java's view of a truststore")? {
        let file = c
            .sandbox
            .write("truststore.p12", c.get(BUNDLE)?.bytes("truststore.p12"))?;
        let listed = output(
            Command::new("keytool")
                .args(["-list", "-storepass", "first", "-keystore"])
                .arg(file),
        )?;
        assert_eq!(listed.matches("trustedCertEntry").count(), 4, "{listed}");
    }
    node.set_broken("client", false);
    c.told(OBJECT, "CaRotationFinished")?;
    c.rests(0)?;

    // What can't be read changes nothing.
    let versions = || {
        Ok::<_, anyhow::Error>([
            c.get(SECRET)?.version().to_owned(),
            c.get(BUNDLE)?.version().to_owned(),
        ])
    };
    let (before, starts) = (versions()?, node.starts("client"));
    c.delete("ConfigMap default/partner")?;
    assert!(
        c.reads(OBJECT, "Ready", "RefNotFound")?
            .contains("ConfigMap partner")
    );
    c.put(PASSWORD, json!({"password": "second\n"}))?;
    c.reads(OBJECT, "Ready", "PasswordInvalid")?;
    c.delete(PASSWORD)?;
    c.reads(OBJECT, "Ready", "RefNotFound")?;
    c.reads(OBJECT, "Issued", "AwaitingPassword")?;
    assert_eq!(versions()?, before);

    let leaf = c.get(SECRET)?.leaf()?;
    c.put(PASSWORD, json!({"password": "second"}))?;
    until("the new password has rolled it", || {
        Ok(node.starts("client") == starts + 1)
    })?;
    check(&c, &c.get(SECRET)?, "second")?;
    assert_eq!(
        (c.get(SECRET)?.leaf()?, c.get(BUNDLE)?.bundle()?.len()),
        (leaf, 3)
    );
    assert_eq!(c.events(OBJECT, "Healed")?, [""; 0]);

    // A template with a mistake is not applied, and what is no longer asked for goes.
    let mut plain =
        json!({"name": "web", "secretTemplate": {"annotations": {"gridtls.dev/owner": "x"}}});
    c.apply(OBJECT, json!({"spec": {"certificates": [plain]}}))?;
    assert!(
        c.reads(OBJECT, "Accepted", "SpecInvalid")?
            .contains("reserved")
    );
    plain["secretTemplate"] = json!({});
    c.apply(OBJECT, json!({"spec": {"certificates": [plain]}}))?;
    c.ready(OBJECT)?;
    let (secret, bundle) = (c.get(SECRET)?, c.get(BUNDLE)?);
    assert!(
        secret["metadata"]["labels"]["team"].is_null() && secret["data"]["keystore.p12"].is_null()
    );
    assert!(bundle["binaryData"].is_null() && bundle.bundle()?.len() == 1);

    // The same entry under cert-manager.
    let _cert_manager = CertManager::start(&c, "")?;
    ca_issuer(&c, "Issuer default/company")?;
    let issuer = json!({"certManager": {"issuerRef": {"name": "company"}}});
    c.apply(
        "TelemetryTLS default/other",
        json!({"spec": {"certificates": [entry()], "issuer": issuer}}),
    )?;
    c.ready("TelemetryTLS default/other")?;
    check(&c, &c.get("Secret default/other-web-tls")?, "second")?;
    c.finish()
}
