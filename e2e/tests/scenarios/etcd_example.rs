//! `examples/etcd.yaml`, with real members.

use std::sync::atomic::{AtomicBool, Ordering};

use e2e::api::Api;
use e2e::etcd_pods::EtcdPods;
use e2e::{Result, ensure, eventually, json, ms, throughout, until};

use crate::ca_rotation::{retired, stage};

const OBJECT: &str = "TelemetryTLS kv/etcd";
const SECRET: &str = "Secret kv/etcd-member-tls";

pub fn etcd_keeps_its_quorum(api: &Api) -> Result<()> {
    api.kubectl("apply -f examples/etcd.yaml")?;
    api.patch(OBJECT, json!({"spec": {"minOverlap": "0s"}}))?;
    let etcd = EtcdPods::start(api)?;
    verified(api, &etcd)?;

    let is_over = AtomicBool::new(false);
    let writes = std::thread::scope(|scope| {
        let writer = scope.spawn(|| write_until(&etcd, &is_over));
        let outcome = renew_twice_and_rotate(api, &etcd);
        is_over.store(true, Ordering::Relaxed);
        let writes = writer.join().map_err(|_| anyhow::anyhow!("it panicked"))?;
        outcome.and(writes)
    })?;
    assert_eq!(etcd.fewest_ready(), Some(2));
    let stored = etcd.etcdctl("get key- --prefix --keys-only")?;
    assert_eq!(stored.split_whitespace().count(), writes);
    let logs = etcd.logs();
    let mut refusals = logs
        .lines()
        .filter(|it| it.contains("x509:") || it.contains("bad certificate"));
    assert_eq!(refusals.next(), None);
    Ok(())
}

/// Returns how many keys it has written.
fn write_until(etcd: &EtcdPods, is_over: &AtomicBool) -> Result<usize> {
    let mut count = 0;
    while !is_over.load(Ordering::Relaxed) {
        // A write fails if the member that has it stops, and any client of etcd then tries again.
        let put = || etcd.etcdctl(&format!("put key-{count} value"));
        put().or_else(|_| put()).or_else(|_| put())?;
        count += 1;
        std::thread::sleep(ms(700));
    }
    Ok(count)
}

fn verified(api: &Api, etcd: &EtcdPods) -> Result<()> {
    eventually(|| {
        let object = api.get(OBJECT)?;
        let verification = &object["status"]["verification"];
        ensure!(
            verification["verified"] == 3 && object.is("WorkloadsCurrent"),
            "{verification} {:.3000}",
            etcd.logs()
        );
        Ok(())
    })
}

fn renew_twice_and_rotate(api: &Api, etcd: &EtcdPods) -> Result<()> {
    let renew = || {
        let old = api.get(SECRET)?.leaf()?;
        api.ask(OBJECT, "certRotationRequiredAt")?;
        api.new_leaf(SECRET, &old)
    };
    // The second renewal comes while the middle member is starting on the first.
    etcd.hold(Some("etcd-1"));
    renew()?;
    until("the last member is back", || Ok(etcd.starts() == 4))?;
    api.when("Pod kv/etcd-1", |it| !it.is("Ready"))?;
    renew()?;
    throughout(6, || {
        ensure!(
            etcd.starts() == 4 && etcd.ready() == 2,
            "a second member is down"
        );
        Ok(())
    })?;
    let message = api.reads(OBJECT, "WorkloadsCurrent", "AwaitingConsumers")?;
    ensure!(message.contains("pod etcd-1 is not ready"), "{message}");
    etcd.hold(None);
    until("each has been started again", || Ok(etcd.starts() == 9))?;
    verified(api, etcd)?;

    let old = api.get(SECRET)?.bundle()?;
    api.ask(OBJECT, "caRotationRequiredAt")?;
    stage(api, OBJECT, "Reissuing")?;
    retired(api, OBJECT, &old)?;
    verified(api, etcd)?;
    ensure!(api.events(OBJECT, "CaRotationForced")?.is_empty());
    Ok(())
}
