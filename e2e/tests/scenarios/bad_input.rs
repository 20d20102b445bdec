//! Input that can't work is refused at admission or named in status. No object is left without a status.

use e2e::cert_manager::CertManager;
use e2e::cluster::kubeconfig;
use e2e::{Cluster, Context, Result, Value, ensure, json};

use crate::cases::{self, Case};
use crate::checks::condition_is;

/// JSON may carry these as they are. YAML, in which the API server reads an apply, refuses or changes them.
const ODD_TEXT: &str = "a\u{7f}b\u{85}c\nd\u{9f}e\u{2028}f\u{ffff}g";

#[test]
fn it_is_refused_at_admission_or_named_in_status() -> Result<()> {
    let c = Cluster::start()?;
    CertManager::define(&c)?;
    c.define("HostedCluster", "Namespaced")?;
    cases::run(
        &c,
        &[
            ("number", too_large_a_number_is_refused),
            ("kind", a_control_character_in_a_kind_is_refused),
            ("own-text", odd_text_in_the_object_leaves_it_a_status),
            ("quoted-text", odd_text_from_cert_manager_is_reported),
            ("domain", another_ingress_domain_is_named_and_left_alone),
        ],
    )
}

fn is_refused(c: &Case<'_>, id: &str, spec: &Value, field: &str) -> Result<()> {
    let error = c
        .dry_run(id, json!({"spec": spec}))
        .err()
        .with_context(|| format!("{id} is admitted with {spec}"))?;
    ensure!(format!("{error:#}").contains(field), "{error:#}");
    Ok(())
}

fn too_large_a_number_is_refused(c: &Case<'_>) -> Result<()> {
    for (id, mut spec) in [
        (c.object.as_str(), json!({"certificates": [{"name": "a"}]})),
        ("GridNetwork grid", json!({})),
    ] {
        spec["rollout"]["maxConcurrent"] = 100.into();
        c.dry_run(id, json!({"spec": spec}))?;
        spec["rollout"]["maxConcurrent"] = 2_147_483_648_u32.into();
        is_refused(c, id, &spec, "maxConcurrent")?;
    }
    Ok(())
}

fn a_control_character_in_a_kind_is_refused(c: &Case<'_>) -> Result<()> {
    let specs = |kind: &str| {
        let issuer = json!({"name": "corporate", "kind": kind});
        let telemetry = json!({"certificates": [{"name": "a"}], "issuer": {"certManager": {"issuerRef": issuer}}});
        [
            (c.object.clone(), telemetry),
            (c.id("IngressTLS", "shop"), ingress(issuer)),
        ]
    };
    for (id, spec) in specs("AWSPCAClusterIssuer") {
        c.dry_run(&id, json!({"spec": spec}))?;
    }
    for kind in ["Iss\u{7f}uer", "Iss\u{85}uer", "Iss\nuer", "Issuer\n"] {
        for (id, spec) in specs(kind) {
            is_refused(c, &id, &spec, "issuerRef.kind")?;
        }
    }
    Ok(())
}

fn ingress(issuer: Value) -> Value {
    let guest = json!({"kubeconfigSecretRef": {"name": "guest"}});
    json!({"domain": "apps.new.example.com", "issuerRef": issuer, "deliverTo": guest})
}

fn odd_text_in_the_object_leaves_it_a_status(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.deploy("app", json!({}))?;
    c.settled()?;
    let annotate = |id: &str, name: &str| {
        let annotations = json!({format!("gridtls.dev/{name}"): ODD_TEXT});
        c.patch(id, json!({"metadata": {"annotations": annotations}}))
    };

    let leaf = c.get(&c.secret)?.leaf()?;
    annotate(&c.id("Deployment", "app"), "rollout")?;
    annotate(&c.object, "certRotationRequiredAt")?;
    c.new_leaf(&c.secret, &leaf)?;
    annotate(&c.object, "caRotationRequiredAt")?;
    c.when(&c.object, |it| {
        it.items("/status/caRotation/trustedSha256").len() == 2
    })?;
    c.patch(&c.object, json!({"spec": {"minOverlap": "1h"}}))?;
    c.ready(&c.object)?;

    let overrides = json!([{"kind": "Deployment", "name": ODD_TEXT, "policy": "None"}]);
    match c.patch(
        &c.object,
        json!({"spec": {"rollout": {"overrides": overrides}}}),
    ) {
        Ok(_) => c.ready(&c.object),
        Err(error) if format!("{error:#}").contains("overrides") => Ok(()),
        Err(error) => Err(error),
    }
}

fn odd_text_from_cert_manager_is_reported(c: &Case<'_>) -> Result<()> {
    let issuer = json!({"name": "corporate"});
    let shop = c.id("IngressTLS", "shop");
    c.declare(json!({"issuer": {"certManager": {"issuerRef": issuer}}}))?;
    c.apply(&shop, json!({"spec": ingress(issuer)}))?;
    for (owner, name) in [
        (&c.object, "otel-telemetry-tls-issued"),
        (&shop, "shop-ingress-tls"),
    ] {
        let certificate = c.when(&c.id("Certificate", name), |_| true)?;
        let ready = json!({
            "type": "Ready",
            "status": "False",
            "reason": "Failed",
            "message": format!("the issuer said {ODD_TEXT}"),
            "observedGeneration": certificate["metadata"]["generation"],
        });
        c.patch(
            &format!("{} status", certificate.id()),
            json!({"status": {"conditions": [ready]}}),
        )?;
        e2e::eventually(|| {
            let issued = c.get(owner)?.condition("Issued");
            let is_quoted = issued.text("/message").contains("the issuer said");
            ensure!(is_quoted, "Issued of {owner} is {}", issued.0);
            Ok(())
        })?;
    }
    // The roll-up copies that message.
    c.when(&c.object, |it| {
        let ready = it.condition("Ready");
        ready.text("/message").contains("the issuer said")
    })?;
    Ok(())
}

fn another_ingress_domain_is_named_and_left_alone(c: &Case<'_>) -> Result<()> {
    const DOMAINS: [&str; 2] = ["apps.old.example.com", "apps.new.example.com"];
    const REASON: &str = "IngressDomainMismatch";
    let hosted = c.apply(
        &c.id("HostedCluster", "shop"),
        json!({"spec": {"configuration": {"ingress": {"domain": DOMAINS[0]}}}}),
    )?;
    c.put(
        &c.id("Secret", "guest"),
        json!({"kubeconfig": kubeconfig(&c.url(), &c.ca, &c.token)}),
    )?;
    let shop = c.id("IngressTLS", "shop");
    let mut spec = ingress(json!({"name": "corporate"}));
    spec["hostedClusterRef"] = json!({"name": "shop", "setIngressDomain": true});
    c.apply(&shop, json!({"spec": spec}))?;

    let message = condition_is(c, &shop, "ResolvedRefs", "False", REASON, &DOMAINS);
    let now = c.get(&hosted.id())?;
    ensure!(
        now.version() == hosted.version(),
        "the HostedCluster was patched to {}",
        now["spec"]
    );
    let message = message?;
    ensure!(!message.to_lowercase().contains("delete"), "{message}");

    // The safe fix is to take the cluster's domain.
    c.patch(&shop, json!({"spec": {"domain": DOMAINS[0]}}))?;
    c.reads(&shop, "ResolvedRefs", "ResolvedRefs").map(drop)
}
