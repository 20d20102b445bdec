//! An admin's client of one API server.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures::StreamExt;
use http::Method;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use pki::{Certificate, KeyPair};

use crate::process::output;
use crate::{Context, Object, Result, Value, block_on, ensure, eventually, json, tools};

/// The kinds of each API version. A plural is the kind in lower case, with `s`, `es` or `ies`.
const KINDS: [(&str, &str); 19] = [
    ("trust.cert-manager.io/v1alpha1", "Bundle"),
    ("apiregistration.k8s.io/v1", "APIService"),
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration ValidatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    ),
    (
        "v1",
        "Secret ConfigMap Namespace Node Pod Service ServiceAccount Event ResourceQuota",
    ),
    ("apps/v1", "Deployment StatefulSet DaemonSet ReplicaSet"),
    ("batch/v1", "Job CronJob"),
    ("policy/v1", "PodDisruptionBudget"),
    ("coordination.k8s.io/v1", "Lease"),
    (
        "rbac.authorization.k8s.io/v1",
        "Role RoleBinding ClusterRole ClusterRoleBinding",
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    (
        "gridtls.dev/v1alpha1",
        "GridNetwork GridSite TelemetryTLS IngressTLS SiteInvite SiteEnrollment GridCA",
    ),
    ("cert-manager.io/v1", "Certificate Issuer ClusterIssuer"),
    ("hypershift.openshift.io/v1beta1", "HostedCluster"),
    (
        "monitoring.coreos.com/v1",
        "PodMonitor ServiceMonitor Prometheus PrometheusRule",
    ),
    ("networking.k8s.io/v1", "Ingress"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
    (
        "gateway.networking.k8s.io/v1",
        "GatewayClass Gateway HTTPRoute GRPCRoute TLSRoute BackendTLSPolicy",
    ),
    ("gateway.networking.k8s.io/v1beta1", "ReferenceGrant"),
    ("operator.openshift.io/v1", "IngressController"),
];

/// Cheap to clone.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    pub kubeconfig: PathBuf,
}

impl Api {
    pub fn connect(kubeconfig: &Path) -> Result<Self> {
        let client = block_on(async {
            let mut config = kube::Config::from_custom_kubeconfig(
                Kubeconfig::read_from(kubeconfig)?,
                &KubeConfigOptions::default(),
            )
            .await?;
            config.proxy_url = None;
            Ok(kube::Client::try_from(config)?)
        })?;
        Ok(Self {
            client,
            kubeconfig: kubeconfig.into(),
        })
    }

    /// Any request. An error has the API server's message.
    pub fn request(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<String> {
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(body)?;
        block_on(async { Ok(self.client.request_text(request).await?) })
    }

    pub fn text(&self, path: &str) -> Result<String> {
        self.request(Method::GET, path, "", &Value::Null)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Object> {
        parsed(self.request(Method::POST, path, "application/json", body))
    }

    pub fn get(&self, id: &str) -> Result<Object> {
        parsed(self.text(&path(id)?)).with_context(|| format!("reading {id}"))
    }

    pub fn exists(&self, id: &str) -> Result<bool> {
        match self.text(&path(id)?) {
            Err(error) if is_not_found(&error) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// The objects of `Kind`, or of `Kind namespace/`, with any `?query` after it.
    pub fn list(&self, id: &str) -> Result<Vec<Object>> {
        let (id, query) = id.split_once('?').unwrap_or((id, ""));
        let list = parsed(self.text(&format!("{}?{query}", path(id)?)))?;
        let mut items = list.items("/items");
        for item in &mut items {
            (item.0["kind"], item.0["apiVersion"]) =
                (id.split(' ').next().into(), list["apiVersion"].clone());
        }
        Ok(items)
    }

    /// As [`Self::list`], but a kind whose CRD is not installed has no objects. Any other failure is an error.
    pub fn list_if_defined(&self, id: &str) -> Result<Vec<Object>> {
        match self.list(id) {
            Err(error) if is_not_found(&error) => Ok(Vec::new()),
            outcome => outcome.with_context(|| format!("listing {id}")),
        }
    }

    /// Applies `fields` as the object `id`, on the server.
    pub fn apply(&self, id: &str, fields: Value) -> Result<Object> {
        let fields = named(id, fields)?;
        let path = format!(
            "{}?fieldManager=test&force=true&fieldValidation=Strict",
            path(id)?
        );
        parsed(self.request(
            Method::PATCH,
            &path,
            "application/apply-patch+yaml",
            &fields,
        ))
        .with_context(|| format!("applying {id}"))
    }

    /// Creates `fields` as the object `id`.
    pub fn create(&self, id: &str, fields: Value) -> Result<Object> {
        self.post(
            path(id)?.rsplit_once('/').context("no name")?.0,
            &named(id, fields)?,
        )
    }

    /// What admission would make of `fields` as a new object `id`. Nothing is stored.
    pub fn dry_run(&self, id: &str, fields: Value) -> Result<Object> {
        let path = path(id)?;
        let (collection, _) = path.rsplit_once('/').context("no name")?;
        self.post(
            &format!("{collection}?dryRun=All&fieldValidation=Strict"),
            &named(id, fields)?,
        )
    }

    /// Watches a kind until `count` of its objects have been seen to be as `holds` wants.
    pub fn watch_until(
        &self,
        kind: &str,
        count: usize,
        holds: impl Fn(&Object) -> bool,
    ) -> Result<()> {
        let (group, version) = version(kind)?.rsplit_once('/').unwrap_or(("", "v1"));
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, kind),
            &plural(kind),
        );
        block_on(async {
            let objects = kube::Api::<DynamicObject>::all_with(self.client.clone(), &resource);
            let (mut changes, mut seen) = (
                watcher(objects, Default::default())
                    .applied_objects()
                    .boxed(),
                HashSet::new(),
            );
            while seen.len() < count {
                // A watch that fell behind starts again by itself.
                let Ok(object) = changes.next().await.context("the watch ended")? else {
                    continue;
                };
                seen.extend(holds(&Object(object.data)).then_some(object.metadata.uid));
            }
            Ok(())
        })
    }

    /// Applies each document. Those that name no namespace go into `namespace`, if that isn't empty.
    pub fn apply_yaml(&self, namespace: &str, yaml: &str) -> Result<()> {
        for mut document in serde_saphyr::from_multiple::<Value>(yaml)? {
            if document["metadata"]["namespace"].is_null() && !namespace.is_empty() {
                document["metadata"]["namespace"] = namespace.into();
            }
            self.apply(&Object(document.clone()).id(), document)?;
        }
        Ok(())
    }

    /// A JSON merge patch. `id` may end in ` status`.
    pub fn patch(&self, id: &str, patch: Value) -> Result<Object> {
        let path = match id.strip_suffix(" status") {
            Some(id) => path(id)? + "/status",
            None => path(id)?,
        };
        parsed(self.request(
            Method::PATCH,
            &format!("{path}?fieldManager=test"),
            "application/merge-patch+json",
            &patch,
        ))
        .with_context(|| format!("patching {id}"))
    }

    /// Sets `gridtls.dev/<name>` to a new value.
    pub fn ask(&self, id: &str, name: &str) -> Result<()> {
        self.patch(id, json!({"metadata": {"annotations": {format!("gridtls.dev/{name}"): jiff::Timestamp::now()}}}))
            .map(drop)
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        self.request(Method::DELETE, &path(id)?, "", &Value::Null)
            .map(drop)
            .with_context(|| format!("deleting {id}"))
    }

    /// Makes a namespace that takes what the `trusted` ones publish.
    pub fn namespace(&self, name: &str, trusted: &[&str]) -> Result<()> {
        let labels: serde_json::Map<_, _> = trusted
            .iter()
            .map(|source| (format!("trust.gridtls.dev/{source}"), "true".into()))
            .collect();
        self.apply(
            &format!("Namespace {name}"),
            json!({"metadata": {"labels": labels}}),
        )
        .map(drop)
    }

    /// Sets keys of a Secret, and creates it if need be.
    pub fn put(&self, id: &str, data: Value) -> Result<Object> {
        if self.exists(id)? {
            self.patch(id, json!({"stringData": data}))
        } else {
            self.apply(id, json!({"stringData": data}))
        }
    }

    pub fn put_pair(&self, id: &str, pair: &KeyPair, ca: &Certificate) -> Result<Object> {
        self.put(id, json!({"tls.crt": pair.chain().to_pem(), "tls.key": pair.key().to_pem(), "ca.crt": ca.to_pem()}))
    }

    /// Waits until the object exists and `holds`.
    pub fn when(&self, id: &str, holds: impl Fn(&Object) -> bool) -> Result<Object> {
        eventually(|| {
            let object = self.get(id)?;
            ensure!(
                holds(&object),
                "{id} is not as expected: {:#} {:#}",
                object["metadata"]["annotations"],
                object["status"]
            );
            Ok(object)
        })
    }

    /// Waits until a condition gives that reason for the present spec, and returns its message.
    pub fn reads(&self, id: &str, type_: &str, reason: &str) -> Result<String> {
        let is_so = |object: &Object| {
            let condition = object.condition(type_);
            condition["reason"] == reason
                && condition["observedGeneration"] == object["metadata"]["generation"]
        };
        Ok(self
            .when(id, is_so)
            .with_context(|| format!("{type_} must read {reason}"))?
            .condition(type_)
            .text("/message")
            .into())
    }

    pub fn ready(&self, id: &str) -> Result<()> {
        self.reads(id, "Ready", "Ready").map(drop)
    }

    /// Waits until a Secret has another leaf than `old`, and returns it.
    pub fn new_leaf(&self, id: &str, old: &Certificate) -> Result<Certificate> {
        self.when(id, |secret| secret.leaf().is_ok_and(|leaf| leaf != *old))?
            .leaf()
    }

    pub fn gone(&self, id: &str) -> Result<()> {
        crate::until(&format!("{id} is gone"), || Ok(!self.exists(id)?))
    }

    /// The messages of an object's Events with that reason.
    pub fn events(&self, id: &str, reason: &str) -> Result<Vec<String>> {
        let (kind, namespace, name) = split(id);
        let events = self.list(&format!(
            "Event {namespace}/?fieldSelector=involvedObject.kind={kind},involvedObject.name={name},reason={reason}"
        ))?;
        Ok(events
            .iter()
            .map(|event| event.text("/message").into())
            .collect())
    }

    /// Waits for the first such Event.
    pub fn told(&self, id: &str, reason: &str) -> Result<String> {
        eventually(|| {
            self.events(id, reason)?
                .pop()
                .with_context(|| format!("{id} has no Event {reason}"))
        })
    }

    /// Runs `kubectl`, or `helm`, against this cluster and no other.
    pub fn command(&self, program: &str) -> Result<Command> {
        let home = self.kubeconfig.parent().context("no folder")?;
        let mut command = tools::command(program)?;
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("HOME", home)
            .current_dir(crate::root());
        Ok(command)
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        output(self.command("kubectl")?.args(arguments.split_whitespace()))
    }

    /// Installs a CRD that takes any fields, in place of another project's.
    pub fn define(&self, kind: &str, scope: &str) -> Result<()> {
        let (group, version) = version(kind)?.split_once('/').context("no group")?;
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}]);
        let id = format!("CustomResourceDefinition {}.{group}", plural(kind));
        // The API server asks this of every CRD in a group under k8s.io.
        let metadata =
            json!({"annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}});
        self.apply(&id, json!({"metadata": metadata, "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural(kind)}, "versions": versions}}))?;
        eventually(|| self.list(kind)).map(drop)
    }
}

/// The URL path of an object, or of a collection.
pub fn path(id: &str) -> Result<String> {
    let (kind, namespace, name) = split(id);
    let (version, scope) = (
        version(kind)?,
        if namespace.is_empty() {
            String::new()
        } else {
            format!("/namespaces/{namespace}")
        },
    );
    Ok(format!(
        "/{}/{version}{scope}/{}/{name}",
        if version == "v1" { "api" } else { "apis" },
        plural(kind)
    )
    .trim_end_matches('/')
    .into())
}

fn named(id: &str, mut fields: Value) -> Result<Value> {
    let (kind, _, name) = split(id);
    (
        fields["apiVersion"],
        fields["kind"],
        fields["metadata"]["name"],
    ) = (version(kind)?.into(), kind.into(), name.into());
    Ok(fields)
}

fn split(id: &str) -> (&str, &str, &str) {
    let (kind, key) = id.split_once(' ').unwrap_or((id, ""));
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    (kind, namespace, name)
}

fn version(kind: &str) -> Result<&'static str> {
    KINDS
        .iter()
        .find(|(_, kinds)| kinds.split(' ').any(|known| known == kind))
        .map(|(version, _)| *version)
        .with_context(|| format!("{kind} is not a known kind"))
}

fn plural(kind: &str) -> String {
    match kind.strip_suffix('y').filter(|stem| !stem.ends_with('a')) {
        Some(stem) => stem.to_lowercase() + "ies",
        None if kind.ends_with(['S', 's']) => kind.to_lowercase() + "es",
        None => kind.to_lowercase() + "s",
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404)
}

fn parsed(text: Result<String>) -> Result<Object> {
    Ok(Object(serde_json::from_str(&text?)?))
}
