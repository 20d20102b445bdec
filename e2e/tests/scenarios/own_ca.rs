//! A TelemetryTLS that signs with the user's own CA.

use e2e::java::{self, Stores};
use e2e::kubelet::{Kubelet, workload};
use e2e::server::Server;
use e2e::{Cluster, Result, Value, cluster, grid, json};
use jiff::SignedDuration;
use pki::{Bundle, Ca, KeyAlgorithm};

use crate::ca_rotation::{no_failure, retired};
use crate::openssl;

const OBJECT: &str = "TelemetryTLS default/shop";
const COMPANY: &str = "Secret default/company";
const SERVER: &str = "Secret default/shop-web-tls";

/// Makes `<name>.crt` and `<name>.key`, signed by `parent` or by itself. Returns both.
pub fn make_ca(
    c: &Cluster,
    name: &str,
    key: &str,
    parent: Option<&str>,
    more: &str,
) -> Result<[String; 2]> {
    let signer = parent
        .map(|it| format!("-CA {it}.crt -CAkey {it}.key"))
        .unwrap_or_default();
    openssl::run(
        c,
        &format!(
            "req -x509 -newkey {key} -nodes -subj /CN={name} -days 900 -keyout {name}.key -out {name}.crt {signer} {more}"
        ),
    )?;
    let read =
        |suffix| std::fs::read_to_string(c.sandbox.folder().join(format!("{name}.{suffix}")));
    Ok([read("crt")?, read("key")?])
}

fn pair(certificates: &str, key: &str) -> Value {
    json!({"tls.crt": certificates, "tls.key": key})
}

#[test]
fn an_own_ca_signs_and_a_new_one_goes_through_the_stages() -> Result<()> {
    let c = Cluster::start()?;
    let _site = grid::controllers(&c, json!({}))?;
    let [root, _] = make_ca(&c, "root", "rsa:2048", None, "")?;
    let [first, first_key] = make_ca(&c, "first", "rsa:3072", Some("root"), "")?;
    let formats = json!({"pkcs12": {"passwordSecretRef": {"name": "keystore", "key": "password"}}});
    let certificates = json!([
        {"name": "web", "service": {"name": "web", "port": 443}, "formats": formats},
        {"name": "client", "formats": formats},
    ]);
    c.put("Secret default/keystore", json!({"password": "changeit"}))?;
    let issuer = json!({"builtIn": {"caSecretRef": {"name": "company"}}});
    c.apply(
        OBJECT,
        json!({"spec": {"issuer": issuer, "certificates": certificates, "minOverlap": "0s"}}),
    )?;
    c.reads(OBJECT, "Ready", "RefNotFound")?;
    c.reads(OBJECT, "Issued", "AwaitingCa")?;
    c.put(COMPANY, pair(&first, &first_key))?;
    assert!(c.reads(OBJECT, "Ready", "CaUnusable")?.contains("CN=root"));
    let given = c.put(COMPANY, json!({"ca.crt": root}))?;
    c.ready(OBJECT)?;

    let roots = Bundle::from_pem(&root)?;
    assert_eq!(c.get("ConfigMap default/shop-ca-bundle")?.bundle()?, roots);
    assert_eq!(c.get(SERVER)?.bundle()?, roots);
    openssl::save(&c, "web", &c.get(SERVER)?)?;
    openssl::run(
        &c,
        "verify -purpose sslserver -CAfile root.crt -untrusted web.crt web.crt",
    )?;
    if java::is_installed("Java under an RSA intermediate")? {
        let stores = |id| {
            c.get(id).map(|secret| Stores {
                secret,
                password: "changeit".into(),
            })
        };
        let server = Server::start_java(8443, &stores(SERVER)?)?;
        java::Client::start(&stores("Secret default/shop-client-tls")?)?.call(&server)?;
    }

    let node = Kubelet::start(&c);
    node.load();
    for app in ["web", "client"] {
        c.apply(
            &format!("Deployment default/{app}"),
            workload(app, 1, &format!("shop-{app}-tls")),
        )?;
    }
    e2e::eventually(|| no_failure(&node))?;
    c.ask(OBJECT, "caRotationRequiredAt")?;
    c.told(OBJECT, "CaRequestIgnored")?;
    assert_eq!(c.get(COMPANY)?.version(), given.version());

    // Each of these is refused, and the CA in use goes on signing.
    let expired = Ca::generate(
        "old",
        KeyAlgorithm::P256,
        SignedDuration::from_hours(1),
        cluster::hours(-2),
    )?;
    let constraint = "-addext nameConstraints=critical,permitted;DNS:example.com";
    let [narrow, narrow_key] = make_ca(&c, "narrow", "ed25519", Some("root"), constraint)?;
    let refused = [
        (pair(&first, ""), "RefNotFound", "lacks tls.key"),
        (
            pair(&root, &first_key),
            "CaUnreadable",
            "not the one that belongs",
        ),
        (
            pair(&expired.certificate().to_pem(), &expired.key().to_pem()),
            "CaExpired",
            "expired at",
        ),
        (pair(&narrow, &narrow_key), "CaUnusable", "certificate web"),
    ];
    let working = c.get(SERVER)?;
    for (data, reason, cause) in refused {
        c.put(COMPANY, data)?;
        let message = c.reads(OBJECT, "Ready", reason)?;
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(c.get(SERVER)?.version(), working.version());
    let is_from = |ca: &str| {
        let ca = pki::Certificate::from_pem(ca)?;
        c.when(SERVER, |it| it.leaf().is_ok_and(|leaf| leaf.issued_by(&ca)))
            .map(drop)
    };
    c.ask(OBJECT, "certRotationRequiredAt")?;
    c.new_leaf(SERVER, &working.leaf()?)?;
    is_from(&first)?;

    // Another intermediate under the same root, and then another root.
    let [second, second_key] = make_ca(
        &c,
        "second",
        "ec -pkeyopt ec_paramgen_curve:P-521",
        Some("root"),
        "",
    )?;
    c.put(COMPANY, pair(&second, &second_key))?;
    is_from(&second)?;
    c.told(OBJECT, "CaRotationFinished")?;
    let [other, other_key] = make_ca(&c, "other", "ed25519", None, "")?;
    c.put(COMPANY, pair(&other, &other_key))?;
    retired(&c, OBJECT, &roots)?;
    is_from(&other)?;

    // Our copy is made again with no rotation.
    c.rests(0)?;
    let working = c.get(SERVER)?;
    c.delete("Secret default/shop-ca")?;
    c.when("Secret default/shop-ca", |it| it.pair().is_ok())?;
    c.finish()?;
    assert_eq!(c.get(SERVER)?.version(), working.version());
    assert_eq!(c.events(OBJECT, "CaLost")?, [""; 0]);
    no_failure(&node)
}
