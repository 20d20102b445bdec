//! The health checks in `examples/gitops`: Argo CD's in Lua, and Flux's in the API server's CEL.

#![allow(
    clippy::indexing_slicing,
    reason = "indexing JSON gives null, and never panics"
)]

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;

use e2e::process::output;
use e2e::tools::found;
use e2e::{Cluster, Context, Object, Result, Value, ensure, eventually, json, root};
use shared_api::crds;

/// A kind, the status and reason of its `Ready`, and its health. Flux tells only `Healthy` from the rest.
const CASES: [(&str, &str, &str, &str); 26] = [
    ("SiteInvite", "False", "Redeemed", "Healthy"),
    ("SiteInvite", "False", "Expired", "Healthy"),
    ("SiteInvite", "False", "AwaitingCa", "Progressing"),
    ("SiteInvite", "False", "SecretForeign", "Degraded"),
    ("SiteEnrollment", "False", "Revoked", "Healthy"),
    ("SiteEnrollment", "False", "Frozen", "Healthy"),
    ("SiteEnrollment", "False", "CertificateExpired", "Healthy"),
    ("GridSite", "False", "PeerUnreachable", "Healthy"),
    ("GridSite", "False", "PeerCertificateExpired", "Healthy"),
    ("GridSite", "False", "IdentityUnavailable", "Healthy"),
    ("GridSite", "Unknown", "Probing", "Healthy"),
    ("GridSite", "Unknown", "NoGates", "Healthy"),
    ("GridSite", "Unknown", "Pending", "Progressing"),
    ("GridCA", "False", "CaMissing", "Progressing"),
    ("GridCA", "False", "CaExpired", "Degraded"),
    ("GridNetwork", "False", "AwaitingInvite", "Progressing"),
    ("GridNetwork", "False", "SignerUnreachable", "Progressing"),
    ("GridNetwork", "False", "CertificateExpired", "Degraded"),
    ("TelemetryTLS", "False", "Unmanaged", "Healthy"),
    ("TelemetryTLS", "Unknown", "Pending", "Progressing"),
    ("TelemetryTLS", "False", "CaNotOffered", "Progressing"),
    (
        "TelemetryTLS",
        "False",
        "NamespaceNotAllowed",
        "Progressing",
    ),
    ("TelemetryTLS", "False", "SpecInvalid", "Degraded"),
    ("IngressTLS", "False", "AwaitingCertManager", "Progressing"),
    ("IngressTLS", "False", "GuestUnreachable", "Progressing"),
    ("IngressTLS", "False", "IngressDomainMismatch", "Degraded"),
];

/// An object of generation 2, whose status is about generation `observed`.
fn object(kind: &str, status: &str, reason: &str, observed: u8) -> Value {
    let is_retried = reason.ends_with("Unreachable");
    let conditions = json!([
        {"type": "Progressing", "status": if is_retried { "True" } else { "False" }, "reason": "Any", "observedGeneration": observed},
        {"type": "Ready", "status": status, "reason": reason, "message": "m", "observedGeneration": observed},
    ]);
    let mut object =
        json!({"kind": kind, "metadata": {"generation": 2}, "status": {"conditions": conditions}});
    if crds::site().iter().any(|crd| crd.spec.names.kind == kind) {
        object["status"]["observedGeneration"] = observed.into();
    }
    object
}

/// Objects of every kind, each with its health.
fn cases() -> Vec<(Value, &'static str)> {
    let reasons: BTreeSet<_> = shared_api::reasons::tables()
        .flat_map(|table| table.rows)
        .map(|row| row.0)
        .collect();
    let mut cases = Vec::new();
    for (kind, status, reason, health) in CASES {
        assert!(reasons.contains(reason), "{reason} is not a reason");
        cases.push((object(kind, status, reason, 2), health));
    }
    for crd in [crds::site(), crds::hub()].concat() {
        let kind = crd.spec.names.kind;
        cases.push((object(&kind, "True", "Ready", 2), "Healthy"));
        cases.push((object(&kind, "True", "Ready", 1), "Progressing"));
        cases.push((
            json!({"kind": kind, "metadata": {"generation": 1}, "status": {}}),
            "Progressing",
        ));
    }
    cases
}

fn example(name: &str) -> Result<Object> {
    Ok(Object(serde_saphyr::from_str(&std::fs::read_to_string(
        root().join("examples/gitops").join(name),
    )?)?))
}

fn as_lua(value: &Value) -> String {
    let fields: Vec<_> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| format!("{name} = {}", as_lua(value)))
            .collect(),
        Value::Array(items) => items.iter().map(as_lua).collect(),
        plain => return plain.to_string(),
    };
    format!("{{{}}}", fields.join(", "))
}

#[test]
fn argo_cd_gets_the_health_of_every_kind() -> Result<()> {
    let Some(lua) = found("lua5.1") else {
        return Ok(writeln!(
            std::io::stderr(),
            "SKIPPED the Argo CD health check: lua5.1 is not on PATH"
        )?);
    };
    let config = example("argocd-cm.yaml")?;
    let without_status = (
        json!({"kind": "SiteInvite", "metadata": {"generation": 1}}),
        "Progressing",
    );
    for (object, expected) in cases().into_iter().chain([without_status]) {
        let key = format!(
            "resource.customizations.health.gridtls.dev_{}",
            Object(object.clone()).text("/kind")
        );
        let script = config["data"][&key].as_str().context(key)?;
        // Argo CD gives a script none of the string library.
        let globals = format!("{{obj = {}, ipairs = ipairs}}", as_lua(&object));
        let program = format!("io.write(setfenv(function() {script} end, {globals})().status)");
        assert_eq!(
            output(Command::new(&lua).args(["-e", &program]))?,
            expected,
            "{object}"
        );
    }
    Ok(())
}

/// Each case is sent as the `spec` of a schemaless kind. An admission policy refuses it, with the result as its message.
#[test]
fn flux_gets_the_health_of_every_kind() -> Result<()> {
    const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    const BINDINGS: &str =
        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
    let c = Cluster::start()?;
    c.define("HostedCluster", "Namespaced")?;
    let mut validations = Vec::new();
    for check in example("flux-kustomization.yaml")?.items("/spec/healthCheckExprs") {
        ensure!(check["apiVersion"] == "gridtls.dev/v1alpha1");
        // Flux makes a variable of each top-level field.
        let current = check.text("/current");
        let current = format!(
            "[object.spec.status].all(status, [object.spec.metadata].all(metadata, {current}))"
        );
        validations.push(json!({
            "expression": format!("object.spec.kind != {}", check["kind"]),
            "messageExpression": format!("{current} ? 'is current' : 'is in progress'"),
        }));
    }
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["hostedclusters"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    c.post(
        POLICIES,
        &json!({"metadata": {"name": "flux"}, "spec": policy}),
    )?;
    let binding = json!({"policyName": "flux", "validationActions": ["Deny"]});
    c.post(
        BINDINGS,
        &json!({"metadata": {"name": "flux"}, "spec": binding}),
    )?;

    for (object, health) in cases() {
        // Until the policy takes effect, the object is created.
        let answer = eventually(|| {
            let id = format!("HostedCluster default/case-{}", fastrand::u32(..));
            c.create(&id, json!({"spec": object}))
                .err()
                .with_context(|| format!("no check for {}", object["kind"]))
        })?;
        let expected = if health == "Healthy" {
            "is current"
        } else {
            "is in progress"
        };
        assert!(answer.to_string().contains(expected), "{object}: {answer}");
    }
    c.excuse();
    Ok(())
}
