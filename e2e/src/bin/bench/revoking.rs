//! What revoking a site costs another site, which has 1,000 certificates from the hub.

use e2e::grid::Hub;
use e2e::{Cluster, Result, json, until};
use pki::{Crls, KeyPair};

use crate::issuing::{create, join};
use crate::load::{each, fresh, pids, timed, total};
use crate::page::Page;

/// The most leaves, issued together, whose serial numbers are sure to fit on the CRL.
const MOST_LISTED: usize = 936;

pub fn beside_a_large_site(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let workloads = json!({"enabled": true, "burst": 10_000});
    let values = json!({"workloadCertificates": workloads, "trustCheckInterval": "5s"});
    let hub = Hub::install(&c, values)?;
    let mut site = join(&hub)?;
    let pids = pids(&mut site)?;
    each(100, |n| create(&c, n, 10, json!({"grid": {}})))?;
    c.watch_until("TelemetryTLS", 100, |it| it.is("Ready"))?;
    c.rests(0)?;
    let (stored_before, peak_before) = (stored(&c)?, total(&pids, "VmHWM")?);

    for (leaves, way) in [
        (5000, "locked out by a rotation"),
        (MOST_LISTED, "put on the CRL"),
    ] {
        let site = format!("s{leaves}");
        let leaf = enroll(&hub, &site, leaves)?;
        let record = format!("SiteEnrollment grid-hub/{site}");
        let ((), seconds) = timed(|| {
            c.patch(&record, json!({"spec": {"state": "Revoked"}}))?;
            c.reads(&record, "RevocationPublished", "RevocationPublished")?;
            until("every Secret refuses the site", || refuses(&c, &leaf))
        })?;
        c.rests(0)?;
        let (stored, peak) = (stored(&c)?, total(&pids, "VmHWM")?);
        page.row(
            &format!("A site of 1,000 leaves, when one of {leaves} is {way}"),
            "60 MB more stored, 64 MiB more at peak",
            format!(
                "{seconds:.0} s; {stored_before:.1} to {stored:.1} MB stored; {peak_before:.0} to {peak:.0} MiB at peak"
            ),
            stored - stored_before <= 60.0 && peak - peak_before <= 64.0,
        );
    }
    Ok(())
}

/// Enrolls a site that has no cluster, and gets it that many leaves. Returns one.
fn enroll(hub: &Hub<'_>, site: &str, leaves: usize) -> Result<KeyPair> {
    let identity = hub.enroll(site, json!({}))?;
    let client = hub.client()?;
    let leaf = |_| {
        let answer = client.certify(&identity, json!({"validitySeconds": 86_400}))?;
        answer.map_err(anyhow::Error::msg)
    };
    Ok(each(leaves, leaf)?.swap_remove(0))
}

/// Whether every leaf's Secret has it on a CRL, or no longer trusts its CA.
fn refuses(c: &Cluster, revoked: &KeyPair) -> Result<bool> {
    // A list of them all is large, and would take the cores from the controllers.
    std::thread::sleep(std::time::Duration::from_secs(2));
    let some = (0..100).map(|n| c.get(&format!("Secret default/o{n}-c9-tls")));
    let all = std::iter::once_with(|| c.list("Secret default/"));
    for secrets in some.map(|it| Ok(vec![it?])).chain(all) {
        for secret in secrets?.iter().filter(|it| it.name().ends_with("-tls")) {
            let cas = secret.bundle()?;
            let crls = Crls::newest(&cas, &[&secret.bytes("ca.crl")]);
            if cas.issuer_of(revoked.leaf()).is_some() && !crls.revoke(revoked.leaf()) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// The data of the site's Secrets and ConfigMaps, in MB.
fn stored(c: &Cluster) -> Result<f64> {
    let mut bytes = 0;
    for kind in ["Secret", "ConfigMap"] {
        for object in c.list(&format!("{kind} default/"))? {
            let keys = object["data"].as_object().into_iter().flatten();
            bytes += keys.map(|(key, _)| object.data(key).len()).sum::<usize>();
        }
    }
    Ok(bytes as f64 / 1e6)
}
