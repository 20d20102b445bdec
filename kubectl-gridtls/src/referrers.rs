//! The webhooks, Ingresses, Gateways and monitors that use a Secret, for `scan`.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use kube::api::{ListParams, ObjectMeta};
use pki::{Bundle, Chain};
use rollout::referrers::{CaBundle, KINDS, Object, Referrer, Scope};
use shared_api::names::annotation;
use shared_api::workloads::DeclaredConsumer;
use shared_api::{MetadataExt, Name, shim};

use crate::cluster::{self, Cluster};

#[derive(Default)]
pub struct Referrers {
    /// Those that name each Secret.
    by_source: HashMap<Name, Vec<Name>>,
    with_ca_bundles: Vec<Referrer>,
    /// The Ingresses and Gateways that have `gridtls.dev/issuer`.
    pub for_shim: Vec<Name>,
    /// The kinds that the user may not list.
    pub refused: Vec<&'static str>,
}

pub async fn list(cluster: &Cluster) -> Result<Referrers> {
    let mut all = Referrers::default();

    for kind in &KINDS {
        for resource in kind.resources() {
            let add = |object: Object| {
                if shim::KINDS.contains(&kind.kind)
                    && object.annotation(annotation::ISSUER).is_some()
                {
                    all.for_shim.push(kind.name_of(&object));
                }
                match kind.read(&object) {
                    Some(referrer) if kind.scope == Scope::Cluster => {
                        all.with_ca_bundles.push(referrer)
                    }
                    Some(referrer) => {
                        for source in referrer.sources() {
                            all.by_source
                                .entry(source.clone())
                                .or_default()
                                .push(referrer.name.clone());
                        }
                    }
                    None => {}
                }
            };
            match cluster.each(&resource, ListParams::default(), add).await {
                Err(error) if cluster::code(&error) == Some(404) => continue,
                Err(error) if cluster::code(&error) == Some(403) => all.refused.push(kind.kind),
                result => result?,
            }
            break;
        }
    }
    Ok(all)
}

impl Referrers {
    /// Those that have `gridtls.dev/inject-ca-from`, each with the object that it names.
    pub fn for_injector(&self) -> impl Iterator<Item = (&Name, &Name)> {
        let all = self.with_ca_bundles.iter();
        all.filter_map(|it| Some((&it.name, it.ca_bundles().next()?.inject_from.as_ref()?)))
    }

    /// Those that name the Secret, or verify a server by it, and those that `rollout.consumers` says to read it.
    pub fn users(
        &self,
        meta: &ObjectMeta,
        certificates: Option<(Chain, Bundle)>,
    ) -> BTreeSet<String> {
        let namespace = meta.namespace.as_deref().unwrap_or_default();
        let name = Name::new(
            "Secret",
            namespace,
            meta.name.as_deref().unwrap_or_default(),
        );
        let mut users = self.by_source.get(&name).cloned().unwrap_or_default();
        let noted = meta
            .annotations
            .iter()
            .find_map(|it| it.get(annotation::CONSUMERS));
        users.extend(DeclaredConsumer::noted(noted.map(String::as_str)));
        if let Some((chain, cas)) = certificates {
            let leaf = chain.leaf();
            let uses =
                |it: &CaBundle| it.cas.contains(leaf) || it.may_be_served(leaf, namespace, &cas);
            let callers = self
                .with_ca_bundles
                .iter()
                .filter(|it| it.ca_bundles().any(uses));
            users.extend(callers.map(|it| it.name.clone()));
        }
        let shown = |user: Name| match user.namespace == namespace {
            true => format!("{} {}", user.kind, user.name),
            false => user.to_string(),
        };
        users.into_iter().map(shown).collect()
    }
}
