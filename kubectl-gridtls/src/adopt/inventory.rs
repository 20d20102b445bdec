//! Reads all that a plan is made from. What the user may not read is left out.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service, ServiceSpec};
use kube::api::{DynamicObject, ListParams, ObjectMeta};
use rollout::referrers::{KINDS, Object, Reference};
use serde::de::DeserializeOwned;
use serde_json::Value;
use shared_api::telemetry::TelemetryTLS;
use shared_api::{Component, Name};

use super::change::resource;
use crate::cluster::{self, Cluster, if_possible};
use crate::install::{self, Program};

/// trust-manager's label on a target, with the name of its Bundle.
pub const BUNDLE_LABEL: &str = "trust.cert-manager.io/bundle";
/// cainjector follows a Certificate with the first of these, and a Secret with the second.
pub const INJECT_FROM_CERTIFICATE: &str = "cert-manager.io/inject-ca-from";
pub const INJECT_FROM_SECRET: &str = "cert-manager.io/inject-ca-from-secret";
/// With any of these, cert-manager makes the Certificates of an Ingress or Gateway.
pub const ASKS_FOR_CERTIFICATES: [&str; 3] = [
    "cert-manager.io/cluster-issuer",
    "cert-manager.io/issuer",
    "kubernetes.io/tls-acme",
];

#[derive(Default)]
pub struct Inventory {
    /// The namespace of the Certificates. `None` is all of them.
    pub namespace: Option<String>,
    pub cluster_resource_namespace: String,
    pub trust_namespace: String,
    pub certificates: BTreeMap<Name, DynamicObject>,
    /// Issuers and ClusterIssuers.
    pub issuers: BTreeMap<Name, DynamicObject>,
    pub bundles: BTreeMap<Name, DynamicObject>,
    /// Those that the others name, and those with a name that gridtls would give its own.
    pub secrets: BTreeMap<Name, Secret>,
    pub config_maps: BTreeMap<Name, ConfigMap>,
    pub services: BTreeMap<Name, ServiceSpec>,
    /// The Ingresses, Gateways, webhooks, CRDs and APIServices that have an annotation for cert-manager.
    pub annotated: BTreeMap<Name, Annotated>,
    pub objects: BTreeMap<Name, TelemetryTLS>,
    /// `None` if the user may not list Deployments.
    pub programs: Option<Vec<Program>>,
    /// The kinds that the user may not list.
    pub refused: BTreeSet<&'static str>,
}

pub struct Annotated {
    pub metadata: ObjectMeta,
    /// The Secrets that an Ingress or Gateway serves.
    pub secrets: Vec<Name>,
}

pub fn name_of(kind: &str, meta: &ObjectMeta) -> Name {
    let namespace = meta.namespace.as_deref().unwrap_or_default();
    Name::new(kind, namespace, meta.name.as_deref().unwrap_or_default())
}

/// The text at a JSON pointer, unless it is empty.
pub fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|it| !it.is_empty())
}

impl Inventory {
    pub async fn read(
        cluster: &Cluster,
        cluster_resource_namespace: &str,
        trust_namespace: &str,
    ) -> Result<Self> {
        let mut it = Self {
            namespace: (!cluster.is_all_namespaces).then(|| cluster.namespace.clone()),
            cluster_resource_namespace: cluster_resource_namespace.into(),
            trust_namespace: trust_namespace.into(),
            programs: if_possible(install::list(cluster).await)?,
            ..Self::default()
        };
        let certificates: Vec<DynamicObject> = cluster.list(&resource("Certificate")?).await?;
        it.certificates = by_name("Certificate", certificates);
        for kind in ["Issuer", "ClusterIssuer"] {
            let issuers = it.list(cluster, kind, ListParams::default()).await?;
            it.issuers.extend(by_name(kind, issuers));
        }
        it.bundles = by_name(
            "Bundle",
            it.list(cluster, "Bundle", ListParams::default()).await?,
        );
        it.read_annotated(cluster).await?;
        let add = |service: Service| {
            let name = name_of("Service", &service.metadata);
            it.services.extend(service.spec.map(|spec| (name, spec)));
        };
        if_possible(
            cluster
                .each(&cluster::kind::<Service>(), ListParams::default(), add)
                .await,
        )?;

        let scopes = match cluster.is_all_namespaces {
            true => vec![cluster.clone()],
            false => {
                let namespaces = BTreeSet::from([
                    &cluster.namespace,
                    cluster_resource_namespace,
                    trust_namespace,
                ]);
                namespaces
                    .into_iter()
                    .map(|it| cluster.within(it))
                    .collect()
            }
        };
        for scope in &scopes {
            let objects: Vec<TelemetryTLS> = it
                .list(scope, "TelemetryTLS", ListParams::default())
                .await?;
            it.objects.extend(
                objects
                    .into_iter()
                    .map(|it| (name_of("TelemetryTLS", &it.metadata), it)),
            );
            it.read_data(scope, ListParams::default()).await?;
        }
        if !cluster.is_all_namespaces && !it.bundles.is_empty() {
            let targets = ListParams::default().labels(BUNDLE_LABEL);
            it.read_data(&cluster.in_all_namespaces(), targets).await?;
        }
        Ok(it)
    }

    /// That of the controller which serves the namespace.
    pub fn cluster_domain(&self, namespace: &str) -> &str {
        let mut programs = self.programs.iter().flatten();
        let program = programs.find(|it| it.serves(Component::TelemetryTls, namespace));
        program
            .and_then(|it| it.flag("--cluster-domain"))
            .unwrap_or("cluster.local")
    }

    /// The Secret with the CA of an issuer, if it is a CA issuer.
    pub fn ca_secret(&self, issuer: &Name) -> Option<Name> {
        let name = text(&self.issuers.get(issuer)?.data, "/spec/ca/secretName")?;
        let namespace = match issuer.namespace.as_str() {
            "" => &self.cluster_resource_namespace,
            _ => &issuer.namespace,
        };
        Some(Name::new("Secret", namespace, name))
    }

    async fn list<T: DeserializeOwned>(
        &mut self,
        cluster: &Cluster,
        kind: &'static str,
        selected: ListParams,
    ) -> Result<Vec<T>> {
        let result = cluster.select(&resource(kind)?, selected).await;
        Ok(self.note_refusal(kind, result)?.unwrap_or_default())
    }

    fn note_refusal<T>(&mut self, kind: &'static str, result: Result<T>) -> Result<Option<T>> {
        if result
            .as_ref()
            .is_err_and(|it| cluster::code(it) == Some(403))
        {
            self.refused.insert(kind);
        }
        if_possible(result)
    }

    async fn read_annotated(&mut self, cluster: &Cluster) -> Result<()> {
        let keys = [
            &ASKS_FOR_CERTIFICATES[..],
            &[INJECT_FROM_CERTIFICATE, INJECT_FROM_SECRET],
        ]
        .concat();
        for kind in KINDS
            .iter()
            .filter(|it| !it.is_optional || it.kind == "Gateway")
        {
            let add = |object: Object| {
                let mut annotations = object.metadata.annotations.iter().flatten();
                if annotations.any(|(key, _)| keys.contains(&key.as_str())) {
                    let references = kind.read(&object).into_iter().flat_map(|it| it.references);
                    let served = references.filter(|it| matches!(it, Reference::Listener { .. }));
                    let secrets = served.filter_map(|it| it.source().cloned()).collect();
                    self.annotated.insert(
                        kind.name_of(&object),
                        Annotated {
                            metadata: object.metadata,
                            secrets,
                        },
                    );
                }
            };
            let result = cluster
                .each(&resource(kind.kind)?, ListParams::default(), add)
                .await;
            self.note_refusal(kind.kind, result)?;
        }
        Ok(())
    }

    /// Keeps only the Secrets and ConfigMaps that a plan may look at.
    async fn read_data(&mut self, cluster: &Cluster, selected: ListParams) -> Result<()> {
        let mut named =
            BTreeSet::from_iter(self.issuers.keys().filter_map(|it| self.ca_secret(it)));
        for (name, certificate) in &self.certificates {
            let secret = text(&certificate.data, "/spec/secretName");
            named.extend(secret.map(|it| Name::new("Secret", &name.namespace, it)));
        }
        let has_bundles = !self.bundles.is_empty();
        let is_needed = |name: &Name, meta: &ObjectMeta| {
            named.contains(name)
                || name.name.ends_with("-ca")
                || name.name.ends_with("-ca-bundle")
                || (has_bundles && name.namespace == self.trust_namespace)
                || meta.labels.iter().any(|it| it.contains_key(BUNDLE_LABEL))
        };
        let add = |it: Secret| {
            let name = name_of("Secret", &it.metadata);
            self.secrets
                .extend(is_needed(&name, &it.metadata).then_some((name, it)));
        };
        let not_helms = selected.clone().fields("type!=helm.sh/release.v1");
        let secrets = cluster
            .each(&cluster::kind::<Secret>(), not_helms, add)
            .await;
        let add = |it: ConfigMap| {
            let name = name_of("ConfigMap", &it.metadata);
            self.config_maps
                .extend(is_needed(&name, &it.metadata).then_some((name, it)));
        };
        let config_maps = cluster
            .each(&cluster::kind::<ConfigMap>(), selected, add)
            .await;
        self.note_refusal("Secret", secrets)?;
        self.note_refusal("ConfigMap", config_maps).map(drop)
    }
}

fn by_name(kind: &str, objects: Vec<DynamicObject>) -> BTreeMap<Name, DynamicObject> {
    objects
        .into_iter()
        .map(|it| (name_of(kind, &it.metadata), it))
        .collect()
}
