//! Restarts keep to their windows.

use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Result, Value, grid, json, until};
use jiff::{SignedDuration, Timestamp};

use crate::telemetry::{OTEL, SERVER, spec};

/// A daily window in Kathmandu that opens at the first whole minute after that time, and when it does.
pub fn window_after(time: Timestamp) -> Result<(Value, Timestamp)> {
    let opening = Timestamp::from_second((time.as_second() / 60 + 1) * 60)?;
    let local = opening.in_tz("Asia/Kathmandu")?;
    let cron = format!("{} {} * * *", local.minute(), local.hour());
    Ok((
        json!([{"cron": cron, "duration": "1h", "timeZone": "Asia/Kathmandu"}]),
        opening,
    ))
}

#[test]
fn a_restart_waits_for_its_window_unless_the_certificate_would_expire() -> Result<()> {
    let c = Cluster::start()?;
    c.namespace("observability", &[])?;
    c.namespace("shop", &["observability"])?;
    let (closed, opening) = window_after(Timestamp::now() + SignedDuration::from_hours(5))?;
    let _site = grid::controllers(&c, json!({"certRotation": {"windows": closed}}))?;
    let node = Kubelet::start(&c);
    let short = "TelemetryTLS observability/short";
    c.apply(OTEL, spec(json!({})))?;
    c.apply(
        short,
        json!({"spec": {"certificates": [{"name": "a"}], "certValidity": "45s"}}),
    )?;
    c.ready(OTEL).and(c.ready(short))?;
    c.apply(
        "Deployment observability/collector",
        workload("collector", 1, "otel-telemetry-tls"),
    )?;
    c.apply(
        "Deployment observability/short",
        workload("short", 1, "short-a-tls"),
    )?;
    until("they run", || Ok(node.starts("collector") == 1))?;

    let old = c.get(SERVER)?.leaf()?;
    c.ask(OTEL, "certRotationRequiredAt")?;
    c.new_leaf(SERVER, &old)?;
    let message = c.reads(OTEL, "WorkloadsCurrent", "AwaitingWindow")?;
    assert!(message.contains(&opening.to_string()), "{message}");
    e2e::throughout(3, || Ok(()))?;
    assert!(!c.get(OTEL)?.is("Degraded"));

    for (window, named) in [
        (
            json!({"cron": "0 25 * * *", "duration": "1h"}),
            "0 25 * * *",
        ),
        (
            json!({"cron": "0 2 * * *", "duration": "1h", "timeZone": "Europe/Atlantis"}),
            "Europe/Atlantis",
        ),
    ] {
        c.patch(OTEL, json!({"spec": {"rollout": {"windows": [window]}}}))?;
        c.when(OTEL, |it| {
            !it.is("Accepted") && it.condition("Accepted").text("/message").contains(named)
        })?;
    }

    // The object's own windows come before the chart's. Nothing but the clock starts the restart.
    let (soon, opening) = window_after(Timestamp::now() + SignedDuration::from_secs(3))?;
    c.patch(OTEL, json!({"spec": {"rollout": {"windows": soon}}}))?;
    until("it is restarted", || Ok(node.starts("collector") == 2))?;
    assert!(Timestamp::now() >= opening);
    c.reads(OTEL, "WorkloadsCurrent", "WorkloadsCurrent")?;
    assert!(c.events(OTEL, "WindowOverridden")?.is_empty());

    c.told("Deployment observability/short", "WindowOverridden")?;
    until("it is restarted", || Ok(node.starts("short") > 1))?;
    c.finish()
}
