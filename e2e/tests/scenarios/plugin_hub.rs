//! `kubectl gridtls` on a hub.

use std::os::unix::fs::PermissionsExt;

use e2e::fleet::WORKLOADS_CA;
use e2e::grid::{self, GRID_CA, Hub, IDENTITY, NETWORK, SIGNER_CA};
use e2e::https::new_key;
use e2e::plugin::{answering, run};
use e2e::{Cluster, Result, eventually, json};

use crate::signer::{granted, refusal};

#[test]
fn sites_are_invited_listed_and_revoked_and_the_hub_is_restored() -> Result<()> {
    let c = Cluster::start()?;
    let values = json!({"workloadCertificates": {"enabled": true}, "trustCheckInterval": "1s", "minOverlap": "0s"});
    let hub = Hub::install(&c, values.clone())?;
    let site = grid::site(&c, "east", &hub.url())?;
    let on_hub = |arguments: &str| run(&c, &format!("{arguments} -n grid-hub"));
    let join = on_hub("invite east")?.prints(0, &[])?;
    on_hub("invite east")?.prints(0, &[&join])?;
    on_hub("invite east --lifetime=1h")?.fails("unused invite")?;
    c.kubectl(&format!(
        "apply -n grid-system -f {}",
        c.sandbox.write("join.yaml", join)?.display()
    ))?;
    c.ready(NETWORK)?;
    on_hub("invite east")?.fails("--replace")?;
    eventually(|| on_hub("sites")?.prints(0, &["east", "Active", " ago", "TrustCurrent"]))?;
    run(&c, "renew gridnetwork/grid --timeout=2m")?.prints(0, &["Renewed: 1 of 1"])?;
    on_hub("rotate-ca gridca/grid --dry-run")?.prints(0, &["site east", "waited for"])?;
    let old = hub.bundle()?;
    on_hub("rotate-ca gridca/grid --timeout=3m")?.prints(0, &["✓ 3/3"])?;
    assert!(old.issuer_of(&c.get(IDENTITY)?.leaf()?).is_none());
    eventually(|| run(&c, "status -A")?.prints(0, &["gridca/workloads", "gridnetwork/grid"]))?;

    let west = hub.enroll("west", json!({}))?;
    let south = hub.enroll("south", json!({}))?;
    let leaf = granted(hub.client()?.certify(&west, json!({})))?;
    assert_eq!(on_hub("revoke south")?.code, 2);
    assert_eq!(hub.record("south")?["spec"]["state"], "Active");
    answering(&c, "revoke south -n grid-hub", "y\n")?.prints(0, &["is revoked"])?;
    assert!(hub.record("south")?.is("RevocationPublished"));
    on_hub("invite south --replace -o json")?.prints(0, &["joinYaml"])?;

    let file = c.sandbox.folder().join("hub.json");
    on_hub(&format!("backup {}", file.display()))?.prints(0, &[])?;
    assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600);
    on_hub(&format!("backup {}", file.display()))?.fails("can't be created")?;
    let yaml = on_hub("backup - -o yaml")?.prints(0, &[])?;

    // The hub is lost, and a new one has made CAs of its own.
    drop(site);
    let lose = |hub: Hub| {
        hub.uninstall()?;
        c.kubectl("delete secrets,siteenrollments,siteinvites,gridcas --all -n grid-hub")?;
        let hub = Hub::install(&c, values.clone())?;
        c.ready(WORKLOADS_CA).map(|_| hub)
    };
    let hub = lose(hub)?;
    let new_ca = c.get(SIGNER_CA)?;
    let text = std::fs::read_to_string(&file)?;
    answering(
        &c,
        "restore - -n grid-hub",
        text.get(..text.len() - 200).unwrap_or_default(),
    )?
    .fails("cut short")?;
    answering(&c, "restore -", &text)?.fails("namespace grid-hub")?;
    hub.enroll("new", json!({}))?;
    answering(&c, "restore - -n grid-hub", &yaml)?.fails("--force")?;
    assert_eq!(c.get(SIGNER_CA)?["data"], new_ca["data"]);
    c.delete("SiteEnrollment grid-hub/new")?;
    for _ in 0..2 {
        on_hub(&format!("restore {}", file.display()))?.prints(0, &[])?;
    }
    let again = eventually(|| granted(hub.client()?.certify(&west, json!({}))))?;
    assert_eq!(again.leaf().issuer(), leaf.leaf().issuer());
    assert_eq!(
        refusal(hub.client()?.renew(&south, &new_key()?))?,
        "403 identity_refused"
    );
    c.ready(GRID_CA)?;

    // It is lost again, and this time the new one keeps a site of its own.
    let restored = c.get(SIGNER_CA)?;
    let hub = lose(hub)?;
    hub.enroll("new", json!({}))?;
    on_hub(&format!("restore {} --force", file.display()))?.prints(0, &[])?;
    assert_eq!(
        c.get(SIGNER_CA)?["data"]["tls.crt"],
        restored["data"]["tls.crt"]
    );
    let again = eventually(|| granted(hub.client()?.certify(&west, json!({}))))?;
    assert_eq!(again.leaf().issuer(), leaf.leaf().issuer());
    c.finish()
}
