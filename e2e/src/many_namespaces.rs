//! One object whose bundle goes to many namespaces, among other objects. A scenario and a benchmark share it.

use crate::{Cluster, Result, json};

pub const OBJECT: &str = "TelemetryTLS observability/otel";
pub const LEAF: &str = "Secret observability/otel-server-tls";

/// Enough to push the first object out of a cache of recently reconciled ones.
const OTHER_OBJECTS: usize = 40;

/// Makes that many namespaces that trust the object, and waits until each has its bundle.
pub fn populate(cluster: &Cluster, namespaces: usize) -> Result<()> {
    cluster.namespace("observability", &[])?;
    for n in 0..namespaces {
        cluster.namespace(&format!("team-{n}"), &["observability"])?;
    }
    let server = json!({"name": "server", "service": {"name": "otel-collector", "port": 4317}});
    cluster.apply(OBJECT, json!({"spec": {"certificates": [server]}}))?;
    cluster.ready(OBJECT)?;
    cluster.get(&format!(
        "ConfigMap team-{}/observability.otel-ca-bundle",
        namespaces - 1
    ))?;
    Ok(())
}

/// Creates or edits the other objects, and waits until every controller has reconciled them and is at rest.
pub fn reconcile_others(cluster: &Cluster) -> Result<()> {
    let ids = (0..OTHER_OBJECTS).map(|n| format!("TelemetryTLS default/other-{n}"));
    let overlap = format!("{}s", fastrand::u32(1..100_000));
    for id in ids.clone() {
        let spec = json!({"certificates": [{"name": "a"}], "minOverlap": overlap});
        cluster.apply(&id, json!({"spec": spec}))?;
    }
    for id in ids {
        cluster.ready(&id)?;
    }
    cluster.rests(0)
}
