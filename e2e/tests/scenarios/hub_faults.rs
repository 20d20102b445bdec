//! What a hub's operator runs into.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use e2e::fleet::WORKLOADS_CA;
use e2e::grid::{self, GRID_CA, Hub, IDENTITY, NETWORK, SIGNER_CA};
use e2e::https::new_key;
use e2e::process::output;
use e2e::release::{RENEWAL, SIGNER};
use e2e::{Cluster, Context, Result, cluster, eventually, json, until};
use pki::Csr;

use crate::ca_rotation::stage;
use crate::signer::granted;

const RECORD: &str = "SiteEnrollment grid-hub/east";

#[test]
fn a_site_that_is_cut_off_reads_so_on_both_sides_and_needs_only_an_invite() -> Result<()> {
    let c = Cluster::start()?;
    let mut hub = Hub::install(&c, json!({"trustCheckInterval": "1s"}))?;
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &hub.url())?;
    c.reads(RECORD, "TrustCurrent", "TrustCurrent")?;
    let first = c.get(IDENTITY)?.leaf()?;
    c.ask(NETWORK, "certRotationRequiredAt")?;
    let identity = c.new_leaf(IDENTITY, &first)?;
    assert_eq!(c.get(IDENTITY)?.data("previous.crt"), first.to_pem());

    // The hub's host name changes.
    hub.upgrade(json!({"url": "https://hub.example.com"}))?;
    c.reads(NETWORK, "Degraded", "SignerUntrusted")?;
    assert_eq!(site.metric(RENEWAL, "gridtls_trust_check_failing")?, 1.0);
    c.patch(
        RECORD,
        json!({"spec": {"lastContactAt": format!("{:.0}", cluster::hours(-2))}}),
    )?;
    c.reads(RECORD, "TrustCurrent", "Silent")?;
    hub.upgrade(json!({"serverNames": ["127.0.0.1"]}))?;
    c.reads(NETWORK, "Degraded", "AsExpected")?;
    c.reads(RECORD, "TrustCurrent", "TrustCurrent")?;
    assert_eq!(site.metric(RENEWAL, "gridtls_trust_check_failing")?, 0.0);
    // Its checks cost no write.
    c.rests(3)?;

    // A rotation is forced through while it is away, and past an invite.
    site.stop(RENEWAL)?;
    hub.invite("west", json!({}))?;
    c.ask(GRID_CA, "caRotationRequiredAt")?;
    c.reads(RECORD, "TrustCurrent", "Behind")?;
    c.ask(GRID_CA, "advanceCaRotation")?;
    stage(&c, GRID_CA, "Reissuing")?;
    assert!(
        c.reads("SiteInvite grid-hub/west", "Ready", "Expired")?
            .contains("make another")
    );
    c.ask(GRID_CA, "advanceCaRotation")?;
    c.reads(RECORD, "Ready", "CaRetired")?;
    assert_eq!(hub.metric(SIGNER, "gridtls_signer_site_behind")?, 1.0);
    assert!(
        c.kubectl("get siteenrollments -n grid-hub")?
            .contains("Behind")
    );
    site.start(RENEWAL)?;
    assert!(
        c.reads(NETWORK, "Degraded", "SignerUntrusted")?
            .contains("replace: true")
    );

    hub.admit("east", json!({"replace": true}), &c)?;
    assert!(
        c.new_leaf(IDENTITY, &identity)?
            .issued_by(hub.ca()?.certificate())
    );
    c.reads(NETWORK, "Degraded", "AsExpected")?;
    c.reads(RECORD, "TrustCurrent", "TrustCurrent")?;
    c.ready(RECORD)?;
    c.finish()
}

/// The commands are those of docs/hub.md.
#[test]
fn a_hub_is_restored_after_its_chart_is_installed() -> Result<()> {
    const WORKLOADS_SECRET: &str = "Secret grid-hub/grid-signer-workloads-ca";
    let values = json!({"workloadCertificates": {"enabled": true}});
    let [old, new] = [Cluster::start()?, Cluster::start()?];
    let lost = Hub::install(&old, values.clone())?;
    old.ready(WORKLOADS_CA)?;
    let identity = lost.enroll("east", json!({}))?;
    let leaf = granted(lost.client()?.certify(&identity, json!({})))?;
    let save = |name, what| {
        new.sandbox.write(
            name,
            old.kubectl(&format!("-n grid-hub get {what} -o yaml"))?,
        )
    };
    let cas = save("cas.yaml", "secret grid-signer-ca grid-signer-workloads-ca")?;
    let sites = save("sites.yaml", "siteenrollments")?;

    let hub = Hub::install(&new, values)?;
    new.ready(WORKLOADS_CA)?;
    let serves_the_site = || {
        let again = eventually(|| granted(hub.client()?.certify(&identity, json!({}))))?;
        assert_eq!(again.leaf().issuer(), leaf.leaf().issuer());
        new.ready(GRID_CA)?;
        new.ready(WORKLOADS_CA)
    };
    // `replace --force` deletes a Secret and then creates it, and the signer must not get in between.
    new.delete(SIGNER_CA)?;
    new.reads(GRID_CA, "Ready", "CaMissing")?;
    new.ready(GRID_CA)?;
    for _ in 0..3 {
        new.kubectl(&format!("replace --force -f {}", cas.display()))?;
    }
    new.kubectl(&format!("replace --force -f {}", sites.display()))?;
    serves_the_site()?;

    // While the records name another CA, no site is offered the one that is there.
    new.kubectl("-n grid-hub delete secret grid-signer-workloads-ca")?;
    assert!(
        new.reads(WORKLOADS_CA, "Ready", "CaMissing")?
            .contains("in use")
    );
    new.put(WORKLOADS_SECRET, json!({}))?;
    new.ready(WORKLOADS_CA)?;
    let remove = [
        "-n",
        "grid-hub",
        "annotate",
        "secret",
        "grid-signer-workloads-ca",
        "gridtls.dev/retiredCas-",
    ];
    output(new.command("kubectl")?.args(remove))?;
    new.reads(WORKLOADS_CA, "Ready", "CaMismatch")?;
    new.kubectl(&format!("replace --force -f {}", cas.display()))?;
    serves_the_site()?;
    granted(hub.client()?.renew(&identity, &new_key()?))?;
    old.excuse();
    new.finish()
}

#[test]
fn a_proxy_that_refuses_is_named_and_one_key_may_ask_many_times_at_once() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({}))?;
    let client = hub.client()?;
    let token = hub.invite("west", json!({}))?.data("token");
    let body = json!({"csr": Csr::new(&new_key()?, "west")?.to_pem()}).to_string();
    let request = format!(
        "POST /v1alpha1/enrollments HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let ask = || -> Result<String> {
        let (mut stream, mut answer) = (client.connect(None)?, String::new());
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut answer)?;
        Ok(answer)
    };
    for answer in thread::scope(|scope| [(); 32].map(|()| scope.spawn(ask)).map(|it| it.join())) {
        let answer = answer.ok().context("it panicked")??;
        let is_busy = answer.starts_with("HTTP/1.1 503") && answer.contains("retry-after: 1");
        assert!(answer.starts_with("HTTP/1.1 201") || is_busy, "{answer}");
    }

    let proxy = TcpListener::bind("127.0.0.1:0")?;
    let env = json!([
        {"name": "HTTPS_PROXY", "value": format!("http://user:wrong@{}", proxy.local_addr()?)},
        {"name": "NO_PROXY", "value": "127.0.0.1"},
    ]);
    thread::spawn(move || {
        for mut tcp in proxy.incoming().flatten() {
            BufReader::new(&tcp)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            let _ = tcp.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
        }
    });
    hub.admit("east", json!({}), &c)?;
    let url = hub.url().replace("127.0.0.1", "localhost");
    let _site = grid::controllers(
        &c,
        json!({"site": {"name": "east"}, "enrollment": {"url": url, "env": env}}),
    )?;
    until("the condition names the proxy", || {
        let message = c.reads(NETWORK, "Enrolled", "SignerUnreachable")?;
        Ok(message.contains("the proxy in HTTPS_PROXY refused")
            && message.contains("authorization required")
            && !message.contains("wrong"))
    })?;
    c.finish()
}
