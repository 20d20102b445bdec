//! A revocation is complete, reaches every Secret, and outlasts the restore of an older backup.

use e2e::fleet::WORKLOADS_CA;
use e2e::grid::{self, GRID_CA, HELD_CA, Hub, IDENTITY, NETWORK};
use e2e::https::new_key;
use e2e::kubelet::{Kubelet, workload};
use e2e::plugin::{answering, run};
use e2e::release::{RENEWAL, SIGNER};
use e2e::{Cluster, Object, Release, Result, ensure, eventually, json, throughout, until};
use pki::KeyPair;

use crate::checks::condition_is;
use crate::grid_issuer::{self, OBJECT, SECRET};
use crate::revoked::{CRL_READERS, listed, servers_answer};
use crate::signer::{granted, refusal};

const WORKLOADS_SECRET: &str = "Secret grid-hub/grid-signer-workloads-ca";
const CLIENT_SECRET: &str = "Secret shop/shop-client-tls";

/// A hub, and site `west` in the same cluster with one object.
struct Grid<'a> {
    c: &'a Cluster,
    hub: Hub<'a>,
    west: Release<'a>,
}

impl<'a> Grid<'a> {
    fn start(c: &'a Cluster) -> Result<Self> {
        let hub = Hub::install(
            c,
            json!({"workloadCertificates": {"enabled": true}, "trustCheckInterval": "1s"}),
        )?;
        hub.admit("west", json!({}), c)?;
        let west = grid::site(c, "west", &hub.url())?;
        grid_issuer::allow_namespace(c)?;
        grid_issuer::apply(c, json!({}), json!({"grid": {}}))?;
        c.ready(OBJECT)?;
        Ok(Self { c, hub, west })
    }

    fn leaf(&self, identity: &KeyPair, hours: u32) -> Result<KeyPair> {
        granted(
            self.hub
                .client()?
                .certify(identity, json!({"validitySeconds": hours * 3600})),
        )
    }

    /// Enrolls a site that has no cluster. Returns its identity and one leaf.
    fn join(&self, site: &str) -> Result<[KeyPair; 2]> {
        let identity = self.hub.enroll(site, json!({}))?;
        let leaf = self.leaf(&identity, 24)?;
        Ok([identity, leaf])
    }

    fn revoke(&self, site: &str, code: i32, texts: &[&str]) -> Result<String> {
        run(self.c, &format!("revoke {site} --yes -n grid-hub"))?.prints(code, texts)
    }

    /// Waits until `west` has dropped the CA of that leaf, and the hub knows.
    fn locks_out(&self, site: &str, leaf: &KeyPair) -> Result<()> {
        let record = format!("SiteEnrollment grid-hub/{site}");
        self.c
            .reads(&record, "RevocationPublished", "RevocationPublished")?;
        let cas = self.c.get(SECRET)?.bundle()?;
        ensure!(
            cas.issuer_of(leaf.leaf()).is_none(),
            "west still trusts its CA"
        );
        self.c.ready(OBJECT)
    }
}

#[test]
fn a_restored_hub_revokes_again_and_no_site_goes_back_with_it() -> Result<()> {
    let c = Cluster::start()?;
    let mut grid = Grid::start(&c)?;
    let mut identities = vec![grid.hub.enroll("east", json!({}))?];
    let [south, _] = grid.join("south")?;
    until("west has compared its CRLs", || {
        Ok(grid.hub.record("west")?["spec"]["crlsComparedAt"].is_string())
    })?;
    let backup = run(&c, "backup - -n grid-hub")?.prints(0, &[])?;
    let old_workloads_ca = c.get(WORKLOADS_SECRET)?;

    let client = grid.hub.client()?;
    for last in 0..2 {
        identities.push(granted(client.renew(&identities[last], &new_key()?))?);
    }
    let leaves = Result::<Vec<_>>::from_iter((0..5).map(|_| grid.leaf(&identities[2], 24)))?;
    let unrecorded = grid.leaf(&south, 24)?;
    grid.revoke(
        "east",
        0,
        &[
            "is on a CRL",
            "accept revoked certificates of site east until",
        ],
    )?;
    run(&c, "sites -n grid-hub")?.prints(0, &["Revoked", "of site east until"])?;
    let refuses_east = || listed(&c, HELD_CA, &identities).and(listed(&c, SECRET, &leaves));
    refuses_east()?;
    servers_answer(
        &c,
        &CRL_READERS,
        [IDENTITY, HELD_CA],
        std::slice::from_ref(&south),
        &identities,
    )?;
    servers_answer(
        &c,
        &CRL_READERS,
        [SECRET, SECRET],
        std::slice::from_ref(&unrecorded),
        &leaves,
    )?;
    let entries = refuses_east()?;

    // Whoever has east's keys calls the restored hub before west does.
    grid.west.stop(RENEWAL)?;
    grid.hub.upgrade(json!({"trustCheckInterval": "1h"}))?;
    grid.hub.kill(SIGNER)?;
    c.kubectl("delete -n grid-hub siteenrollments --all")?;
    c.delete(grid::SIGNER_CA).and(c.delete(WORKLOADS_SECRET))?;
    answering(&c, "restore - -n grid-hub", &backup)?.prints(0, &[])?;
    grid.hub.start(SIGNER)?;
    grid.hub.wait_ready()?;
    for identity in [&identities[0], &identities[2]] {
        assert_eq!(refusal(client.renew(identity, &new_key()?))?, "503 busy");
        assert_eq!(refusal(client.certify(identity, json!({})))?, "503 busy");
    }
    grid.west.start(RENEWAL)?;
    c.told("SiteEnrollment grid-hub/east", "RevokedAgain")?;
    assert_eq!(
        refusal(client.renew(&identities[2], &new_key()?))?,
        "403 identity_refused"
    );
    eventually(|| grid.leaf(&south, 1))?;
    grid.revoke("east", 0, &["is on a CRL"])?;
    grid.hub.upgrade(json!({"trustCheckInterval": "1s"}))?;
    grid.west.crash(RENEWAL)?;
    c.rests(0)?;
    assert_eq!(refuses_east()?, entries);
    assert_eq!(c.events(WORKLOADS_CA, "LockingOut")?, [""; 0]);

    // A site that enrolls now may have done so after the backup too.
    for (site, spec) in [("north", json!({})), ("east", json!({"replace": true}))] {
        grid.hub.enroll(site, spec)?;
        assert!(
            grid.hub.record(site)?["spec"]["restoredAt"].is_string(),
            "{site}"
        );
    }
    c.delete("SiteEnrollment grid-hub/north")?;
    c.delete("SiteEnrollment grid-hub/east")?;

    // South got a leaf after the backup, which no CRL can list. Neither an earlier abort nor a new invite stops its
    // lock-out, and nor does the hub's minOverlap of a day.
    c.ask(WORKLOADS_CA, "caRotationRequiredAt")?;
    c.reads(WORKLOADS_CA, "Progressing", "RotatingCa")?;
    c.ask(WORKLOADS_CA, "abortCaRotation")?;
    c.told(WORKLOADS_CA, "CaRotationAborted")?;
    grid.west.stop(RENEWAL)?;
    grid.revoke(
        "south",
        1,
        &["not on record", "The signer rotates GridCA workloads"],
    )?;
    assert!(c.told(GRID_CA, "LockingOut")?.contains("south"));
    c.reads(WORKLOADS_CA, "Progressing", "RotatingCa")?;
    grid.hub.enroll("south", json!({"replace": true}))?;
    let record = "SiteEnrollment grid-hub/south";
    let published = c
        .when(record, |it| it.is("Ready"))?
        .condition("RevocationPublished");
    assert_eq!(published["reason"], "NotListed");
    grid.revoke("south", 1, &[])?;
    grid.west.start(RENEWAL)?;
    grid.locks_out("south", &unrecorded)?;

    let new_workloads_ca = c.get(WORKLOADS_SECRET)?;
    let secret = c.get(SECRET)?;
    let put = |saved: &Object| {
        let mut saved = saved.clone();
        saved.0["metadata"]["resourceVersion"].take();
        saved.0["metadata"]["uid"].take();
        let file = c.sandbox.write("saved.json", saved.to_string())?;
        c.kubectl(&format!("replace -f {}", file.display()))
    };
    put(&old_workloads_ca)?;
    let advice = ["The hub is behind", "Restore a newer backup"];
    condition_is(&c, WORKLOADS_CA, "Ready", "False", "HubBehind", &advice)?;
    condition_is(&c, NETWORK, "Degraded", "True", "HubBehind", &advice)?;
    throughout(2, || {
        ensure!(
            c.get(SECRET)?["data"] == secret["data"],
            "west has followed the hub"
        );
        Ok(())
    })?;
    put(&new_workloads_ca)?;
    c.ready(WORKLOADS_CA)?;
    c.reads(NETWORK, "RotationOnSchedule", "RotationOnSchedule")?;
    c.finish()
}

#[test]
fn a_revocation_lists_every_leaf_and_waits_for_no_window_and_no_renewal() -> Result<()> {
    let c = Cluster::start()?;
    let mut grid = Grid::start(&c)?;

    // One entry is renewed, and only its pod is rolled.
    let node = Kubelet::start_in(&c, "shop");
    for app in ["web", "client"] {
        c.apply(
            &format!("Deployment shop/{app}"),
            workload(app, 1, &format!("shop-{app}-tls")),
        )?;
    }
    let starts = || ["web", "client"].map(|app| node.starts(app));
    c.when(OBJECT, |it| {
        starts() == [1, 1] && it.items("/status/verification/consumers").len() == 2
    })?;
    let before = [c.get(SECRET)?.pair()?, c.get(CLIENT_SECRET)?.pair()?];
    run(&c, "renew shop -n shop --entry www")?.fails("It has: web, client")?;
    run(&c, "renew shop -n shop --entry client --timeout=3m")?.prints(0, &["Renewed: 1 of 1"])?;
    assert!(
        c.get(SECRET)?.pair()? == before[0]
            && c.get(CLIENT_SECRET)?.pair()?.key() != before[1].key()
    );
    assert_eq!(starts(), [1, 2]);

    // Long and short leaves come in turns. The pods are restarted for the CRL although their window is closed.
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let window = json!([{"cron": format!("0 {hour} * * *"), "duration": "1h"}]);
    c.patch(OBJECT, json!({"spec": {"rollout": {"windows": window}}}))?;
    let mixed = grid.hub.enroll("mixed", json!({}))?;
    let hours = [2160, 24, 24].into_iter().cycle().take(240);
    let leaves = Result::<Vec<_>>::from_iter(hours.map(|hours| grid.leaf(&mixed, hours)))?;
    grid.revoke("mixed", 0, &[])?;
    let entries = listed(&c, SECRET, &leaves)?;
    assert!(entries <= 360, "{entries}");
    until("both are restarted", || Ok(starts() == [2, 3]))?;
    assert!(
        c.told("Deployment shop/web", "WindowOverridden")?
            .contains("revocation")
    );
    c.kubectl("delete deployments --all -n shop")?;

    // A site that is too large for a CRL is locked out, and keeps no other off it.
    let [_, large] = grid.join("large")?;
    let [_, small] = grid.join("small")?;
    let mut ranges = grid.hub.record("large")?["spec"]["workloadSerials"].clone();
    ranges[0]["count"] = 4900.into();
    c.patch(
        "SiteEnrollment grid-hub/large",
        json!({"spec": {"workloadSerials": ranges}}),
    )?;
    // This site holds the first stage, since it never reports.
    grid.join("late")?;
    grid.revoke(
        "large",
        1,
        &["more than 1,000", "The signer rotates GridCA workloads"],
    )?;
    grid.revoke("small", 0, &[])?;
    assert_eq!(listed(&c, SECRET, &[small])?, entries + 1);
    c.delete("SiteEnrollment grid-hub/late")?;
    grid.locks_out("large", &large)?;

    // The hub gives west one leaf in a minute, so its renewals wait. The last entry's turn never comes.
    let entries = Vec::from_iter((1..=6).map(|it| json!({"name": format!("c{it}")})));
    c.patch(OBJECT, json!({"spec": {"certificates": entries}}))?;
    let last = "Secret shop/shop-c6-tls";
    let waiting = c.when(last, |it| it.pair().is_ok())?.pair()?;
    let [_, other] = grid.join("other")?;
    grid.hub
        .upgrade(json!({"workloadCertificates": {"burst": 1, "perMinute": 1}}))?;
    grid.hub.wait_ready()?;
    c.ask(OBJECT, "certRotationRequiredAt")?;
    condition_is(
        &c,
        OBJECT,
        "Issued",
        "True",
        "Issued",
        &["waits to be renewed", "429"],
    )?;
    grid.revoke("other", 0, &[])?;
    listed(&c, last, &[other])?;

    // West itself is revoked and invited again.
    grid.revoke("west", 0, &[])?;
    c.reads(NETWORK, "RotationOnSchedule", "RenewalRefused")?;
    grid.hub.admit("west", json!({"replace": true}), &c)?;
    listed(&c, last, std::slice::from_ref(&waiting))?;
    c.reads(OBJECT, "CertificatesValid", "CertificateRevoked")?;
    c.ready(NETWORK)?;
    run(&c, "status shop -n shop")?.prints(1, &[])?;
    run(&c, "inspect shop-c6-tls -n shop")?.prints(1, &["revoked"])?;
    grid.hub
        .upgrade(json!({"workloadCertificates": {"burst": 100}}))?;
    c.new_leaf(last, waiting.leaf())?;
    c.ready(OBJECT)?;
    c.finish()
}
