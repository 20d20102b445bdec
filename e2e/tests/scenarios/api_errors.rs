//! What the controllers ask for, report and log when the API server answers with an error, or takes their Lease away.

use e2e::cert_manager::{CertManager, ca_issuer};
use e2e::cluster::kubeconfig;
use e2e::proxy::{Call, Fault, Proxy};
use e2e::release::{ROTATION, TELEMETRY};
use e2e::{Cluster, Release, Result, ensure, json, throughout, until};

use crate::checks::{Checks, condition_is, heals};
use crate::telemetry::{OTEL, SERVER, install, spec};

#[test]
fn none_makes_a_storm_goes_unreported_or_lets_out_a_key() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = install(&c)?;
    let proxy = Proxy::to_api_server(&c)?;
    site.reroute(TELEMETRY, &proxy.url())?;
    site.reroute(ROTATION, &proxy.url())?;
    c.apply(OTEL, spec(json!({})))?;
    c.ready(OTEL)?;
    c.rests(0)?;

    let mut checks = Checks::default();
    checks.run("a missing cert-manager is not polled", || {
        proxy.take_calls();
        throughout(11, || Ok(()))?;
        let requests = proxy.count("cert-manager.io");
        ensure!(requests == 0, "it made {requests} requests for it");
        Ok(())
    });
    checks.run("a watch resumes after a 5xx", || watches_resume(&c, &proxy));
    for code in [403, 500] {
        checks.run(&format!("a read that gets {code} is reported"), || {
            a_failed_read_is_reported(&c, &proxy, code)
        });
        proxy.pass();
    }
    checks.run("the log level takes directives", || {
        the_log_level_takes_directives(&mut site)
    });
    checks.run("a Secret that can't be parsed is not logged", || {
        an_unparsed_secret_is_not_logged(&mut site, &proxy)
    });
    proxy.pass();
    site.start(ROTATION)?;
    // The closing check then also looks for the guest's key in a full log.
    site.set_flag(TELEMETRY, "--log-level", "trace")?;
    checks.run("without its Lease it writes nothing to a guest", || {
        a_standby_writes_to_no_guest(&site)
    });
    checks.finish(&c)
}

fn is_of(call: &Call, collection: &str) -> bool {
    call.method == "GET" && call.path.starts_with(&format!("/api/v1/{collection}?"))
}

fn is_watch(call: &Call) -> bool {
    call.path.contains("watch=true")
}

/// A list of one item costs nothing, and is a way to learn the current resourceVersion.
fn is_full_list(call: &Call) -> bool {
    let is_probe = call.path.split(['?', '&']).any(|part| part == "limit=1");
    call.path.contains("sendInitialEvents=true") || !(is_watch(call) || is_probe)
}

fn watches_resume(c: &Cluster, proxy: &Proxy) -> Result<()> {
    let is_large = |call: &Call| is_of(call, "secrets") || is_of(call, "pods");
    let mut is_in_stream = false;
    proxy.rule(move |call| {
        if !(is_large(call) && is_watch(call)) {
            return Fault::Pass;
        }
        is_in_stream = !is_in_stream;
        if is_in_stream {
            Fault::watch_error(500)
        } else {
            Fault::api_error(503)
        }
    });
    proxy.take_calls();
    proxy.cut_watches();
    let retried = until("each watch has been tried again", || {
        let tries = |kind| proxy.count_where(|call| is_of(call, kind) && is_watch(call));
        Ok(tries("secrets") >= 4 && tries("pods") >= 2)
    });
    // The resumed watch must bring what happened meanwhile.
    c.delete(SERVER)?;
    proxy.pass();
    retried?;
    c.when(SERVER, |_| true)?;
    c.ready(OTEL)?;
    c.rests(0)?;
    let lists = proxy.count_where(|call| is_large(call) && is_full_list(call));
    let logs = log_of(c, TELEMETRY) + &log_of(c, ROTATION);
    ensure!(
        lists == 0,
        "Secrets and pods were listed {lists} times:\n{logs}"
    );
    Ok(())
}

fn a_failed_read_is_reported(c: &Cluster, proxy: &Proxy, code: u16) -> Result<()> {
    let name = format!("read-{code}");
    let id = format!("TelemetryTLS default/{name}");
    c.apply(&id, json!({"spec": {"certificates": [{"name": "a"}]}}))?;
    c.ready(&id)?;
    let path = format!("/secrets/{name}-a-tls");
    proxy.rule(move |call| {
        if call.method == "GET" && call.path.contains(&path) {
            Fault::api_error(code)
        } else {
            Fault::Pass
        }
    });
    // A Secret that has changed must be read again.
    c.put(&format!("Secret default/{name}-a-tls"), json!({"a": "b"}))?;

    condition_is(c, &id, "Issued", "Unknown", "ReadFailed", &[])?;
    until("kubectl describe shows a warning", || {
        let described = c.kubectl(&format!("describe telemetrytls {name}"))?;
        let mut lines = described.lines();
        Ok(lines.any(|line| line.contains("Warning") && line.contains("ReadFailed")))
    })?;
    proxy.pass();
    c.reads(&id, "Issued", "Issued")?;
    c.ready(&id)
}

fn log_of(c: &Cluster, binary: &str) -> String {
    let mut logs = c.sandbox.logs().into_iter();
    let found = logs.find(|(name, _)| name == binary);
    found.map(|(_, log)| log).unwrap_or_default()
}

/// Our own code stays at `info`, so each debug line is the library's.
fn the_log_level_takes_directives(site: &mut Release<'_>) -> Result<()> {
    let c = site.cluster;
    for level in [
        "info,kube=debug",
        "info,rustls=debug",
        "info,kube=debug,rustls=debug",
    ] {
        site.kill(TELEMETRY)?;
        let debug_lines = || log_of(c, TELEMETRY).matches("DEBUG").count();
        let before = debug_lines();
        site.set_flag(TELEMETRY, "--log-level", level)?;
        e2e::eventually(|| {
            site.pids()?;
            ensure!(debug_lines() > before, "{level} logs no debug line");
            Ok(())
        })?;
    }
    Ok(())
}

/// kube logs a body that it can't parse.
fn an_unparsed_secret_is_not_logged(site: &mut Release<'_>, proxy: &Proxy) -> Result<()> {
    const PATH: &str = "/secrets/otel-telemetry-tls";
    let c = site.cluster;
    let secret = c.get(SERVER)?;
    // It reads the same Secret, and its requests would be counted too.
    site.kill(ROTATION)?;
    proxy.rule(|call| {
        if call.method == "GET" && call.path.contains(PATH) {
            Fault::Rewrite(Box::new(|secret| secret["type"] = 1.into()))
        } else {
            Fault::Pass
        }
    });
    for level in ["trace", "trace,kube_client::client=trace"] {
        site.kill(TELEMETRY)?;
        proxy.take_calls();
        site.set_flag(TELEMETRY, "--log-level", level)?;
        until(&format!("at {level} it has tried the Secret again"), || {
            Ok(proxy.count(PATH) >= 2)
        })?;
        let is_logged = log_of(c, TELEMETRY).contains(secret.text("/data/tls.key"));
        ensure!(!is_logged, "at {level} the log has the key");
    }
    Ok(())
}

/// The cluster is its own guest, through a proxy that counts the writes.
fn a_standby_writes_to_no_guest(site: &Release<'_>) -> Result<()> {
    const LEASE: &str = "Lease grid-system/gridtls-telemetry-tls";
    const SHOP: &str = "IngressTLS default/shop";
    const DELIVERED: &str = "Secret shop/delivered";
    let c = site.cluster;
    let _cert_manager = CertManager::start(c, "")?;
    ca_issuer(c, "ClusterIssuer ca")?;
    let guest = Proxy::to_api_server(c)?;
    let config = kubeconfig(&guest.url(), &c.ca, &c.token);
    c.put("Secret default/guest", json!({"kubeconfig": config}))?;
    let to = json!({"kubeconfigSecretRef": {"name": "guest"}, "namespace": "shop", "secretName": "delivered"});
    let issuer = json!({"kind": "ClusterIssuer", "name": "ca"});
    c.apply(
        SHOP,
        json!({"spec": {"domain": "example.com", "issuerRef": issuer, "deliverTo": to}}),
    )?;
    c.reads(SHOP, "Delivered", "Delivered")?;

    // A repair is under way when the Lease goes: its read is answered only afterwards.
    guest.rule(|_| Fault::Delay(e2e::ms(6000)));
    guest.take_calls();
    c.delete(DELIVERED)?;
    let hold = |holder: Option<&str>| {
        let now = format!("{:.6}", jiff::Timestamp::now());
        c.patch(
            LEASE,
            json!({"spec": {"holderIdentity": holder, "renewTime": now}}),
        )
    };
    hold(Some("another-replica"))?;
    until("it stands by", || {
        Ok(site.metric(TELEMETRY, "gridtls_leader")? == 0.0)
    })?;
    guest.pass();
    guest.take_calls();
    throughout(7, || {
        hold(Some("another-replica"))?;
        ensure!(guest.count_where(Call::is_write) == 0, "it wrote");
        Ok(())
    })?;

    hold(None)?;
    c.when(DELIVERED, |_| true)?;
    c.delete(SHOP)?;
    heals(c, SERVER)
}
