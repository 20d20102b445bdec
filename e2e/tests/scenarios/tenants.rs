//! One namespace can't hold up another, a burst gets its Secrets first, and an input past a limit is refused.
//! `make bench` has the times.

use std::time::{Duration, Instant};

use e2e::cluster::{serving_pair, test_ca};
use e2e::proxy::{Call, Fault, Proxy};
use e2e::release::{TELEMETRY, helm};
use e2e::{Cluster, Context, Release, Result, Value, ensure, grid, json, until};

use crate::checks::{Checks, condition_is, heals};

const BURST: usize = 40;

#[test]
fn namespaces_take_turns_and_large_inputs_are_refused() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = grid::controllers(&c, json!({}))?;
    let proxy = Proxy::to_api_server(&c)?;
    site.reroute(TELEMETRY, &proxy.url())?;

    let mut checks = Checks::default();
    checks.run("a burst", || burst(&c, &mut site, &proxy));
    checks.run("too much PEM", || too_much_pem(&c));
    checks.run("too many additionalCAs", || additional_cas(&c, &proxy));
    checks.run("Secrets that name another's object", || {
        false_orphans(&c, &proxy)
    });
    checks.run("writes that hang", || hanging_writes(&c, &proxy));
    checks.run("a request above the memory limit", || large_request(&c));
    checks.finish(&c)
}

fn one_entry() -> Value {
    json!({"spec": {"certificates": [{"name": "a"}]}})
}

fn burst(c: &Cluster, site: &mut Release<'_>, proxy: &Proxy) -> Result<()> {
    c.namespace("tenant", &[])?;
    site.kill(TELEMETRY)?;
    let ids = (0..BURST).map(|n| format!("TelemetryTLS tenant/o{n}"));
    for id in ids.clone() {
        c.create(&id, one_entry())?;
    }
    let (sender, times) = std::sync::mpsc::channel();
    proxy.rule(move |call| {
        sender.send((call.clone(), Instant::now())).ok();
        Fault::Pass
    });
    site.start(TELEMETRY)?;
    for id in ids {
        c.ready(&id)?;
        ensure!(c.events(&id, "Issued")?.len() == 1, "{id} has no Event");
    }

    let writes: Vec<_> = times.try_iter().filter(|(it, _)| it.is_write()).collect();
    let last = writes
        .iter()
        .rposition(|(it, _)| it.path.contains("/secrets"));
    let early = &writes[..=last.context("no Secret was written")?];
    let count = |path| {
        early
            .iter()
            .filter(|(it, _)| it.path.contains(path))
            .count()
    };
    // The last eight find the queue empty, and each frees a slot. Before that, two objects a second are let through.
    let allowed = 16 + (early[early.len() - 1].1 - early[0].1).as_millis() as usize / 500;
    let reported = count("/status").max(count("/events"));
    ensure!(
        reported <= allowed,
        "{reported} objects came before the last Secret"
    );
    Ok(())
}

fn too_much_pem(c: &Cluster) -> Result<()> {
    let ca = test_ca()?;
    let pair = serving_pair(&ca)?;
    let secret = |n| format!("Secret default/large-p{n}-tls");
    for n in 0..9 {
        c.put_pair(&secret(n), &pair, ca.certificate())?;
        c.put(&secret(n), json!({"ca.crl": n.to_string().repeat(900_000)}))?;
    }
    let id = "TelemetryTLS default/large";
    let entry = |n| json!({"name": format!("p{n}"), "ipAddresses": ["127.0.0.1"]});
    let spec =
        json!({"certificates": Vec::from_iter((0..9).map(entry)), "issuer": {"provided": {}}});
    c.apply(id, json!({"spec": spec}))?;
    for type_ in ["Issued", "CertificatesValid", "Ready"] {
        condition_is(c, id, type_, "False", "OverLimit", &["limit of 8 MB"])?;
    }
    condition_is(c, id, "WorkloadsCurrent", "Unknown", "OverLimit", &[])?;
    for n in 0..9 {
        c.patch(&secret(n), json!({"data": {"ca.crl": null}}))?;
    }
    c.ready(id)
}

fn additional_cas(c: &Cluster, proxy: &Proxy) -> Result<()> {
    let source = |n| json!({"configMapRef": {"name": format!("cas{n}")}});
    for n in 0..3 {
        let data = json!({"data": {"ca.crt": "#".repeat(700_000)}});
        c.apply(&format!("ConfigMap default/cas{n}"), data)?;
    }
    let id = "TelemetryTLS default/importer";
    let mut object = one_entry();
    object["spec"]["bundle"] = json!({"additionalCAs": Vec::from_iter((0..20).map(source))});
    c.apply(id, object)?;
    condition_is(
        c,
        id,
        "ResolvedRefs",
        "False",
        "CaUnreadable",
        &["limit of 2 MB"],
    )?;
    c.reads(id, "Issued", "Issued")?;
    let reads = proxy.count("/configmaps/cas");
    ensure!(reads == 3, "{reads} sources were read");
    Ok(())
}

fn false_orphans(c: &Cluster, proxy: &Proxy) -> Result<()> {
    let id = "TelemetryTLS default/named";
    c.apply(id, one_entry())?;
    c.ready(id)?;
    let annotations = json!({"gridtls.dev/owner": "TelemetryTLS/default/named"});
    for n in 0..3 {
        let large = json!({"metadata": {"annotations": annotations}, "stringData": {"a": "x".repeat(800_000)}});
        c.apply(&format!("Secret tenant/false{n}"), large)?;
    }
    c.ask(id, "caRotationRequiredAt")?;
    c.when(id, |it| {
        it["status"]["caRotation"]["endsAt"].is_string() && it.is("Ready")
    })?;
    ensure!(proxy.count("/secrets/false") > 0, "they were not noticed");
    Ok(())
}

/// Renewals and a clean-up hang in one namespace, until they time out.
fn hanging_writes(c: &Cluster, proxy: &Proxy) -> Result<()> {
    let hangs = |call: &Call| call.is_write() && call.path.contains("/namespaces/tenant/secrets");
    proxy.rule(move |call| match hangs(call) {
        true => Fault::Delay(Duration::from_secs(3600)),
        false => Fault::Pass,
    });
    proxy.take_calls();
    c.delete("TelemetryTLS tenant/o0")?;
    until("the clean-up hangs", || Ok(proxy.count_where(hangs) > 0))?;
    for n in 1..BURST {
        c.ask(
            &format!("TelemetryTLS tenant/o{n}"),
            "certRotationRequiredAt",
        )?;
    }
    until("every slot hangs", || Ok(proxy.count_where(hangs) > 8))?;

    let started = Instant::now();
    let before = proxy.count_where(hangs);
    let id = "TelemetryTLS default/other";
    c.apply(id, one_entry())?;
    c.ready(id)?;
    heals(c, "Secret default/other-a-tls")?;
    c.delete(id)?;
    c.gone("Secret default/other-ca")?;
    // Each of these steps would have had to wait for nine requests to time out.
    let waves = (proxy.count_where(hangs) - before).div_ceil(9);
    ensure!(
        waves <= 1,
        "it waited {:?}, for {waves} timeouts",
        started.elapsed()
    );
    Ok(())
}

fn large_request(c: &Cluster) -> Result<()> {
    let values = json!({"certRotation": {"resources": {"requests": {"memory": "0.6Gi"}}}});
    let manifests = helm(c, "template gridtls", "gridtls", "grid-system", &values)?;
    let counts =
        ["256Mi", "512Mi", "0.6Gi"].map(|it| manifests.matches(&format!("memory: {it}")).count());
    ensure!(counts == [3, 1, 1], "{counts:?}");
    Ok(())
}
