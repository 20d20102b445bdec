//! A site's identity has one owner: no one else's Secret is taken, and a second release keeps out.

use e2e::cluster::test_ca;
use e2e::grid::{self, HELD_CA, Hub, IDENTITY, NETWORK};
use e2e::proxy::{Call, Proxy};
use e2e::release::{CONTROLLERS, ENROLLMENT, RENEWAL, SIGNER};
use e2e::{Cluster, Object, Release, Result, Value, ensure, eventually, json, throughout, until};

use crate::checks::{Checks, condition_is};
use crate::enrollment::forget;

#[test]
fn no_foreign_secret_is_written_and_a_second_release_is_silent() -> Result<()> {
    let c = Cluster::start()?;
    let mut hub = Hub::install(&c, json!({}))?;
    let mut site = grid::site(&c, "east", &hub.url())?;
    // The closing check then looks for tokens and keys in the fullest logs that there are.
    hub.set_flag(SIGNER, "--log-level", "trace")?;
    site.set_flag(ENROLLMENT, "--log-level", "trace")?;
    site.set_flag(RENEWAL, "--log-level", "trace")?;
    hub.wait_ready()?;

    let keeper = c.apply("ConfigMap grid-system/keeper", json!({}))?;
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "keeper", "uid": keeper["metadata"]["uid"], "controller": true});
    let controlled = json!({"ownerReferences": [reference]});
    let annotated = json!({"annotations": {"gridtls.dev/owner": "TelemetryTLS/grid-system/other"}});

    let mut checks = Checks::default();
    checks.run("enrollment leaves an annotated identity Secret", || {
        let empty = json!({"tls.crt": "", "tls.key": ""});
        let fields = json!({"metadata": annotated, "type": "kubernetes.io/tls", "data": empty});
        enrollment_leaves(&hub, IDENTITY, fields)
    });
    checks.run("enrollment leaves a controlled CA Secret", || {
        let data = json!({"ca.crt": test_ca()?.certificate().to_pem()});
        enrollment_leaves(
            &hub,
            HELD_CA,
            json!({"metadata": controlled, "stringData": data}),
        )
    });
    // Once that Secret is out of the way, the same invite still works.
    if !c.exists(IDENTITY)? {
        c.delete(HELD_CA)?;
    }
    c.ready(NETWORK)?;
    c.rests(0)?;

    checks.run("renewal leaves a controlled identity Secret", || {
        renewal_leaves(&c, IDENTITY, json!({"metadata": controlled}))
    });
    checks.run("renewal leaves an annotated CA Secret", || {
        // A renewal would take this other CA out.
        let cas = c.get(HELD_CA)?.data("ca.crt") + &test_ca()?.certificate().to_pem();
        let patch = json!({"metadata": annotated, "stringData": {"ca.crt": cas}});
        renewal_leaves(&c, HELD_CA, patch)
    });

    c.ready(NETWORK)?;
    c.rests(0)?;
    let before = [c.get(NETWORK)?, c.get("GridSite east")?];
    let values = json!({"watchNamespaces": ["tenant"], "crds": {"enabled": false}});
    let mut tenant = Release::install(&c, "gridtls", "tenant", 0, values)?;
    let proxy = Proxy::to_api_server(&c)?;
    for binary in CONTROLLERS {
        tenant.reroute(binary, &proxy.url())?;
    }
    checks.run("a second release writes nothing", || {
        is_silent(&tenant, &proxy, &before)
    });
    checks.run("the site's release owns a new GridNetwork", || {
        c.delete(NETWORK)?;
        is_owned_by(&c, "grid-system")?;
        c.ready(NETWORK)
    });
    checks.run("an annotation names another owner", || {
        let choose = |namespace: Option<&str>| {
            let annotations = json!({"gridtls.dev/releaseNamespace": namespace});
            c.patch(NETWORK, json!({"metadata": {"annotations": annotations}}))
        };
        choose(Some("tenant"))?;
        is_owned_by(&c, "tenant")?;
        c.rests(0)?;
        choose(None)?;
        is_owned_by(&c, "grid-system")?;
        c.ready(NETWORK)
    });
    checks.finish(&c)
}

fn enrollment_leaves(hub: &Hub<'_>, id: &str, fields: Value) -> Result<()> {
    let c = hub.cluster;
    forget(c)?;
    let foreign = c.create(id, fields)?;
    hub.admit("east", json!({}), c)?;
    is_named_and_untouched(c, "Enrolled", &foreign)?;
    ensure!(
        !c.exists("SiteEnrollment grid-hub/east")?,
        "the token was spent"
    );
    Ok(())
}

fn renewal_leaves(c: &Cluster, id: &str, patch: Value) -> Result<()> {
    let leaf = c.get(IDENTITY)?.leaf()?;
    let owner = c.get(id)?.annotation("gridtls.dev/owner").to_owned();
    let foreign = c.patch(id, patch)?;
    c.ask(NETWORK, "certRotationRequiredAt")?;
    let outcome = is_named_and_untouched(c, "RotationOnSchedule", &foreign);

    let ours = json!({"ownerReferences": null, "annotations": {"gridtls.dev/owner": owner}});
    c.patch(id, json!({"metadata": ours}))?;
    outcome?;
    c.new_leaf(IDENTITY, &leaf)?;
    c.reads(NETWORK, "Degraded", "AsExpected")?;
    c.rests(0)
}

fn is_named_and_untouched(c: &Cluster, type_: &str, foreign: &Object) -> Result<()> {
    let name = [foreign.name()];
    let named = condition_is(c, NETWORK, type_, "False", "SecretForeign", &name);
    throughout(2, || {
        let version = c.get(&foreign.id())?.version().to_owned();
        ensure!(version == foreign.version(), "{} was written", foreign.id());
        Ok(())
    })?;
    named.map(drop)
}

fn is_silent(tenant: &Release<'_>, proxy: &Proxy, before: &[Object]) -> Result<()> {
    let c = tenant.cluster;
    for binary in CONTROLLERS {
        until(&format!("{binary} leads"), || {
            Ok(tenant.metric(binary, "gridtls_leader")? == 1.0)
        })?;
    }
    throughout(5, || Ok(()))?;
    let writes = proxy.count_where(Call::is_write);
    ensure!(writes == 0, "it made {writes} writes");
    for object in before {
        let version = c.get(&object.id())?.version().to_owned();
        ensure!(version == object.version(), "{} changed", object.id());
    }
    is_owned_by(c, "grid-system")
}

fn is_owned_by(c: &Cluster, namespace: &str) -> Result<()> {
    eventually(|| {
        let network = c.get(NETWORK)?;
        let owner = network.text("/status/release/namespace");
        ensure!(
            owner == namespace,
            "the owner is {owner:?}, not {namespace}"
        );
        Ok(())
    })
}
