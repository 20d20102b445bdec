//! What is read of each kind.

use serde_json::{Value, json};

use super::*;

/// Each reference of an object in namespace `n`, in a few words.
fn read(kind: &str, mut object: Value) -> Vec<String> {
    let kind = KINDS.iter().find(|it| it.kind == kind).unwrap();
    let namespace = (kind.scope != Scope::Cluster).then_some("n");
    object["metadata"] = json!({"name": "a", "namespace": namespace});
    let referrer = kind.read(&serde_json::from_value(object).unwrap());
    let describe = |reference| match reference {
        Reference::CaBundle(bundle) => bundle.host,
        Reference::Listener {
            secret,
            host,
            addresses,
        } => format!("{secret} as {host:?} at {addresses:?}"),
        Reference::Read(source) => source.to_string(),
        Reference::Copied { source, key } => format!("{key} of {source}"),
    };
    referrer
        .into_iter()
        .flat_map(|it| it.references)
        .map(describe)
        .collect()
}

#[test]
fn a_ca_bundle_counts_only_where_the_api_server_verifies_a_server() {
    let service = json!({"namespace": "w", "name": "hook"});
    let webhooks = json!([{"clientConfig": {"service": service}}, {"clientConfig": {"url": "https://[::1]:8443/a"}}]);
    assert_eq!(
        read(
            "MutatingWebhookConfiguration",
            json!({"webhooks": webhooks})
        ),
        ["hook.w.svc", "::1"]
    );
    let conversion = json!({"webhook": {"clientConfig": {"url": "https://Hook.example.com"}}});
    assert_eq!(
        read(DEFINITION, json!({"spec": {"conversion": conversion}})),
        ["hook.example.com"]
    );
    assert_eq!(
        read("APIService", json!({"spec": {"service": service}})),
        ["hook.w.svc"]
    );
    for spec in [
        json!({}),
        json!({"service": service, "insecureSkipTLSVerify": true}),
    ] {
        assert!(read("APIService", json!({"spec": spec})).is_empty());
    }
}

#[test]
fn an_address_comes_only_from_status() {
    let tls = json!({"tls": [{"secretName": "s", "hosts": ["10.0.0.9"]}, {"hosts": ["default"]}]});
    assert_eq!(
        read("Ingress", json!({"spec": tls})),
        [r#"Secret n/s as Some("10.0.0.9") at []"#]
    );
    let ports = |ports: &[u16]| Vec::from_iter(ports.iter().map(|it| json!({"port": it})));
    let ingress = json!([{"ip": "a"}, {"hostname": "b", "ports": ports(&[80, 443, 9000])}, {"ip": "c", "ports": ports(&[8443, 80])}]);
    assert_eq!(
        read(
            "Ingress",
            json!({"spec": tls, "status": {"loadBalancer": {"ingress": ingress}}})
        ),
        [r#"Secret n/s as Some("10.0.0.9") at [("a", 443), ("b", 443), ("c", 8443)]"#]
    );

    let secrets = json!([{"name": "s", "namespace": "other", "group": ""}, {"name": "s", "kind": "Vault", "group": "example.com"}]);
    let cas = json!({"validation": {"caCertificateRefs": [{"kind": "ConfigMap", "group": "", "name": "b"}]}});
    let spec = json!({
        "addresses": [{"value": "10.0.0.9"}],
        "listeners": [{"port": 8443, "tls": {"certificateRefs": secrets}}, {"port": 1, "tls": {"mode": "Passthrough", "certificateRefs": secrets}}],
        "tls": {"frontend": {"default": cas, "perPort": [{"tls": cas}]}},
    });
    let status = json!({"addresses": [{"value": "a"}, {"type": "NamedAddress", "value": "b"}]});
    assert_eq!(
        read("Gateway", json!({"spec": spec, "status": status})),
        [
            r#"Secret other/s as None at [("a", 8443)]"#,
            "ConfigMap n/b",
            "ConfigMap n/b"
        ]
    );
}

#[test]
fn a_gateways_author_chooses_no_address_and_no_secret_without_a_grant() {
    let listener = |name| json!({"name": name, "port": 1, "tls": {"certificateRefs": [{"name": name, "namespace": "other"}]}});
    let addresses = |all: &[&str]| Vec::from_iter(all.iter().map(|it| json!({"value": it})));
    let spec = json!({"addresses": addresses(&["::ffff:10.0.0.9", "Inner.example."]), "listeners": [listener("granted"), listener("refused")]});
    let refused = json!({"name": "refused", "conditions": [{"type": "ResolvedRefs", "status": "False", "reason": "RefNotPermitted"}]});
    let status = json!({"addresses": addresses(&["10.0.0.9", "inner.example", "10.0.0.1"]), "listeners": [refused]});
    assert_eq!(
        read("Gateway", json!({"spec": spec, "status": status})),
        [r#"Secret other/granted as None at [("10.0.0.1", 1)]"#]
    );
}

#[test]
fn a_monitor_names_keys() {
    let config = json!({"ca": {"configMap": {"name": "b", "key": "ca.crt"}}, "keySecret": {"name": "s", "key": "tls.key"}});
    for (kind, field) in [
        ("ServiceMonitor", "endpoints"),
        ("PodMonitor", "podMetricsEndpoints"),
    ] {
        assert_eq!(
            read(
                kind,
                json!({"spec": {field: [{"port": "plain"}, {"tlsConfig": config}]}})
            ),
            ["ca.crt of ConfigMap n/b", "tls.key of Secret n/s"]
        );
    }
}

#[test]
fn a_ca_bundle_has_only_the_cas_that_the_api_server_can_read() {
    let [old, new] = ["old", "new"].map(|name| {
        let life = jiff::SignedDuration::from_hours(1);
        let ca = pki::Ca::generate(name, pki::KeyAlgorithm::P256, life, jiff::Timestamp::now());
        ca.unwrap().certificate().to_pem()
    });
    let count = |pem: String| {
        let pem = k8s_openapi::ByteString(pem.into_bytes());
        let spec = json!({"service": {"namespace": "w", "name": "hook"}, "caBundle": pem});
        let object = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        match parse::api_service(&object).as_slice() {
            [Reference::CaBundle(bundle)] => bundle.cas.len(),
            other => panic!("{other:?}"),
        }
    };
    let both = format!("{old}{new}");
    let cases = [
        (both.clone(), 2),
        (both.replace('\n', "\r\n"), 2),
        (format!("# old\n{old}\n# new\n{}", new.trim_end()), 2),
        (format!("\u{feff}{both}"), 1),
        (format!("{old}  {new}"), 1),
        (format!("{old:.100}\n{new}"), 1),
        (format!("{old}{}", new.replace(" CERT", " X509 CERT")), 1),
        (format!("{}{new}", old.trim_end()), 0),
        (both.replace('\n', "\r"), 0),
    ];
    for (pem, expected) in cases {
        assert_eq!(count(pem.clone()), expected, "{pem:?}");
    }
}
