//! A leaf is what its entry asks for, and what a hand-over will change is said first.

use e2e::{Cluster, Result, ensure, java, json, until};
use pki::Usages;

use crate::cases::{self, Case};
use crate::openssl;
use crate::own_ca::make_ca;

#[test]
fn a_leaf_is_what_was_asked_for() -> Result<()> {
    cases::run(
        &Cluster::start()?,
        &[
            ("usages", any_name_will_do_for_a_server),
            ("spiffe", a_granted_spiffe_id_takes_the_place_of_ours),
            ("root-first", a_chain_may_be_saved_root_first),
            ("renewals", every_renewal_is_served),
            ("handed-over", a_hand_over_keeps_the_alias_and_says_the_rest),
        ],
    )
}

fn any_name_will_do_for_a_server(c: &Case<'_>) -> Result<()> {
    let both = ["Server", "Client"];
    let entries = [
        (
            json!({"name": "uri", "uris": ["spiffe://a/b"], "usages": both}),
            Usages::BOTH,
        ),
        (
            json!({"name": "cn", "commonName": "node", "usages": both}),
            Usages::BOTH,
        ),
        (
            json!({"name": "server", "usages": ["Server"]}),
            Usages::SERVER,
        ),
        (
            json!({"name": "default", "commonName": "role"}),
            Usages::CLIENT,
        ),
        (json!({"name": "unnamed", "usages": both}), Usages::CLIENT),
    ];
    let certificates: Vec<_> = entries.iter().map(|(entry, _)| entry).collect();
    c.apply(&c.object, json!({"spec": {"certificates": certificates}}))?;
    c.ready(&c.object)?;
    for (entry, usages) in &entries {
        let name = entry["name"].as_str().unwrap_or_default();
        let secret = c.get(&c.id("Secret", &format!("otel-{name}-tls")))?;
        assert_eq!(secret.leaf()?.usages(), *usages, "{entry}");
        openssl::save(c, name, &secret)?;
        let verify = format!("verify -purpose sslserver -CAfile {name}.ca {name}.crt");
        assert_eq!(openssl::run(c, &verify).is_ok(), usages.server, "{entry}");
    }
    c.says("Issued", "Issued", "Certificate unnamed has no name")
}

fn a_granted_spiffe_id_takes_the_place_of_ours(c: &Case<'_>) -> Result<()> {
    let (granted, other) = ("spiffe://example.org/web", "urn:example:web");
    let grants = json!([{"namespace": c.namespace, "names": [granted, other]}]);
    let shared_with = json!({"namespaceSelector": {}, "allowedNames": grants});
    c.apply(
        &c.id("TelemetryTLS", "ca"),
        json!({"spec": {"sharedWith": shared_with}}),
    )?;
    let issuer = json!({"shared": {"namespace": c.namespace, "name": "ca"}});
    let certificates = json!([{"name": "a", "uris": [granted]}, {"name": "b", "uris": [other]}]);
    c.apply(
        &c.object,
        json!({"spec": {"issuer": issuer, "certificates": certificates}}),
    )?;
    c.ready(&c.object)?;
    let leaf = |name| c.get(&c.id("Secret", name))?.leaf();
    assert_eq!(leaf("otel-a-tls")?.uris(), [granted]);
    let own = "spiffe://cluster.local/ns/spiffe/b";
    assert_eq!(leaf("otel-b-tls")?.uris(), [own, other]);
    Ok(())
}

fn a_chain_may_be_saved_root_first(c: &Case<'_>) -> Result<()> {
    let [root, _] = make_ca(c, "root", "ed25519", None, "")?;
    let [policy, _] = make_ca(c, "policy", "ed25519", Some("root"), "")?;
    let [issuing, key] = make_ca(c, "issuing", "ed25519", Some("policy"), "")?;
    let chain = format!("{root}{policy}{issuing}");
    c.put(
        &c.id("Secret", "company"),
        json!({"tls.crt": chain, "tls.key": key}),
    )?;
    c.declare(json!({"issuer": {"builtIn": {"caSecretRef": {"name": "company"}}}}))?;
    c.ready(&c.object)?;
    let issued = c.get(&c.secret)?;
    assert_eq!(
        issued.data("tls.crt"),
        issued.leaf()?.to_pem() + &issuing + &policy
    );

    // No server starts on a leaf's chain in that order.
    let reversed = format!("{policy}{issuing}{}", issued.leaf()?.to_pem());
    let data = json!({"tls.crt": reversed, "tls.key": issued.data("tls.key")});
    c.put(&c.id("Secret", "mine"), data)?;
    let spec =
        json!({"issuer": {"provided": {}}, "certificates": [{"name": "a", "secretName": "mine"}]});
    let provided = c.id("TelemetryTLS", "provided");
    c.apply(&provided, json!({"spec": spec}))?;
    let message = c.reads(&provided, "CertificatesValid", "CertificateKeyMismatch")?;
    ensure!(message.contains("must come first"), "{message}");
    Ok(())
}

fn every_renewal_is_served(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    for _ in 0..30 {
        let old = c.get(&c.secret)?.leaf()?;
        c.renew()?;
        c.new_leaf(&c.secret, &old)?;
        let issued = c.get(&c.object)?.condition("Issued");
        ensure!(issued["status"] == "True", "{}", issued.0);
    }
    Ok(())
}

/// A Secret as cert-manager writes one by default, with more in its leaf than an entry can ask for.
fn put_legacy_secret(c: &Case<'_>, name: &str) -> Result<()> {
    let steps = [
        format!("genrsa -traditional -out {name}.key 2048"),
        format!(
            "req -x509 -key {name}.key -out {name}.crt -CA old.crt -CAkey old.key -days 90 -subj /OU=ops/CN={name} -addext basicConstraints=CA:FALSE"
        ),
        format!(
            "pkcs12 -export -in {name}.crt -inkey {name}.key -out {name}.p12 -passout pass:changeit -macalg sha1 -certpbe PBE-SHA1-3DES -keypbe PBE-SHA1-3DES"
        ),
    ];
    steps
        .iter()
        .try_for_each(|it| openssl::run(c, it).map(drop))?;
    let folder = c.sandbox.folder().display();
    c.kubectl(&format!(
        "create secret generic -n {} {name} --type=kubernetes.io/tls --from-file=tls.crt={folder}/{name}.crt --from-file=tls.key={folder}/{name}.key --from-file=ca.crt={folder}/old.crt --from-file=keystore.p12={folder}/{name}.p12",
        c.namespace
    ))
    .map(drop)
}

fn a_hand_over_keeps_the_alias_and_says_the_rest(c: &Case<'_>) -> Result<()> {
    make_ca(c, "old", "rsa:2048", None, "")?;
    put_legacy_secret(c, "named")?;
    put_legacy_secret(c, "plain")?;
    c.put(&c.id("Secret", "keystore"), json!({"password": "changeit"}))?;
    let entry = |name, alias: Option<&str>| {
        let pkcs12 =
            json!({"passwordSecretRef": {"name": "keystore", "key": "password"}, "alias": alias});
        json!({"name": name, "secretName": name, "formats": {"pkcs12": pkcs12}})
    };
    let certificates = [entry("named", Some("1")), entry("plain", None)];
    c.apply(
        &c.object,
        json!({"spec": {"certificates": certificates, "minOverlap": "0s"}}),
    )?;
    let changes = [
        "will lack the usage Server",
        "OU=ops",
        "Its key is RSA2048, and the next will be P256",
        "PKCS#1",
        "legacy ciphers",
        r#"alias "1" is kept"#,
    ];
    for change in changes {
        c.says("Issued", "SecretForeign", change)?;
    }

    c.kubectl(&format!(
        "annotate secret -n {} named plain gridtls.dev/adopt=otel",
        c.namespace
    ))?;
    until("an Event says the same", || {
        let events = c.events(&c.object, "Adopted")?;
        Ok(events
            .iter()
            .any(|event| changes.iter().all(|it| event.contains(it))))
    })?;
    c.told(&c.object, "CaRotationFinished")?;
    for name in ["named", "plain"] {
        let file = c.get(&c.id("Secret", name))?.bytes("keystore.p12");
        let file = c.sandbox.write("new.p12", file)?;
        let opened = openssl::run(
            c,
            "pkcs12 -in new.p12 -nocerts -nodes -passin pass:changeit",
        )?;
        ensure!(
            opened.contains("friendlyName: 1\n"),
            "{name} has another alias"
        );
        if java::is_installed("Java's view of an alias")? {
            // The control: that is what Java called the key before.
            for file in [file, c.sandbox.folder().join(format!("{name}.p12"))] {
                let mut keytool = std::process::Command::new("keytool");
                keytool.args([
                    "-list",
                    "-alias",
                    "1",
                    "-storepass",
                    "changeit",
                    "-keystore",
                ]);
                e2e::process::output(keytool.arg(file))?;
            }
        }
    }
    Ok(())
}
