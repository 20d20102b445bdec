//! The TelemetryTLS objects of the model, as their teams keep them in Git.

use serde_json::{Value, json};
use shared_api::names::label::GRID_ISSUER;
use shared_api::telemetry::TelemetryTLS;

/// Each team has one object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Team {
    /// `pki/internal` has no certificates, and shares its CA.
    Pki,
    /// `a/app` has a server, and may have a client and a guest, whose Secret is in namespace `b`.
    A,
    /// `b/app` has a client.
    B,
    /// `a/watcher` has the bundle of `a/app` in `additionalCAs`, and its pod mounts one of its `bundle.targets`.
    Watcher,
}

pub const TEAMS: [Team; 4] = [Team::Pki, Team::A, Team::B, Team::Watcher];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Issuer {
    BuiltIn,
    OwnCa,
    Shared,
    Grid,
    CertManager,
    Provided,
}

#[derive(Clone)]
pub struct Spec {
    pub team: Team,
    pub name: &'static str,
    pub is_applied: bool,
    pub issuer: Issuer,
    pub has_client: bool,
    pub has_guest: bool,
    /// An edit of the first entry.
    pub has_other_name: bool,
    /// Its first entry asks for a keystore, whose password is missing.
    pub lacks_password: bool,
    /// Another edit of it.
    pub has_common_name: bool,
    /// Its pods are reloaded and not restarted.
    pub reloads: bool,
    /// So they are for a new CA, and a stage ends as soon as all have it.
    pub reloads_trust: bool,
    pub verifies: bool,
    /// Its built-in CA has the default life.
    pub has_default_ca: bool,
    /// For the watcher: the name of the object whose bundle it takes.
    pub watched: &'static str,
}

impl Spec {
    pub fn new(team: Team) -> Self {
        Self {
            team,
            name: ["internal", "app", "app", "watcher"][team as usize],
            is_applied: false,
            issuer: Issuer::BuiltIn,
            has_client: team == Team::B,
            has_guest: false,
            has_other_name: false,
            lacks_password: false,
            has_common_name: false,
            reloads: false,
            reloads_trust: false,
            verifies: false,
            has_default_ca: false,
            watched: "app",
        }
    }

    pub fn namespace(&self) -> &'static str {
        ["pki", "a", "b", "a"][self.team as usize]
    }

    pub fn object(&self) -> TelemetryTLS {
        let namespace = self.namespace();
        let mut certificates = Vec::new();
        if self.team == Team::A {
            let service = json!({"name": "web", "port": 443});
            certificates.push(json!({"name": "web", "secretName": "web", "service": service}));
        }
        if self.has_client {
            certificates.push(json!({"name": "client", "secretName": "client"}));
        }
        if self.has_guest {
            certificates.push(json!({"name": "guest", "namespace": "b"}));
        }
        if let Some(first) = certificates.first_mut().filter(|_| self.has_other_name) {
            first["dnsNames"] = json!([format!("other.{namespace}.svc")]);
        }
        if let Some(first) = certificates.first_mut().filter(|_| self.lacks_password) {
            first["formats"] =
                json!({"pkcs12": {"passwordSecretRef": {"name": "missing", "key": "password"}}});
        }
        if let Some(first) = certificates.first_mut().filter(|_| self.has_common_name) {
            first["commonName"] = "other".into();
        }
        let policy = if self.reloads { "Reload" } else { "Restart" };
        let mut spec = json!({
            "certificates": certificates,
            "issuer": self.issuer(),
            "rollout": {"policy": policy, "verify": self.verifies, "maxConcurrent": 2},
        });
        if self.reloads_trust {
            spec["rollout"]["onTrustChange"] = "Reload".into();
            spec["minOverlap"] = "0s".into();
        }
        let selector = |value| json!({"namespaceSelector": {"matchLabels": {GRID_ISSUER: value}}});
        match self.team {
            Team::Pki => spec["sharedWith"] = selector("true"),
            // With `sharedWith` it has a CA of its own too.
            Team::Watcher => {
                let bundle = json!({"name": format!("{}-ca-bundle", self.watched)});
                spec["bundle"] = json!({"additionalCAs": [{"configMapRef": bundle}], "targets": [{"configMap": {"name": "trust"}}]});
                spec["sharedWith"] = selector("nobody");
            }
            Team::A | Team::B => {}
        }
        let metadata = json!({"namespace": namespace, "name": self.name, "generation": 1});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn issuer(&self) -> Value {
        match self.issuer {
            Issuer::BuiltIn if self.has_default_ca => json!({}),
            // It falls due within the months that a schedule can let pass.
            Issuer::BuiltIn => json!({"builtIn": {"caValidity": "4800h"}}),
            Issuer::OwnCa => json!({"builtIn": {"caSecretRef": {"name": "company"}}}),
            Issuer::Shared => json!({"shared": {"namespace": "pki", "name": "internal"}}),
            Issuer::Grid => json!({"grid": {}}),
            Issuer::CertManager => {
                json!({"certManager": {"issuerRef": {"kind": "ClusterIssuer", "name": "corporate"}}})
            }
            Issuer::Provided => json!({"provided": {}}),
        }
    }
}
