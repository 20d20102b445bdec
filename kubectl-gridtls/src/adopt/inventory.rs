//! Reads all that a plan is made from. What the user may not read is left out.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service, ServiceSpec};
use kube::Resource;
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
    /// The Secrets that an Ingress or Gateway serves, and that a Certificate of its namespace writes.
    pub secrets: Vec<Name>,
}

/// The Secret that a Certificate writes.
pub fn secret_of(name: &Name, certificate: &DynamicObject) -> Name {
    let secret = text(&certificate.data, "/spec/secretName");
    Name::new("Secret", &name.namespace, secret.unwrap_or_default())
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
        // Another namespace may have a copy of the same CA, and an owner for it.
        for kind in ["Issuer", "ClusterIssuer"] {
            let issuers = it.list_widely(cluster, kind).await?;
            it.issuers.extend(by_name(kind, issuers));
        }
        it.objects = by_name(
            "TelemetryTLS",
            it.list_widely(cluster, "TelemetryTLS").await?,
        );
        it.refused
            .extend(it.programs.is_none().then_some("Deployment"));
        it.bundles = by_name("Bundle", it.list(cluster, "Bundle").await?);
        it.read_annotated(cluster).await?;
        let add = |service: Service| {
            let name = Name::of("Service", &service.metadata);
            it.services.extend(service.spec.map(|spec| (name, spec)));
        };
        if_possible(
            cluster
                .each(&cluster::kind::<Service>(), ListParams::default(), add)
                .await,
        )?;

        it.read_data(cluster).await?;
        if !cluster.is_all_namespaces {
            it.read_data_elsewhere(cluster).await?;
        }
        Ok(it)
    }

    /// Whether a Bundle writes there, or gridtls writes the bundles of the trust namespace.
    pub fn takes_bundles(&self, namespace: &str) -> bool {
        let copy = format!("{}.", self.trust_namespace);
        let secrets = self.secrets.iter().map(|(name, it)| (name, &it.metadata));
        let config_maps = self
            .config_maps
            .iter()
            .map(|(name, it)| (name, &it.metadata));
        let mut here = secrets
            .chain(config_maps)
            .filter(|(name, _)| name.namespace == namespace);
        namespace == self.trust_namespace
            || here.any(|(name, meta)| {
                name.name.starts_with(&copy)
                    || meta.labels.iter().any(|it| it.contains_key(BUNDLE_LABEL))
            })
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

    fn issued_secrets(&self) -> BTreeSet<Name> {
        self.certificates
            .iter()
            .map(|(name, it)| secret_of(name, it))
            .collect()
    }

    async fn list<T: DeserializeOwned>(
        &mut self,
        cluster: &Cluster,
        kind: &'static str,
    ) -> Result<Vec<T>> {
        let result = cluster.list(&resource(kind)?).await;
        Ok(self.note_refusal(kind, result)?.unwrap_or_default())
    }

    /// In all namespaces, if the user may.
    async fn list_widely<T: DeserializeOwned>(
        &mut self,
        cluster: &Cluster,
        kind: &'static str,
    ) -> Result<Vec<T>> {
        match if_possible(cluster.in_all_namespaces().list(&resource(kind)?).await)? {
            Some(all) => Ok(all),
            None => self.list(cluster, kind).await,
        }
    }

    /// For a move of one namespace: the namespaces of the CAs, or with Bundles all.
    async fn read_data_elsewhere(&mut self, cluster: &Cluster) -> Result<()> {
        if !self.bundles.is_empty() {
            self.read_data(&cluster.in_all_namespaces()).await?;
        }
        let issuers = self.issuers.keys().filter_map(|it| self.ca_secret(it));
        let unread = issuers
            .filter(|it| !self.secrets.contains_key(it) && it.namespace != cluster.namespace);
        let mut namespaces = BTreeSet::from_iter(unread.map(|it| it.namespace));
        namespaces.insert(self.trust_namespace.clone());
        // A plan needs no right there. A Certificate whose CA can't be read says so.
        let refused = self.refused.clone();
        for namespace in namespaces {
            self.read_data(&cluster.within(&namespace)).await?;
        }
        self.refused = refused;
        Ok(())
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
        let issued = self.issued_secrets();
        for kind in KINDS
            .iter()
            .filter(|it| !it.is_optional || it.kind == "Gateway")
        {
            let add = |object: Object| {
                let mut annotations = object.metadata.annotations.iter().flatten();
                // cainjector skips a CRD with no conversion webhook, for which we would wait.
                if annotations.any(|(key, _)| keys.contains(&key.as_str()))
                    && let Some(referrer) = kind.read(&object)
                {
                    let served = referrer
                        .references
                        .iter()
                        .filter(|it| matches!(it, Reference::Listener { .. }));
                    let secrets = served.filter_map(Reference::source);
                    let secrets = secrets.filter(|it| {
                        it.namespace == referrer.name.namespace && issued.contains(it)
                    });
                    let annotated = Annotated {
                        secrets: secrets.cloned().collect(),
                        metadata: object.metadata,
                    };
                    self.annotated.insert(referrer.name, annotated);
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
    async fn read_data(&mut self, cluster: &Cluster) -> Result<()> {
        let mut named = self.issued_secrets();
        named.extend(self.issuers.keys().filter_map(|it| self.ca_secret(it)));
        let has_bundles = !self.bundles.is_empty();
        let is_needed = |name: &Name| {
            named.contains(name)
                || name.name.ends_with("-ca")
                || name.name.ends_with("-ca-bundle")
                || (has_bundles && name.namespace == self.trust_namespace)
                || self
                    .bundles
                    .contains_key(&Name::new("Bundle", "", &name.name))
        };
        let add = |it: Secret| {
            let name = Name::of("Secret", &it.metadata);
            self.secrets.extend(is_needed(&name).then_some((name, it)));
        };
        let not_helms = ListParams::default().fields("type!=helm.sh/release.v1");
        let secrets = cluster
            .each(&cluster::kind::<Secret>(), not_helms, add)
            .await;
        let add = |it: ConfigMap| {
            let name = Name::of("ConfigMap", &it.metadata);
            self.config_maps
                .extend(is_needed(&name).then_some((name, it)));
        };
        let config_maps = cluster
            .each(&cluster::kind::<ConfigMap>(), ListParams::default(), add)
            .await;
        self.note_refusal("Secret", secrets)?;
        self.note_refusal("ConfigMap", config_maps).map(drop)
    }
}

fn by_name<K: Resource>(kind: &str, objects: Vec<K>) -> BTreeMap<Name, K> {
    objects
        .into_iter()
        .map(|it| (Name::of(kind, it.meta()), it))
        .collect()
}
