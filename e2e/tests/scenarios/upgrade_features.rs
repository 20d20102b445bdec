//! What a site has under way while it is upgraded, beside the rotation of one object's own CA.

use e2e::kubelet::{Kubelet, workload};
use e2e::{Cluster, Result, Value, json, until};
use pki::{Bundle, Usages};

use crate::ca_rotation::{no_failure, retired, stage};
use crate::moving_in::make_secrets;
use crate::stack::{spec, stay};
use crate::webhooks::injected;

const OWNER: &str = "TelemetryTLS pki/shared";
const USER: &str = "TelemetryTLS team/app";
const ADOPTER: &str = "TelemetryTLS adopted/app";
const UNMANAGED: &str = "TelemetryTLS pki/unmanaged";
const WEBHOOK: &str = "ValidatingWebhookConfiguration app";

/// A shared CA in `Trusting`, whose user has keystores and a webhook. Two Secrets that have been handed over. An
/// unmanaged object, and one that was deleted with `--cascade=orphan`.
pub struct Features<'a> {
    c: &'a Cluster,
    nodes: [Kubelet; 2],
    shared_ca: Bundle,
    adopted_ca: Bundle,
}

fn start_pods(c: &Cluster, namespace: &str) -> Result<Kubelet> {
    let node = Kubelet::start_in(c, namespace);
    for secret in ["web", "client"] {
        let app = format!("{namespace}-{secret}");
        c.apply(
            &format!("Deployment {namespace}/{secret}"),
            workload(&app, 1, secret),
        )?;
    }
    node.load();
    until("they connect", || Ok(node.handshakes().0 > 0))?;
    Ok(node)
}

impl<'a> Features<'a> {
    pub fn start(c: &'a Cluster) -> Result<Self> {
        c.namespace("pki", &[])?;
        c.namespace("team", &[])?;
        c.apply(
            OWNER,
            json!({"spec": {"sharedWith": {"namespaceSelector": {}}, "minOverlap": "1h"}}),
        )?;
        c.put("Secret team/keystore", json!({"password": "secret"}))?;
        let pkcs12 = json!({"passwordSecretRef": {"name": "keystore", "key": "password"}});
        let issuer = json!({"shared": {"namespace": "pki", "name": "shared"}});
        let rollout = json!({"maxConcurrent": 2});
        let mut user =
            spec(json!({"issuer": issuer, "bundle": {"pkcs12": pkcs12}, "rollout": rollout}));
        user["spec"]["certificates"][0]["formats"] = json!({"pkcs12": pkcs12, "combinedPem": true});
        c.apply(USER, user)?;
        let webhook = json!({"name": "a.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}});
        let metadata = json!({"annotations": {"gridtls.dev/inject-ca-from": "team/app"}});
        c.apply(
            WEBHOOK,
            json!({"metadata": metadata, "webhooks": [webhook]}),
        )?;
        c.reads(USER, "CaInjected", "CaInjected")?;

        let adopted_ca = make_secrets(c, "adopted")?;
        let nodes = [start_pods(c, "team")?, start_pods(c, "adopted")?];
        let shared_ca = c.get("Secret team/web")?.bundle()?;
        c.ask(OWNER, "caRotationRequiredAt")?;
        // The leaf that is handed over lacks this name, and must be served on all the same.
        let mut adopter = spec(json!({"minOverlap": "1h", "rollout": rollout}));
        adopter["spec"]["certificates"][0]["dnsNames"] = json!(["web.example.com"]);
        c.apply(ADOPTER, adopter)?;
        c.kubectl("annotate secret -n adopted web client gridtls.dev/adopt=app")?;

        for id in [UNMANAGED, "TelemetryTLS pki/orphaned"] {
            c.apply(id, json!({"spec": {"certificates": [{"name": "a"}]}}))?;
            c.ready(id)?;
        }
        c.patch(UNMANAGED, json!({"spec": {"managementState": "Unmanaged"}}))?;
        c.kubectl("delete telemetrytls orphaned -n pki --cascade=orphan")?;
        c.apply(
            "Deployment pki/idle",
            workload("idle", 0, "unmanaged-a-tls"),
        )?;
        for id in [OWNER, ADOPTER] {
            c.when(id, |it| it["status"]["caRotation"]["endsAt"].is_string())?;
        }
        Ok(Self {
            c,
            nodes,
            shared_ca,
            adopted_ca,
        })
    }

    /// Lets both rotations go on from where they were.
    pub fn resume(&self) -> Result<()> {
        let c = self.c;
        for id in [OWNER, ADOPTER] {
            stage(c, id, "Trusting")?;
            c.patch(id, json!({"spec": {"minOverlap": "0s"}}))?;
        }
        c.delete(UNMANAGED)?;
        c.gone("ConfigMap pki/unmanaged-ca-bundle")?;
        stay(
            c,
            1,
            &[
                "Secret pki/unmanaged-a-tls",
                "Secret pki/unmanaged-ca",
                "Secret pki/orphaned-ca",
            ],
        )
    }

    /// Fails if any handshake has failed by their end.
    pub fn finish(&self) -> Result<()> {
        let c = self.c;
        retired(c, ADOPTER, &self.adopted_ca)?;
        let bundle = retired(c, USER, &self.shared_ca)?;
        c.ready(USER)?;
        c.when(WEBHOOK, |it| {
            injected(it, "/webhooks/0/clientConfig/caBundle") == bundle
        })?;
        self.nodes.iter().try_for_each(no_failure)
    }
}

/// How the names of the Secrets begin whose leaves an upgrade is to replace.
pub const WRONG: &str = "wrong-";

/// An entry that the released code gives two SPIFFE IDs, and on a shared CA no server use.
pub struct WrongLeaf<'a> {
    c: &'a Cluster,
    object: String,
    secret: String,
}

impl<'a> WrongLeaf<'a> {
    pub const GRANTED: &'static str = "spiffe://example.org/peer";

    pub fn on_a_shared_ca(c: &'a Cluster) -> Result<Self> {
        let grants = json!([{"namespace": "pki", "names": [Self::GRANTED]}]);
        let shared_with = json!({"namespaceSelector": {}, "allowedNames": grants});
        c.apply(
            "TelemetryTLS pki/mesh",
            json!({"spec": {"sharedWith": shared_with}}),
        )?;
        let wrong = Self::start(
            c,
            "pki",
            json!({"shared": {"namespace": "pki", "name": "mesh"}}),
        )?;
        assert_eq!(c.get(&wrong.secret)?.leaf()?.usages(), Usages::CLIENT);
        Ok(wrong)
    }

    pub fn start(c: &'a Cluster, namespace: &str, issuer: Value) -> Result<Self> {
        let object = format!("TelemetryTLS {namespace}/peer");
        let secret = format!("Secret {namespace}/{WRONG}peer");
        let entry = json!({"name": "a", "secretName": format!("{WRONG}peer"), "uris": [Self::GRANTED], "usages": ["Server", "Client"]});
        c.apply(
            &object,
            json!({"spec": {"issuer": issuer, "certificates": [entry]}}),
        )?;
        c.ready(&object)?;
        assert_eq!(c.get(&secret)?.leaf()?.uris().len(), 2);
        Ok(Self { c, object, secret })
    }

    /// The released hub goes on giving both, and the site must take that.
    pub fn renew_with_both_ids(&self) -> Result<()> {
        let old = self.c.get(&self.secret)?.leaf()?;
        self.c.ask(&self.object, "certRotationRequiredAt")?;
        assert_eq!(self.c.new_leaf(&self.secret, &old)?.uris(), old.uris());
        Ok(())
    }

    pub fn is_reissued(&self) -> Result<()> {
        self.c.when(&self.secret, |it| {
            it.leaf()
                .is_ok_and(|leaf| leaf.uris() == [Self::GRANTED] && leaf.usages() == Usages::BOTH)
        })?;
        self.c.ready(&self.object)
    }
}
