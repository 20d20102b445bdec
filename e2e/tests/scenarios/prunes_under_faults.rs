//! The clean-up with no other controller, without its rights, among other pods, and killed at every write.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use e2e::kubelet::workload;
use e2e::process::{Signal, signal};
use e2e::proxy::{Fault, Proxy};
use e2e::release::TELEMETRY;
use e2e::{Cluster, Context, Release, Result, Value, ensure, grid, json, lock, until};

use crate::checks::Checks;
use crate::stack::{spec, stay};

#[test]
fn the_clean_up_needs_no_other_controller_and_survives_faults() -> Result<()> {
    let c = Cluster::start()?;
    let off = json!({"enabled": false});
    let values = json!({"enrollment": off, "renewal": off, "certRotation": off, "rollup": off});
    let mut site = grid::controllers(&c, values)?;
    let proxy = Proxy::to_api_server(&c)?;
    site.reroute(TELEMETRY, &proxy.url())?;

    let mut checks = Checks::default();
    checks.run("other pods cost nothing", || among_other_pods(&c, &proxy));
    checks.run("nothing goes while its use is unknown", || {
        without_rights(&c)
    });
    for is_retained in [false, true] {
        checks.run("a kill at any write", || {
            let mut cut = 0;
            while killed_at(&mut site, &proxy, is_retained, cut)
                .with_context(|| format!("at write {cut}"))?
            {
                cut += 1;
            }
            ensure!(cut >= 5, "there were only {cut} writes");
            Ok(())
        });
    }
    checks.finish(&c)
}

/// Makes object `old` in a new namespace, and a Deployment whose template uses Secret `web`.
fn declare(c: &Cluster, namespace: &str, more: Value) -> Result<String> {
    let object = format!("TelemetryTLS {namespace}/old");
    c.namespace(namespace, &[])?;
    c.apply(
        &format!("Deployment {namespace}/web"),
        workload("web", 0, "web"),
    )?;
    c.apply(&object, spec(more))?;
    c.reads(&object, "Issued", "Issued")?;
    Ok(object)
}

fn among_other_pods(c: &Cluster, proxy: &Proxy) -> Result<()> {
    let object = declare(c, "shop", json!({}))?;
    c.delete(&object)?;
    c.gone("Secret shop/client")?;
    c.told("Secret shop/web", "OrphanInUse")?;
    c.rests(0)?;
    let of_pods = || {
        let paths = proxy.take_calls().into_iter().map(|call| call.path);
        Vec::from_iter(paths.filter(|path| path.contains("/pods")))
    };
    let paths = of_pods();
    let is_one_list = matches!(&*paths, [path] if path.contains("/namespaces/shop/pods?") && path.contains("limit="));
    ensure!(is_one_list, "{paths:#?}");

    for namespace in ["shop", "default"] {
        c.apply(
            &format!("Deployment {namespace}/others"),
            workload("others", 5, "theirs"),
        )?;
    }
    c.rests(0)?;
    let paths = of_pods();
    ensure!(paths.is_empty(), "{paths:#?}");
    Ok(())
}

fn without_rights(c: &Cluster) -> Result<()> {
    let role = c.get("ClusterRole gridtls-telemetry-tls:grid-system")?;
    for resource in ["cronjobs", "apiservices"] {
        let object = declare(c, resource, json!({}))?;
        let rules = role["rules"].to_string().replace(resource, "others");
        c.patch(&role.id(), json!({"rules": rules.parse::<Value>()?}))?;
        let account = "--as=system:serviceaccount:grid-system:gridtls-telemetry-tls";
        until("the right is gone", || {
            Ok(c.kubectl(&format!("auth can-i list {resource} {account}"))
                .is_err())
        })?;
        c.delete(&object)?;
        let unused = format!("Secret {resource}/client");
        let message = c.told(&unused, "UseUnknown")?;
        ensure!(
            message.contains(resource) && message.contains("forbidden"),
            "{message}"
        );
        stay(
            c,
            2,
            &[&unused, &format!("ConfigMap {resource}/old-ca-bundle")],
        )?;
        c.patch(&role.id(), json!({"rules": role["rules"]}))?;
        c.gone(&unused)?;
    }
    Ok(())
}

/// Deletes an object and then its consumer, and kills the controller once it has made that many writes and one more.
/// Returns false if it never made that many.
fn killed_at(site: &mut Release<'_>, proxy: &Proxy, is_retained: bool, cut: usize) -> Result<bool> {
    let c = site.cluster;
    let namespace = format!("cut-{is_retained}-{cut}");
    let object = declare(c, &namespace, json!({"minOverlap": "1s"}))?;
    let [web, client, ca] =
        ["web", "client", "old-ca"].map(|name| format!("Secret {namespace}/{name}"));
    if is_retained {
        // From now on only the clean-up writes its Secrets.
        c.patch(&object, json!({"spec": {"managementState": "Unmanaged"}}))?;
        c.reads(&object, "Accepted", "Unmanaged")?;
    }
    let pid = site.pids()?[TELEMETRY];
    let is_killed = Arc::new(Mutex::new(false));
    let (flag, scope, mut writes) = (
        is_killed.clone(),
        format!("/api/v1/namespaces/{namespace}/"),
        0,
    );
    proxy.rule(move |call| {
        let is_counted =
            call.is_write() && call.path.starts_with(&scope) && !call.path.contains("/events");
        writes += usize::from(is_counted);
        if !is_counted || writes != cut + 1 {
            return Fault::Pass;
        }
        let flag = flag.clone();
        Fault::DropAnswer(Box::new(move || {
            *lock(&flag) = signal(pid, Signal::KILL).is_ok()
        }))
    });
    let mut was_cut = false;
    let mut wait = |what: &str, holds: &dyn Fn() -> Result<bool>| {
        until(what, || {
            if std::mem::take(&mut *lock(&is_killed)) {
                was_cut = true;
                site.crash(TELEMETRY)?;
            }
            holds()
        })
    };
    let has = |id: &str, key: &str| {
        Ok(!c
            .get(id)?
            .annotation(&format!("gridtls.dev/{key}"))
            .is_empty())
    };

    if is_retained {
        // The controller sees the edit and the deletion together.
        signal(pid, Signal::STOP)?;
        c.patch(&object, json!({"spec": {"deletionPolicy": "Retain"}}))?;
    }
    c.delete(&object)?;
    signal(pid, Signal::CONT).ok();
    wait("its user is on record", &|| has(&web, "usedBy"))?;
    wait("the bundle is gone", &|| {
        Ok(!c.exists(&format!("ConfigMap {namespace}/old-ca-bundle"))?)
    })?;
    c.get(&ca)?;
    let last_use = Instant::now();
    c.delete(&format!("Deployment {namespace}/web"))?;
    if is_retained {
        wait("it is done", &|| has(&ca, "unusedSince"))?;
        stay(c, 0, &[&web, &client])?;
    } else {
        wait("the CA is gone", &|| Ok(!c.exists(&ca)?))?;
        ensure!(last_use.elapsed().as_secs() >= 1, "the CA went too soon");
        ensure!(
            !c.exists(&web)? && !c.exists(&client)?,
            "the CA was not the last"
        );
    }
    // The last write may be seen here before the kill that follows it.
    let started = Instant::now();
    wait("any kill is over", &|| {
        Ok(started.elapsed().as_millis() > 500)
    })?;
    Ok(was_cut)
}
