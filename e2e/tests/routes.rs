//! The hub chart's OpenShift Route and Gateway API TLSRoute.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

use std::process::Command;

use e2e::process::output;
use e2e::tools::tool;
use e2e::{Result, Value, json, root};

fn render(values: &str) -> Result<Value> {
    let yaml = output(
        Command::new(tool("helm")?)
            .args(["template", "--show-only=templates/routes.yaml"])
            .args([
                "--set=url=https://Hub.example.com:443/grid",
                "--set",
                values,
            ])
            .arg(root().join("charts/gridtls-signer")),
    )?;
    Ok(serde_saphyr::from_str(&yaml)?)
}

#[test]
fn each_passes_tls_through_for_the_host_of_the_url() -> Result<()> {
    let route = render("route.enabled=true,route.connectionRate=0")?;
    assert_eq!(route["spec"]["host"], "hub.example.com");
    assert_eq!(route["spec"]["tls"]["termination"], "passthrough");
    let limits = json!({
        "haproxy.router.openshift.io/rate-limit-connections": "true",
        "haproxy.router.openshift.io/rate-limit-connections.concurrent-tcp": "100",
    });
    assert_eq!(route["metadata"]["annotations"], limits);

    let route = render("tlsRoute.enabled=true,tlsRoute.parentRefs[0].name=edge")?;
    let spec = json!({
        "parentRefs": [{"name": "edge"}],
        "hostnames": ["hub.example.com"],
        "rules": [{"backendRefs": [{"name": "gridtls-signer", "port": 8443}]}],
    });
    assert_eq!(route["spec"], spec);
    Ok(())
}

#[test]
fn one_that_could_not_work_is_refused() {
    for (values, cause) in [
        ("tlsRoute.enabled=true", "must name a Gateway"),
        (
            "route.enabled=true,url=https://10.0.0.1",
            "needs a DNS name",
        ),
    ] {
        let outcome = format!("{:?}", render(values));
        assert!(outcome.contains(cause), "{outcome}");
    }
}
