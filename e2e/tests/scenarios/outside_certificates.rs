//! Certificates from other issuers are judged as their consumers would judge them, by their whole chain.

use std::process::Command;

use e2e::cert_manager::CertManager;
use e2e::cluster::{hours, test_ca};
use e2e::process::output;
use e2e::{Cluster, Result, Value, ensure, json};
use jiff::{SignedDuration, Timestamp};
use pki::{Certificate, KeyAlgorithm, KeyPair, LeafSpec, Usages};

use crate::cases::{self, Case, collector};

#[test]
fn a_certificate_from_elsewhere_is_judged_as_its_consumers_would() -> Result<()> {
    let cluster = Cluster::start()?;
    CertManager::define(&cluster)?;
    cases::run(
        &cluster,
        &[
            ("self-signed", a_self_signed_certificate_is_rolled_out),
            ("server-only", a_public_issuer_allows_only_server_use),
            ("issued-ahead", cert_managers_leaf_starts_in_a_moment),
            ("provided-ahead", a_provided_leaf_starts_in_a_moment),
            ("public", a_private_ca_gives_way_to_a_public_one),
            ("short-ca", the_ca_ends_before_the_leaf),
            ("no-root", only_an_intermediate_is_trusted),
            ("cut-short", a_damaged_ca_file_is_named),
        ],
    )
}

/// Runs `openssl req -x509` with a new key, and returns the certificate and the key.
fn openssl(c: &Case<'_>, name: &str, arguments: &str) -> Result<(String, String)> {
    let folder = c.sandbox.folder().join(c.namespace);
    std::fs::create_dir_all(&folder)?;
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} -keyout {name}.key -out {name}.crt {arguments}"
    );
    output(
        Command::new("openssl")
            .args(line.split_whitespace())
            .current_dir(&folder),
    )?;
    let read = |suffix: &str| std::fs::read_to_string(folder.join(format!("{name}.{suffix}")));
    Ok((read("crt")?, read("key")?))
}

/// A leaf of 90 days, with these other arguments.
fn openssl_leaf(c: &Case<'_>, arguments: &str) -> Result<(String, String)> {
    let names = collector(c.namespace).dns_names.join(",DNS:");
    openssl(
        c,
        "leaf",
        &format!("-days 90 -addext subjectAltName=DNS:{names} {arguments}"),
    )
}

const BY_CA: &str = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";

fn a_self_signed_certificate_is_rolled_out(c: &Case<'_>) -> Result<()> {
    let renew = || {
        openssl_leaf(c, "").and_then(|(crt, key)| {
            c.put(
                &c.secret,
                json!({"tls.crt": crt, "tls.key": key, "ca.crt": crt}),
            )
        })
    };
    renew()?;
    c.provided()?;
    c.settled()?;
    c.deploy("app", json!({}))?;
    let renewed = renew()?.leaf()?;
    c.started("app", 2)?;
    c.when(&c.id("ConfigMap", "otel-ca-bundle"), |it| {
        it.data("ca.crt") == renewed.to_pem()
    })
    .and(c.settled())
}

/// Does cert-manager's part, once the Certificate is there.
fn issue(c: &Case<'_>, pair: &KeyPair, ca: Option<&Certificate>) -> Result<()> {
    let certificate = c.when(&c.id("Certificate", "otel-telemetry-tls-issued"), |_| true)?;
    let data = json!({"tls.crt": pair.chain().to_pem(), "tls.key": pair.key().to_pem(), "ca.crt": ca.map(Certificate::to_pem).unwrap_or_default()});
    let metadata = &certificate["spec"]["secretTemplate"];
    c.apply(
        &c.id("Secret", "otel-telemetry-tls-issued"),
        json!({"metadata": metadata, "stringData": data}),
    )
    .map(drop)
}

fn a_public_issuer_allows_only_server_use(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    c.put(
        &c.id("Secret", "root"),
        json!({"ca.crt": ca.certificate().to_pem()}),
    )?;
    let issuer = json!({"certManager": {"issuerRef": {"name": "acme"}, "internalNames": false, "caSecretRef": {"name": "root"}}});
    let declare = |usages: Value| {
        let mut entry =
            json!({"name": "telemetry", "dnsNames": ["otel.example.com"], "usages": usages});
        entry
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        c.apply(
            &c.object,
            json!({"spec": {"certificates": [entry], "issuer": issuer}}),
        )
    };
    declare(json!(["Server", "Client"]))?;
    let spec = LeafSpec {
        dns_names: vec!["otel.example.com".into()],
        usages: Usages::SERVER,
        validity: SignedDuration::from_hours(2160),
        ..LeafSpec::default()
    };
    let pair = ca.issue_pair(&spec, KeyAlgorithm::P256, Timestamp::now())?;
    issue(c, &pair, None)?;
    c.says("Issued", "IssuedUnusable", "client use")?;
    ensure!(!c.exists(&c.secret)?);

    declare(Value::Null)?;
    c.settled()?;
    ensure!(c.get(&c.secret)?.pair()? == pair);
    c.says("Issued", "Issued", "no client use")
}

/// A pair whose leaf turns valid in ten seconds, and its CA.
fn ahead(c: &Case<'_>) -> Result<(KeyPair, Certificate)> {
    let ca = test_ca()?;
    let backdated = SignedDuration::from_mins(5);
    let spec = LeafSpec {
        validity: SignedDuration::from_hours(2160),
        ..collector(c.namespace)
    };
    let pair = ca.issue_pair(
        &spec,
        KeyAlgorithm::P256,
        Timestamp::now() + backdated + SignedDuration::from_secs(10),
    )?;
    Ok((pair, ca.certificate().clone()))
}

fn cert_managers_leaf_starts_in_a_moment(c: &Case<'_>) -> Result<()> {
    c.declare(json!({"issuer": {"certManager": {"issuerRef": {"name": "corporate"}}}}))?;
    c.reads(&c.object, "Issued", "AwaitingCertManager")?;
    let (pair, ca) = ahead(c)?;
    issue(c, &pair, Some(&ca))?;
    c.settled()?;
    ensure!(Timestamp::now() >= pair.leaf().not_before() && c.get(&c.secret)?.pair()? == pair);
    Ok(())
}

fn a_provided_leaf_starts_in_a_moment(c: &Case<'_>) -> Result<()> {
    c.provided()?;
    c.reads(&c.object, "CertificatesValid", "SecretMissing")?;
    let (pair, ca) = ahead(c)?;
    c.put_pair(&c.secret, &pair, &ca)?;
    c.settled()?;
    ensure!(Timestamp::now() >= pair.leaf().not_before());
    Ok(())
}

fn a_private_ca_gives_way_to_a_public_one(c: &Case<'_>) -> Result<()> {
    let private = test_ca()?;
    c.put_pair(&c.secret, &c.pair(&private)?, private.certificate())?;
    c.provided()?;
    c.settled()?;
    c.deploy("app", json!({}))?;
    c.deploy(
        "needs-ca",
        json!({"items": [{"key": "tls.crt", "path": "crt"}, {"key": "ca.crt", "path": "ca"}]}),
    )?;
    let public = c.pair(&test_ca()?)?;
    let data = json!({"tls.crt": public.chain().to_pem(), "tls.key": public.key().to_pem()});
    c.patch(
        &c.secret,
        json!({"data": {"ca.crt": null}, "stringData": data}),
    )?;
    c.started("app", 2)?;
    c.reads(&c.object, "CertificatesValid", "CertificatesValid")?;
    c.reads(&c.object, "BundlePublished", "AwaitingCa")?;
    // Its new pods could not start.
    c.says(
        "WorkloadsCurrent",
        "MaterialInvalid",
        "Deployment public/needs-ca",
    )?;
    c.stays_at("needs-ca", 1)
}

fn the_ca_ends_before_the_leaf(c: &Case<'_>) -> Result<()> {
    let (ca, _) = openssl(c, "ca", "-days 1")?;
    let (crt, key) = openssl_leaf(c, BY_CA)?;
    c.put(
        &c.secret,
        json!({"tls.crt": crt, "tls.key": key, "ca.crt": ca}),
    )?;
    c.provided()?;
    c.says(
        "Degraded",
        "RotationOverdue",
        "CA \"ca\" in the chain of Secret short-ca/otel-telemetry-tls",
    )?;
    let object = c.get(&c.object)?;
    let end = Certificate::from_pem(ca)?.not_after();
    ensure!(object.text("/status/earliestExpiry") == end.to_string() && end < hours(25));
    // The alerts go by these two, and the critical one fires with a quarter of the time between them left.
    let due: Timestamp = object.text("/status/certificates/0/dueAt").parse()?;
    ensure!(object.text("/status/certificates/0/notAfter") == end.to_string());
    ensure!(end.duration_since(Timestamp::now()) < end.duration_since(due) / 4);
    Ok(())
}

fn only_an_intermediate_is_trusted(c: &Case<'_>) -> Result<()> {
    let (root, _) = openssl(c, "root", "-days 900")?;
    let (ca, _) = openssl(c, "ca", "-days 900 -CA root.crt -CAkey root.key")?;
    let renew = || {
        openssl_leaf(c, BY_CA).and_then(|(crt, key)| {
            c.put(
                &c.secret,
                json!({"tls.crt": crt, "tls.key": key, "ca.crt": ca}),
            )
        })
    };
    renew()?;
    c.provided()?;
    c.says("Ready", "CertificateUntrusted", "OpenSSL refuses")?;
    c.deploy("app", json!({}))?;
    renew()?;
    c.started("app", 2)?;
    c.put(&c.secret, json!({"ca.crt": ca + &root}))?;
    c.settled()
}

fn a_damaged_ca_file_is_named(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    let both = ca.certificate().to_pem() + &test_ca()?.certificate().to_pem();
    c.put_pair(&c.secret, &c.pair(&ca)?, ca.certificate())?;
    c.provided()?;
    let cut_short: String = both.chars().take(both.len() - 100).collect();
    for (damaged, damage) in [
        (cut_short, "cut short"),
        (both.replace('\n', " "), "line breaks"),
    ] {
        c.put(&c.secret, json!({"ca.crt": damaged}))?;
        c.says(
            "Ready",
            "CaUnreadable",
            "ca.crt of Secret cut-short/otel-telemetry-tls",
        )?;
        c.says("CertificatesValid", "CertificateUnreadable", damage)?;
    }
    c.put(&c.secret, json!({"ca.crt": both}))?;
    c.settled()?;
    ensure!(c.get(&c.id("ConfigMap", "otel-ca-bundle"))?.bundle()?.len() == 2);
    Ok(())
}
