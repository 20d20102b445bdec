//! What the watches and caches need of any kind of object.

use std::fmt::Debug;

use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

/// A kind with a Rust type that can be watched.
pub trait Kind:
    Resource<DynamicType = (), Scope: Scope> + DeserializeOwned + Clone + Debug + Send + Sync + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope: Scope>
        + DeserializeOwned
        + Clone
        + Debug
        + Send
        + Sync
        + 'static
{
}

/// The scope of a kind, so that one function can make the `Api` of any.
pub trait Scope: Sized {
    const IS_NAMESPACED: bool;

    /// For one namespace, or for all.
    fn api<K: Resource<Scope = Self, DynamicType = ()>>(
        client: Client,
        namespace: Option<&str>,
    ) -> Api<K>;
}

impl Scope for NamespaceResourceScope {
    const IS_NAMESPACED: bool = true;

    fn api<K: Resource<Scope = Self, DynamicType = ()>>(
        client: Client,
        namespace: Option<&str>,
    ) -> Api<K> {
        Api::all(client).constrain(namespace.unwrap_or_default())
    }
}

impl Scope for ClusterResourceScope {
    const IS_NAMESPACED: bool = false;

    fn api<K: Resource<Scope = Self, DynamicType = ()>>(client: Client, _: Option<&str>) -> Api<K> {
        Api::all(client)
    }
}

pub(crate) fn api<K: Kind>(client: Client, namespace: Option<&str>) -> Api<K> {
    K::Scope::api(client, namespace)
}

/// A resourceVersion as a number, which it is on any API server backed by etcd. Elsewhere this is
/// 0, and only watches fill the caches.
pub(crate) fn version(meta: &ObjectMeta) -> u64 {
    let version = meta.resource_version.as_deref().unwrap_or_default();
    version.parse().unwrap_or(0)
}
