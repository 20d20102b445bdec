//! A TelemetryTLS with the built-in issuer: issuing, publishing and healing.

use std::collections::BTreeMap;

use e2e::cluster::test_ca;
use e2e::https::new_key;
use e2e::process::free_port;
use e2e::release::{ROTATION, TELEMETRY};
use e2e::{Cluster, Object, Release, Result, Value, eventually, grid, json};

use crate::openssl;

pub const OTEL: &str = "TelemetryTLS observability/otel";
pub const SERVER: &str = "Secret observability/otel-telemetry-tls";
pub const CLIENT: &str = "Secret shop/observability.otel-exporter-tls";
pub const CA: &str = "Secret observability/otel-ca";
pub const BUNDLE: &str = "ConfigMap observability/otel-ca-bundle";
const COPY: &str = "ConfigMap shop/observability.otel-ca-bundle";
const AUTH: &str = "Secret observability/otel-auth";

/// The controllers, and a namespace `shop` that trusts `observability`.
pub fn install(cluster: &Cluster) -> Result<Release<'_>> {
    cluster.namespace("observability", &[])?;
    cluster.namespace("shop", &["observability"])?;
    grid::controllers(cluster, json!({}))
}

/// A server here and a client in `shop`, with these other fields of the spec.
pub fn spec(mut more: Value) -> Value {
    more["certificates"] = json!([{"name": "telemetry", "service": {"name": "otel-collector", "port": 4317}}, {"name": "exporter", "namespace": "shop"}]);
    json!({"spec": more})
}

/// The resourceVersion of each Secret and ConfigMap of ours.
pub fn versions(c: &Cluster) -> Result<BTreeMap<String, String>> {
    let ours = ["Secret", "ConfigMap"].map(|kind| {
        c.list(&format!(
            "{kind}?labelSelector=app.kubernetes.io/managed-by=gridtls"
        ))
    });
    Ok(ours
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat()
        .iter()
        .map(|object| (object.id(), object.version().into()))
        .collect())
}

#[test]
fn the_example_gives_mutual_tls_that_openssl_accepts() -> Result<()> {
    let c = Cluster::start()?;
    let _site = install(&c)?;
    c.kubectl("apply -f examples/telemetry.yaml")?;
    for (algorithm, curve) in [
        ("P256", pki::KeyAlgorithm::P256),
        ("P384", pki::KeyAlgorithm::P384),
    ] {
        c.patch(OTEL, json!({"spec": {"keyAlgorithm": algorithm}}))?;
        c.ready(OTEL)?;
        let secret = c.get(SERVER)?;
        assert_eq!(
            (secret.leaf()?.key_algorithm(), secret.text("/type")),
            (Some(curve), "kubernetes.io/tls")
        );
        openssl::save(&c, "otel", &secret)?;
        let (port, files) = (
            free_port()?,
            "-cert otel.crt -key otel.key -CAfile otel.ca -x509_strict -verify_return_error",
        );
        let _server = c.sandbox.spawn(
            "s_server",
            &mut openssl::command(
                &c,
                &format!("s_server -accept 127.0.0.1:{port} -Verify 1 -www {files}"),
            ),
        )?;
        let call = |name: &str| {
            let script = format!(
                "printf 'GET / HTTP/1.0\\r\\n\\r\\n' | openssl s_client -quiet -connect 127.0.0.1:{port} -verify_hostname {name} {files}"
            );
            e2e::process::output(
                std::process::Command::new("sh")
                    .args(["-c", &script])
                    .current_dir(c.sandbox.folder()),
            )
        };
        for name in [
            "otel-collector",
            "otel-collector.observability",
            "otel-collector.observability.svc",
            "otel-collector.observability.svc.cluster.local",
        ] {
            assert!(eventually(|| call(name))?.contains("Client certificate"));
        }
        assert!(call("other.observability.svc").is_err());
    }
    assert_eq!(
        c.get(BUNDLE)?.data("telemetry.endpoint"),
        "otel-collector.observability.svc:4317"
    );
    assert!(
        c.kubectl("get telemetrytls -n observability")?
            .contains("True    builtIn")
    );

    let refused = [
        ("issuer", json!({"issuer": {"builtIn": {}, "provided": {}}})),
        (
            "certRefresh",
            json!({"certValidity": "1h", "certRefresh": "2h"}),
        ),
        ("certValidity", json!({"certValidity": "90d"})),
        ("certValidity", json!({"certValidity": "9s"})),
        (
            "certificates",
            json!({"certificates": [{"name": "a"}, {"name": "a"}]}),
        ),
        (
            "dnsNames",
            json!({"certificates": [{"name": "a", "dnsNames": ["a b"]}]}),
        ),
    ];
    let days = format!(
        "{:#?}",
        c.patch(OTEL, json!({"spec": {"certValidity": "90d"}}))
            .map_err(|it| format!("{it:#}"))
    );
    assert!(
        days.contains("For days write hours")
            && !days.contains("[0-9]")
            && !days.contains("conversion"),
        "{days}"
    );
    for (field, spec) in refused {
        assert!(
            c.patch(OTEL, json!({"spec": spec}))
                .is_err_and(|error| format!("{error:#}").contains(field)),
            "{spec}"
        );
    }
    c.patch(
        OTEL,
        json!({"spec": {"authKey": {"secretName": "otel-ca"}}}),
    )?;
    c.reads(OTEL, "Ready", "SpecInvalid")?;
    c.patch(OTEL, json!({"spec": {"authKey": null}}))?;

    // Names as long as Kubernetes allows, which differ only at their ends.
    let entries = json!([{"name": "e".repeat(63), "service": {"name": "s".repeat(63), "port": 1, "headless": true}}, {"name": "e".repeat(62), "namespace": "shop"}]);
    for end in ["a", "b"] {
        let id = format!("TelemetryTLS observability/{}{end}", "n".repeat(252));
        c.apply(
            &id,
            json!({"spec": {"certificates": entries, "authKey": {}}}),
        )?;
        c.ready(&id)?;
    }

    c.kubectl("apply -f examples/otel-collector.yaml")?;
    c.ready(OTEL)?;
    let mounted = c.get("Deployment observability/otel-collector")?;
    assert!(c.exists(&format!(
        "Secret observability/{}",
        mounted.text("/spec/template/spec/volumes/0/secret/secretName")
    ))?);
    c.reads(OTEL, "Available", "WorkloadsNotReady")?;
    c.rests(10)?;
    c.finish()
}

#[test]
fn whatever_of_ours_is_deleted_or_damaged_is_healed_alone() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = install(&c)?;
    c.apply(OTEL, spec(json!({"authKey": {}})))?;
    c.ready(OTEL)?;
    let (auth, trust, stranger) = (c.get(AUTH)?, c.get(BUNDLE)?.bundle()?, test_ca()?);
    let forged = stranger.issue_pair(
        &e2e::cluster::loopback(),
        pki::KeyAlgorithm::P256,
        jiff::Timestamp::now(),
    )?;
    let client = c.get(CLIENT)?;
    let is_whole = |object: &Object| match object.id().as_str() {
        _ if object["metadata"]["labels"]["app.kubernetes.io/managed-by"] != "gridtls" => false,
        AUTH => object["data"] == auth["data"],
        CA => !object.annotation("gridtls.dev/owner").is_empty(),
        BUNDLE | COPY => {
            object.data("ca.crt") == trust.to_pem()
                && object.data("telemetry.endpoint").ends_with(":4317")
        }
        id => {
            let is_right = |pair: pki::KeyPair| {
                trust.issuer_of(pair.leaf()).is_some()
                    && pair.leaf().covers("otel-collector") == (id == SERVER)
            };
            object.data("ca.crt") == trust.to_pem() && object.pair().is_ok_and(is_right)
        }
    };
    let unlabelled = json!({"metadata": {"labels": null}});
    let damages = [
        (SERVER, Value::Null),
        (CLIENT, Value::Null),
        (BUNDLE, Value::Null),
        (COPY, Value::Null),
        (SERVER, json!({"stringData": {"tls.crt": "garbage"}})),
        (
            SERVER,
            json!({"stringData": {"tls.key": new_key()?.to_pem()}}),
        ),
        (
            SERVER,
            json!({"stringData": {"tls.crt": forged.chain().to_pem(), "tls.key": forged.key().to_pem()}}),
        ),
        (SERVER, json!({"data": client["data"]})),
        (
            CLIENT,
            json!({"stringData": {"ca.crt": stranger.certificate().to_pem()}}),
        ),
        (
            COPY,
            json!({"data": {"ca.crt": stranger.certificate().to_pem()}}),
        ),
        (
            BUNDLE,
            json!({"data": {"telemetry.endpoint": "elsewhere:1"}}),
        ),
        (AUTH, json!({"stringData": {"publicKey": "garbage"}})),
        (SERVER, unlabelled.clone()),
        (BUNDLE, unlabelled.clone()),
        (CA, unlabelled),
        (CA, json!({"metadata": {"annotations": null}})),
    ];
    for (id, damage) in damages {
        let mut before = versions(&c)?;
        if damage.is_null() {
            c.delete(id)
        } else {
            c.patch(id, damage.clone()).map(drop)
        }?;
        c.when(id, is_whole)?;
        c.ready(OTEL)?;
        let mut after = versions(&c)?;
        assert_ne!(before.remove(id), after.remove(id));
        assert_eq!(before, after, "healing {id} from {damage} touched another");
    }
    e2e::until("they are told of", || {
        Ok(c.events(OTEL, "Healed")?.len() == 16)
    })?;

    // What others added stays through a rotation, and so does the auth key, through a restart too.
    let old = c
        .patch(
            SERVER,
            json!({"metadata": {"labels": {"team": "a"}}, "stringData": {"dh.pem": "theirs"}}),
        )?
        .leaf()?;
    site.crash(TELEMETRY)?;
    c.ask(OTEL, "certRotationRequiredAt")?;
    c.new_leaf(SERVER, &old)?;
    assert_eq!(
        (
            c.get(SERVER)?.data("dh.pem"),
            c.get(SERVER)?.text("/metadata/labels/team")
        ),
        ("theirs".into(), "a")
    );
    assert!(c.get(AUTH)?["data"] == auth["data"]);
    c.delete(AUTH)?;
    c.when(AUTH, |new| new["data"] != auth["data"])?;

    // The second object to name a Secret says so, and the first keeps it.
    let foreign = c.put("Secret observability/theirs", json!({"tls.crt": "theirs"}))?;
    c.rests(0)?;
    let held = c.get(SERVER)?;
    for (name, secret) in [("second", "otel-telemetry-tls"), ("third", "theirs")] {
        let id = format!("TelemetryTLS observability/{name}");
        c.apply(
            &id,
            json!({"spec": {"certificates": [{"name": "a", "secretName": secret}]}}),
        )?;
        assert!(c.reads(&id, "Ready", "SecretForeign")?.contains(secret));
    }
    c.finish()?;
    assert_eq!(
        (c.get(SERVER)?.version(), c.get(&foreign.id())?.version()),
        (held.version(), foreign.version())
    );
    Ok(())
}

#[test]
fn other_namespaces_get_only_what_they_ask_for_and_nothing_is_left_behind() -> Result<()> {
    let c = Cluster::start()?;
    let mut site = install(&c)?;
    c.namespace("shop", &[])?;
    c.apply(OTEL, spec(json!({})))?;
    c.reads(OTEL, "Ready", "NamespaceNotTrusting")?;
    assert!(c.exists(SERVER)? && !c.exists(CLIENT)? && !c.exists(COPY)?);

    // A quota refuses the Secret, and a missing right the bundle.
    c.apply(
        "ResourceQuota shop/none",
        json!({"spec": {"hard": {"secrets": "0"}}}),
    )?;
    c.when("ResourceQuota shop/none", |quota| {
        !quota["status"]["hard"].is_null()
    })?;
    let role = c.get("ClusterRole gridtls-telemetry-tls:grid-system")?;
    let mut rules = role["rules"]
        .to_string()
        .replace(r#"["secrets","configmaps"]"#, r#"["secrets"]"#);
    rules = rules.replacen(
        '[',
        r#"[{"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch"]},"#,
        1,
    );
    c.patch(&role.id(), json!({"rules": rules.parse::<Value>()?}))?;
    let own = site.client_of(TELEMETRY)?;
    e2e::until("the right is gone", || {
        Ok(own.kubectl("auth can-i create configmaps").is_err())
    })?;
    c.namespace("shop", &["observability"])?;
    assert!(
        c.reads(OTEL, "Issued", "WriteRefused")?
            .contains("ResourceQuota")
    );
    let message = c.reads(OTEL, "BundlePublished", "BundlePublished")?;
    assert!(message.contains("Namespace shop has no copy") && message.contains("lacks the right"));
    c.patch(&role.id(), json!({"rules": role["rules"]}))?;
    c.delete("ResourceQuota shop/none")?;
    c.ready(OTEL)?;
    assert!(
        c.get(CLIENT)?["metadata"]["ownerReferences"].is_null()
            && !c.get(CLIENT)?.leaf()?.usages().server
    );

    c.namespace("shop", &[])?;
    c.gone(CLIENT).and(c.gone(COPY))?;
    c.namespace("shop", &["observability"])?;
    c.patch(OTEL, json!({"spec": {"deletionPolicy": "Retain"}}))?;
    c.ready(OTEL)?;
    let leaves = || {
        Ok::<_, anyhow::Error>([
            c.get(SERVER)?.leaf()?,
            c.get(CLIENT)?.leaf()?,
            c.get(CA)?.leaf()?,
        ])
    };
    let kept = leaves()?;
    c.delete(OTEL)?;
    c.gone(BUNDLE).and(c.gone(COPY))?;
    c.apply(OTEL, spec(json!({})))?;
    c.ready(OTEL)?;
    assert_eq!(leaves()?, kept);

    // A restore brings the Secrets back first, and the object with no status.
    c.ask(OTEL, "certRotationRequiredAt")?;
    c.new_leaf(CLIENT, &kept[1])?;
    c.rests(0)?;
    let (kept, backup) = (
        leaves()?,
        [CA, SERVER, CLIENT, BUNDLE, COPY, OTEL].map(|id| c.get(id).unwrap_or_default()),
    );
    c.delete(OTEL)?;
    backup.iter().try_for_each(|object| c.gone(&object.id()))?;
    for object in &backup {
        c.apply(&object.id(), object.restored())?;
    }
    c.ready(OTEL)?;
    let uid = c.get(OTEL)?["metadata"]["uid"].clone();
    c.when(SERVER, |secret| {
        secret["metadata"]["labels"]["gridtls.dev/ownerUid"] == uid
    })?;
    assert_eq!(leaves()?, kept);

    // The copies go even if the object went while nobody was looking.
    site.stop(TELEMETRY).and(site.stop(ROTATION))?;
    c.delete(OTEL)?;
    site.start(TELEMETRY)?;
    [CA, SERVER, CLIENT, BUNDLE, COPY]
        .iter()
        .try_for_each(|id| c.gone(id))?;
    c.finish()
}
