use shared_api::{SecretData, new_secret};

use super::*;

/// An API server with one Certificate, and an admission policy that changes whatever is written.
struct Server {
    owner: Owner,
    certificate: Option<Certificate>,
    secret: Option<Secret>,
    policy: Value,
}

impl Server {
    fn new(policy: Value) -> Self {
        let owner = Owner::named::<shared_api::ingress::IngressTLS>("n", "owner");
        Self {
            owner,
            certificate: None,
            secret: None,
            policy,
        }
    }

    fn desired<'a>(&'a self, requests: &'a [RenewalRequest<'a>]) -> DesiredCertificate<'a> {
        DesiredCertificate {
            owner: &self.owner,
            namespace: "n",
            name: "tls",
            spec: json!({
                "issuerRef": {"name": "ca"},
                "dnsNames": ["a"],
                "commonName": null,
                "ipAddresses": [],
                "privateKey": {"rotationPolicy": "Always"},
            }),
            requests,
            renew_for: None,
            is_installed: true,
            certificate: self.certificate.as_ref(),
            secret: self.secret.as_ref(),
        }
    }

    fn store(&mut self, mut certificate: Certificate) {
        if let Some(spec) = self.policy["spec"].as_object() {
            set_fields(&mut certificate.spec, spec);
        }
        if let Some(value) = self.policy["managedBy"].as_str() {
            certificate.set_label(label::MANAGED_BY, value);
        }
        if self
            .certificate
            .as_ref()
            .is_none_or(|existing| existing.spec != certificate.spec)
        {
            *certificate.metadata.generation.get_or_insert(0) += 1;
        }
        self.certificate = Some(certificate);
    }

    /// Makes writes until there is none, and returns what each was.
    fn settle(&mut self, request: &str) -> Vec<&'static str> {
        let mut made = Vec::new();
        let requests = [RenewalRequest {
            value: Some(request),
            served_as: annotation::CERT_ROTATION_SERVED,
        }];
        while let Some(write) = self.desired(&requests).write().unwrap() {
            let (what, certificate) = match write {
                CertificateWrite::Save(certificate) => ("write", certificate),
                CertificateWrite::Renew(certificate) => ("renew", certificate),
            };
            made.push(what);
            assert!(made.len() < 5, "it never converges under {}", self.policy);
            self.store(*certificate);
        }
        made
    }
}

#[test]
fn what_a_policy_adds_is_left_alone() {
    let policies = [
        json!({"spec": {"privateKey": {"algorithm": "RSA", "size": 4096}, "revisionHistoryLimit": 1}}),
        json!({"spec": {"secretTemplate": {"labels": {"team": "a"}, "annotations": {"backup": "no"}}}}),
        json!({"spec": {"issuerRef": {"group": "cert-manager.io"}}}),
        json!({"managedBy": "platform"}),
    ];
    for policy in policies {
        let mut server = Server::new(policy);
        assert_eq!(server.settle("1"), ["write"]);
        assert_eq!(server.settle("2"), ["renew"]);
        assert_eq!(server.desired(&[]).note(), None);
    }
}

#[test]
fn what_a_policy_overrides_is_tried_once_and_named() {
    let policies = [
        (json!({"commonName": "a", "ipAddresses": ["::1"]}), None),
        (
            json!({"privateKey": {"rotationPolicy": "Never"}}),
            Some("spec.privateKey"),
        ),
        (json!({"dnsNames": ["a", "b"]}), Some("spec.dnsNames")),
    ];
    for (spec, named) in policies {
        let mut server = Server::new(json!({"spec": spec}));
        assert_eq!(server.settle("1"), ["write", "write"]);
        assert_eq!(server.settle("2"), ["renew"]);
        let expected = named
            .map(|field| format!(" An admission policy overrides {field} of Certificate tls."));
        assert_eq!(server.desired(&[]).note(), expected);
    }
}

#[test]
fn an_edit_of_our_fields_is_undone_each_time() {
    for policy in [json!({}), json!({"spec": {"commonName": "a"}})] {
        let mut server = Server::new(policy);
        server.settle("1");
        for _ in 0..2 {
            let mut edited = server.certificate.clone().unwrap();
            edited.spec.insert("dnsNames".into(), json!(["edited"]));
            server.store(edited);
            server.settle("1");
            assert_eq!(
                server.certificate.as_ref().unwrap().spec["dnsNames"],
                json!(["a"])
            );
        }
    }
}

#[test]
fn an_empty_secret_is_filled_if_it_can_be() {
    let mut stub = new_secret("n", "tls", names::TLS_SECRET_TYPE);
    stub.put("tls.crt", "");
    let mut used = stub.clone();
    used.put("tls.key", "theirs");
    let immutable = Secret {
        immutable: Some(true),
        ..stub.clone()
    };
    let token = new_secret("n", "tls", "kubernetes.io/service-account-token");
    for (secret, is_filled) in [
        (stub, true),
        (used, false),
        (immutable, false),
        (token, false),
    ] {
        let server = Server {
            secret: Some(secret),
            ..Server::new(json!({}))
        };
        assert_eq!(server.desired(&[]).write().is_ok(), is_filled);
    }
}
