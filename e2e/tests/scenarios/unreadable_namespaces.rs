//! A watched namespace that can't be read is unknown, never empty, and holds up no other.

use e2e::release::{CONTROLLERS, ROLLUP, ROTATION, TELEMETRY};
use e2e::{Cluster, Release, Result, ensure, eventually, grid, json, until};

use crate::checks::{Checks, condition_is, heals};
use crate::telemetry::{CLIENT, OTEL, SERVER, spec};

const REASON: &str = "NamespaceUnreadable";
/// `shop` loses its RoleBindings, and `team-b` is deleted.
const UNREADABLE: [&str; 2] = ["shop", "team-b"];
/// It has nothing in either of them.
const LOCAL: &str = "TelemetryTLS default/local";
/// It is in `shop`, and has a leaf in `default`.
const HIDDEN: &str = "TelemetryTLS shop/hidden";
const HIDDEN_LEAF: &str = "Secret default/shop.hidden-a-tls";

#[test]
fn the_other_namespaces_are_served_and_a_metric_and_a_condition_say_so() -> Result<()> {
    let c = Cluster::start()?;
    c.namespace("observability", &[])?;
    c.namespace("shop", &["observability"])?;
    c.namespace("default", &["shop"])?;
    c.namespace("team-b", &[])?;
    let watched = ["default", "observability", "shop", "team-b"];
    let mut site = grid::controllers(&c, json!({"watchNamespaces": watched}))?;
    c.apply(OTEL, spec(json!({})))?;
    c.apply(LOCAL, json!({"spec": {"certificates": [{"name": "a"}]}}))?;
    let abroad = json!({"name": "a", "namespace": "default"});
    c.apply(HIDDEN, json!({"spec": {"certificates": [abroad]}}))?;
    for id in [OTEL, LOCAL, HIDDEN] {
        c.ready(id)?;
    }
    ensure!(forbidden_watches(&site, TELEMETRY)?.is_empty());
    let client = c.get(CLIENT)?;
    let hidden_leaf = c.get(HIDDEN_LEAF)?;

    c.delete("Namespace team-b")?;
    c.kubectl("delete rolebindings --all --namespace shop")?;
    c.gone("Namespace team-b")?;
    // A watch that is open keeps its rights until it reconnects.
    for binary in CONTROLLERS {
        site.crash(binary)?;
    }

    let mut checks = Checks::default();
    checks.run("a readable namespace is served", || {
        heals(&c, "Secret default/local-a-tls")?;
        c.patch(LOCAL, json!({"spec": {"minOverlap": "1h"}}))?;
        c.ready(LOCAL)?;
        until("its expiry is exported", || {
            let series = series(
                &site,
                ROTATION,
                "gridtls_certificate_expiry_timestamp_seconds",
            )?;
            Ok(series.iter().any(|line| line.contains("local-a-tls")))
        })
    });
    checks.run("a metric names the namespaces", || {
        eventually(|| metrics_name_the_namespaces(&site))
    });
    checks.run("every object is degraded", || {
        condition_is(&c, LOCAL, "Degraded", "True", REASON, &UNREADABLE)?;
        condition_is(&c, OTEL, "Degraded", "True", REASON, &["shop"])?;
        Ok(())
    });
    checks.run("an object that reaches into one is partly served", || {
        heals(&c, SERVER)?;
        condition_is(&c, OTEL, "Issued", "Unknown", REASON, &[])?;
        condition_is(&c, OTEL, "BundlePublished", "Unknown", REASON, &[])?;
        c.when(OTEL, |it| !it.is("Ready"))?;
        Ok(())
    });
    checks.run("it all clears when the Roles return", || {
        c.namespace("team-b", &[])?;
        site.upgrade(json!({}))?;
        for binary in CONTROLLERS {
            until(&format!("{binary} may watch everything"), || {
                Ok(forbidden_watches(&site, binary)?.is_empty())
            })?;
        }
        for id in [OTEL, LOCAL, HIDDEN] {
            c.ready(id)?;
            c.reads(id, "Degraded", "AsExpected")?;
        }
        c.when(SERVER, |_| true)?;
        // The watch in `shop` works again.
        let bundle = "ConfigMap shop/observability.otel-ca-bundle";
        c.delete(bundle)?;
        c.when(bundle, |_| true).map(drop)
    });
    checks.run("what was unknown was not taken for missing", || {
        for before in [client, hidden_leaf] {
            let now = c.get(&before.id())?;
            ensure!(now.leaf()? == before.leaf()?, "{} was reissued", now.id());
        }
        Ok(())
    });
    checks.finish(&c)
}

fn metrics_name_the_namespaces(site: &Release<'_>) -> Result<()> {
    for (binary, kind) in [
        (TELEMETRY, "Secret"),
        (ROTATION, "Pod"),
        (ROLLUP, "TelemetryTLS"),
    ] {
        let mut series = forbidden_watches(site, binary)?;
        series.retain(|line| line.contains(&format!("kind=\"{kind}\"")));
        let is_named = |namespace: &str| {
            let label = format!("watched_namespace=\"{namespace}\"");
            series
                .iter()
                .any(|line| line.contains(&label) && line.ends_with(" 1"))
        };
        ensure!(
            series.len() == UNREADABLE.len() && UNREADABLE.into_iter().all(is_named),
            "for {kind}, {binary} exports {series:?}"
        );
    }
    Ok(())
}

fn forbidden_watches(site: &Release<'_>, binary: &str) -> Result<Vec<String>> {
    series(site, binary, "gridtls_watch_forbidden")
}

fn series(site: &Release<'_>, binary: &str, metric: &str) -> Result<Vec<String>> {
    let (_, metrics) = site.replica(binary, 0)?.probe("/metrics")?;
    let lines = metrics.lines().filter(|line| line.starts_with(metric));
    Ok(lines.map(Into::into).collect())
}
