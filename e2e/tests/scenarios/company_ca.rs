//! A hub whose CA is a company's intermediate.

use e2e::grid::{self, GRID_CA, HELD_CA, Hub, IDENTITY, NETWORK, SIGNER_CA};
use e2e::https::{Client, new_key};
use e2e::{Cluster, Object, Result, ensure, eventually, json, throughout};
use jiff::{SignedDuration, Timestamp};
use pki::{Bundle, Ca, Certificate, KeyAlgorithm, Site};

use crate::checks::condition_is;
use crate::openssl;
use crate::revoked::{CRL_READERS, listed, servers_answer};

const GIVEN: &str = "Secret grid-hub/company";
const IN_USE: &str = "Secret grid-hub/grid-signer-ca-in-use";

/// A CA that `openssl` makes, as `<name>.crt` and `<name>.key`. With no `parent` it is a root.
fn make_ca(c: &Cluster, name: &str, parent: &str, options: &str) -> Result<Ca> {
    let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
    let issuer = if parent.is_empty() {
        String::new()
    } else {
        format!("-CA {parent}.crt -CAkey {parent}.key")
    };
    openssl::run(
        c,
        &format!(
            "req -x509 {key} -subj /O=Acme/CN={name} -days 900 -out {name}.crt {issuer} {options}"
        ),
    )?;
    let read = |suffix| std::fs::read(c.sandbox.folder().join(format!("{name}.{suffix}")));
    Ok(Ca::from_pem(read("crt")?, read("key")?)?)
}

fn pem(cas: &[&Ca]) -> String {
    cas.iter().map(|ca| ca.certificate().to_pem()).collect()
}

fn give(c: &Cluster, chain: &[&Ca], ca_crt: &[&Ca]) -> Result<Object> {
    c.put(
        GIVEN,
        json!({"tls.crt": pem(chain), "tls.key": chain[0].key().to_pem(), "ca.crt": pem(ca_crt)}),
    )
}

fn install(c: &Cluster) -> Result<Hub<'_>> {
    Hub::install(
        c,
        json!({"existingCaSecret": "company", "minOverlap": "1s", "trustCheckInterval": "1s"}),
    )
}

/// OpenSSL accepts the site's identity by its `grid-ca`, and by the root alone.
fn verify_identity(c: &Cluster) -> Result<()> {
    openssl::save(c, "site", &c.get(IDENTITY)?)?;
    openssl::save(c, "grid", &c.get(HELD_CA)?)?;
    openssl::run(c, "verify -purpose sslclient -trusted grid.ca site.crt")?;
    openssl::run(
        c,
        "verify -purpose sslserver -trusted root.crt -untrusted site.crt site.crt",
    )
    .map(drop)
}

fn starts_with(secret: &Object, ca: &Ca) -> bool {
    secret
        .data("ca.crt")
        .starts_with(&ca.certificate().to_pem())
}

#[test]
fn identities_carry_the_chain_through_a_rotation_and_the_ca_that_signs_comes_first() -> Result<()> {
    let c = Cluster::start()?;
    let root = make_ca(&c, "root", "", "")?;
    let policy = make_ca(&c, "policy", "root", "-days 30")?;
    // In the order of fingerprints, neither of the issuing CAs would come first.
    let after_root = |name| {
        eventually(|| {
            let ca = make_ca(&c, name, "policy", "")?;
            let lowest = root
                .certificate()
                .fingerprint()
                .min(policy.certificate().fingerprint());
            e2e::ensure!(ca.certificate().fingerprint() > lowest);
            Ok(ca)
        })
    };
    let (first, second) = (after_root("first")?, after_root("second")?);
    c.namespace("grid-hub", &[])?;
    give(&c, &[&first, &root, &policy], &[])?;
    let hub = install(&c)?;
    hub.admit("east", json!({}), &c)?;
    let _site = grid::site(&c, "east", &hub.url())?;
    c.ready(NETWORK)?;
    verify_identity(&c)?;
    assert!(starts_with(&c.get(HELD_CA)?, &first));
    let end = policy.certificate().not_after();
    assert_eq!(c.get(IDENTITY)?.leaf()?.not_after(), end);
    assert_eq!(c.get(GRID_CA)?.text("/status/notAfter"), end.to_string());

    // The root alone verifies the signer. What the root issues to others is no identity.
    let signer = Client {
        port: hub.signer_port,
        trust: root.certificate().clone().into(),
    };
    let spec = Site::new("east", "grid.internal").leaf_spec(SignedDuration::from_hours(1));
    let outsider = root.issue_pair(&spec, KeyAlgorithm::P256, Timestamp::now())?;
    assert_eq!(
        signer.renew(&outsider, &new_key()?)?.err().as_deref(),
        Some("403 identity_refused")
    );

    // An unused invite holds `Trusting`, and a site that never reports holds `Reissuing`.
    let west = hub.invite("west", json!({}))?;
    give(&c, &[&second, &policy], &[&root])?;
    let both = c.when(HELD_CA, |secret| {
        secret.bundle().is_ok_and(|held| held.len() == 4)
    })?;
    let north = hub.invite("north", json!({}))?;
    assert!(starts_with(&both, &first) && starts_with(&north, &first));
    assert!(signer.enroll(&west.data("token"), &new_key()?)?.is_ok());
    c.when(GRID_CA, |grid| {
        grid.text("/status/caRotation/waitingFor") == "site west"
    })?;
    c.ask(GRID_CA, "advanceCaRotation")?;
    let reordered = c.when(HELD_CA, |secret| starts_with(secret, &second))?;
    let changed_at = |secret: &Object| {
        secret["metadata"]["annotations"]["gridtls.dev/materialChangedAt"].clone()
    };
    assert_eq!(
        (reordered.bundle()?, changed_at(&reordered)),
        (both.bundle()?, changed_at(&both))
    );
    c.delete("SiteEnrollment grid-hub/west")?;
    let last = Bundle::from_pem(pem(&[&second, &policy, &root]))?;
    c.when(HELD_CA, |secret| {
        secret.bundle().is_ok_and(|held| held == last)
    })?;
    c.ready(NETWORK)?;
    verify_identity(&c)?;

    // The retired CA still chains to the root, and whoever has its key takes the signer's place.
    let mut hub = hub;
    hub.stop("signer")?;
    let pair = e2e::cluster::serving_pair(&first)?;
    let chain = pki::Chain::from_pem(pair.leaf().to_pem() + &pem(&[&first, &policy]))?;
    let pair = pki::KeyPair::new(chain, pair.key().clone())?;
    let config = pki::tls::server_config(&pair, pki::tls::Clients::VerifiedByCaller)?;
    let impostor = std::net::TcpListener::bind(("127.0.0.1", hub.signer_port))?;
    std::thread::spawn(move || {
        impostor
            .incoming()
            .flatten()
            .for_each(|tcp| drop(e2e::traffic::answer(config.clone(), tcp)))
    });
    c.ask(NETWORK, "certRotationRequiredAt")?;
    c.reads(NETWORK, "RotationOnSchedule", "SignerUntrusted")?;
    c.finish()
}

/// A CRL that `openssl` makes for that CA, as PEM.
fn make_crl(c: &Cluster, name: &str, options: &str) -> Result<String> {
    c.sandbox.write("index.txt", "")?;
    c.sandbox.write(
        "crl.cnf",
        "[ca]\ndefault_ca=it\n[it]\ndatabase=index.txt\ndefault_md=sha256\n",
    )?;
    let ca = format!("-config crl.cnf -cert {name}.crt -keyfile {name}.key");
    openssl::run(c, &format!("ca -gencrl {ca} {options}"))
}

#[test]
fn servers_that_read_crls_get_those_of_the_parents_and_refuse_only_a_revoked_site() -> Result<()> {
    let c = Cluster::start()?;
    let root = make_ca(&c, "root", "", "")?;
    let policy = make_ca(&c, "policy", "root", "")?;
    let issuing = make_ca(&c, "issuing", "policy", "")?;
    c.namespace("grid-hub", &[])?;
    give(&c, &[&issuing, &policy], &[&root])?;
    let hub = install(&c)?;
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &hub.url())?;
    let signer = Client {
        port: hub.signer_port,
        trust: root.certificate().clone().into(),
    };
    let enroll = |site| {
        crate::signer::granted(
            signer.enroll(&hub.invite(site, json!({}))?.data("token"), &new_key()?),
        )
    };
    let (good, revoked) = ([enroll("north")?], [enroll("west")?]);
    let revoke = |flags| e2e::plugin::run(&c, &format!("revoke west --yes -n grid-hub{flags}"));
    revoke("")?.prints(0, &[])?;
    listed(&c, HELD_CA, &revoked)?;
    let secrets = [IDENTITY, HELD_CA];
    let reads = |status, reason, words| condition_is(&c, GRID_CA, "Ready", status, reason, words);
    reads(
        "True",
        "Ready",
        &[
            "no CRL of CA \"CN=policy",
            "nginx with ssl_crl",
            "refuse every site",
        ],
    )?;
    servers_answer(&c, &CRL_READERS[1..2], secrets, &[], &good)?;

    let of_policy = make_crl(&c, "policy", "-crldays 7")?;
    let dates = "-crl_lastupdate 20200101000000Z -crl_nextupdate 20200201000000Z";
    let cases: [(_, &[_]); 3] = [
        (
            of_policy.replace('\n', " "),
            &["can't be read", "line breaks"],
        ),
        (of_policy.clone(), &["no CRL of CA \"CN=root"]),
        (
            of_policy.clone() + &make_crl(&c, "root", dates)?,
            &["good until 2020-02-01"],
        ),
    ];
    for (file, words) in cases {
        c.put(GIVEN, json!({"ca.crl": file}))?;
        reads("False", "ParentCrlUnusable", words)?;
    }
    let held = c.when(HELD_CA, |it| {
        it.data("ca.crl").matches("BEGIN").count() == 3
    })?;
    throughout(3, || {
        ensure!(
            c.get(HELD_CA)?.version() == held.version(),
            "an expired CRL comes and goes"
        );
        Ok(())
    })?;
    // A CA publishes its CRL as DER, and the hub keeps the one that it has had of the other.
    make_crl(&c, "root", "-crldays 7 -out root.pem")?;
    openssl::run(&c, "crl -in root.pem -outform DER -out root.crl")?;
    let der = openssl::run(&c, "base64 -A -in root.crl")?;
    c.patch(GIVEN, json!({"data": {"ca.crl": der.trim()}}))?;
    assert!(!reads("True", "Ready", &[])?.contains("CRL"));
    let published = c.get(IN_USE)?.data("ca.crl");
    c.when(HELD_CA, |it| {
        let held = it.data("ca.crl");
        published.lines().all(|line| held.contains(line))
    })?;
    servers_answer(&c, &CRL_READERS, secrets, &good, &revoked)?;

    revoke(" --lock-out")?.prints(
        1,
        &[
            "put a new CA in existingCaSecret",
            "accept revoked certificates",
        ],
    )?;

    // A new hub with the same CA gets the CRL from the backup, which no longer has a record of that site.
    site.stop(e2e::release::RENEWAL)?;
    c.delete("SiteEnrollment grid-hub/west")?;
    let backup = e2e::plugin::run(&c, "backup - -n grid-hub")?.prints(0, &[])?;
    c.kubectl("delete -n grid-hub siteenrollments --all")?;
    c.patch(IN_USE, json!({"data": {"ca.crl": null}}))?;
    c.when(IN_USE, |it| !it.data("ca.crl").is_empty())?;
    e2e::plugin::answering(&c, "restore - -n grid-hub", &backup)?.prints(0, &[])?;
    let file = c.get(IN_USE)?.bytes("ca.crl");
    let crls = pki::Crls::newest(&issuing.certificate().clone().into(), &[&file]);
    assert!(crls.revoke(revoked[0].leaf()));
    c.finish()
}

#[test]
fn a_site_that_enrolled_without_the_root_is_mended_with_the_same_key() -> Result<()> {
    let c = Cluster::start()?;
    let root = make_ca(&c, "root", "", "")?;
    let issuing = make_ca(&c, "issuing", "root", "")?;
    c.namespace("grid-hub", &[])?;
    give(&c, &[&issuing], &[])?;
    // The signer's copy as version 0.1.0 writes it, and an identity as that version issues it.
    let cas = pki::Authorities::first(issuing.clone().into(), Timestamp::now(), None, None);
    let parts = cas
        .parts()
        .into_iter()
        .filter_map(|(name, part)| Some((name.to_owned(), part?.into())));
    c.put(IN_USE, e2e::Value::Object(parts.collect()))?;
    let hub = install(&c)?;
    hub.admit("east", json!({}), &c)?;
    let _site = grid::site(&c, "east", &hub.url())?;
    c.reads(NETWORK, "Enrolled", "Enrolled")?;
    let before = c.get(IDENTITY)?.pair()?;
    c.put(IDENTITY, json!({"tls.crt": before.leaf().to_pem()}))?;
    assert!(
        c.reads(GRID_CA, "Ready", "CaRootMissing")?
            .contains("CN=root")
    );
    assert!(verify_identity(&c).is_err());

    give(&c, &[&issuing], &[&root])?;
    eventually(|| verify_identity(&c))?;
    c.ready(GRID_CA).and(c.ready(NETWORK))?;
    assert_eq!(c.get(IDENTITY)?.leaf()?, *before.leaf());
    assert_eq!(c.get(GRID_CA)?.text("/status/caRotation/stage"), "Stable");
    c.rests(0)?;
    c.finish()
}

#[test]
fn a_chain_that_rules_out_the_identities_is_refused_and_names_that_it_rules_out_are_left_out()
-> Result<()> {
    let c = Cluster::start()?;
    let permit = |names: &str| format!("-addext nameConstraints=critical,{names}");
    let root = make_ca(
        &c,
        "root",
        "",
        &permit("permitted;DNS:grid.internal,excluded;DNS:west.grid.internal"),
    )?;
    let good = make_ca(
        &c,
        "good",
        "root",
        &permit("permitted;DNS:internal,permitted;URI:grid.internal"),
    )?;
    c.namespace("grid-hub", &[])?;
    give(&c, &[&good, &root], &[])?;
    let hub = install(&c)?;
    let signer = Client {
        port: hub.signer_port,
        trust: root.certificate().clone().into(),
    };
    assert!(signer.serving_certificate()?.dns_names().is_empty());
    assert!(
        c.reads(GRID_CA, "Ready", "Ready")?
            .contains("gridtls-signer.grid-hub")
    );
    let enroll = |site| signer.enroll(&hub.invite(site, json!({}))?.data("token"), &new_key()?);
    assert_eq!(enroll("west")?.err().as_deref(), Some("503 internal"));
    assert!(!c.exists("SiteEnrollment grid-hub/west")?);
    let east = enroll("east")?.map_err(anyhow::Error::msg)?;

    c.sandbox.write(
        "dn.cnf",
        "[ca]\nbasicConstraints=CA:TRUE\nnameConstraints=permitted;dirName:dn\n[dn]\nO=Acme\n",
    )?;
    let cases = [
        (
            permit("permitted;DNS:corp.example"),
            "do not permit the DNS name east.grid.internal",
        ),
        (
            permit("excluded;DNS:east.grid.internal"),
            "exclude the DNS name east.grid.internal",
        ),
        (
            permit("permitted;URI:.grid.internal"),
            "do not permit the URI",
        ),
        (
            permit("permitted;IP:10.0.0.0/255.0.0.0"),
            "do not permit the IP address 127.0.0.1",
        ),
        (
            "-config dn.cnf -extensions ca".into(),
            "do not permit the subject",
        ),
        (
            "-addext extendedKeyUsage=serverAuth".into(),
            "does not allow client use",
        ),
        (
            "-addext basicConstraints=CA:TRUE,pathlen:0 -config dn.cnf".into(),
            "path length",
        ),
    ];
    let is_refused = |reason: &str, cause: &str| {
        c.when(GRID_CA, |grid| {
            let ready = grid.condition("Ready");
            ready["reason"] == reason && ready.text("/message").contains(cause)
        })
    };
    for (options, cause) in cases {
        let parent = make_ca(&c, "parent", "", &options)?;
        give(&c, &[&make_ca(&c, "bad", "parent", "")?, &parent], &[])?;
        is_refused("CaUnusable", cause)?;
    }
    let parent = make_ca(&c, "parent", "", "")?;
    let last = make_ca(&c, "bad", "parent", "")?;
    give(&c, &[&last], &[])?;
    is_refused("CaRootMissing", "CN=parent")?;
    c.put(GIVEN, json!({"ca.crt": pem(&[&parent]).replace('\n', " ")}))?;
    is_refused("CaRootMissing", "line breaks")?;
    c.put(
        GIVEN,
        json!({"ca.crt": openssl::run(&c, "x509 -in parent.crt -key parent.key -days 0")?}),
    )?;
    is_refused("CaExpired", "CN=parent")?;
    c.put(GIVEN, json!({"tls.key": "junk"}))?;
    let grid = is_refused("CaUnreadable", "goes on signing")?;

    assert_eq!(grid.text("/status/caRotation/stage"), "Stable");
    let renewed = signer
        .renew(&east, &new_key()?)?
        .map_err(anyhow::Error::msg)?;
    assert_eq!(
        renewed.chain().intermediates(),
        [good.certificate().clone()]
    );
    c.finish()
}

#[test]
fn a_companys_key_in_the_signers_own_secret_is_never_replaced() -> Result<()> {
    let c = Cluster::start()?;
    let root = make_ca(&c, "root", "", "")?;
    let issuing = make_ca(&c, "issuing", "root", "")?;
    c.namespace("grid-hub", &[])?;
    c.put(
        SIGNER_CA,
        json!({"tls.crt": pem(&[&issuing, &root]), "tls.key": issuing.key().to_pem()}),
    )?;
    let hub = Hub::install(&c, json!({"minOverlap": "1s"}))?;
    c.ready(GRID_CA)?;
    c.ask(GRID_CA, "caRotationRequiredAt")?;
    assert!(
        c.told(GRID_CA, "CaRequestIgnored")?
            .contains("existingCaSecret")
    );
    assert_eq!(hub.ca()?, issuing);
    let invite = hub.invite("east", json!({}))?;
    assert_eq!(
        Certificate::from_pem(invite.data("ca.crt"))?,
        *issuing.certificate()
    );
    assert!(invite.bundle()?.contains(root.certificate()));
    c.finish()
}
