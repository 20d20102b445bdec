//! Finds the Services of an object's certificates, whose pods are then probed.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ServiceSpec;
use operator::{AnyRef, ApiError, Manager, ObjectCache, Reader, Service, Watch};
use rollout::{Consumer, Endpoint};

use crate::consumers::Consumers;
use crate::decide::server::Server;
use crate::prober::Prober;

pub struct Verifier {
    services: ObjectCache<Service>,
    pub prober: Prober,
}

/// The Services that one reconcile reads. Its object is triggered when any of them changes.
pub struct Services<'a> {
    owner: &'a AnyRef,
    reader: Reader<'a, Service>,
}

impl Verifier {
    pub async fn start(manager: &Manager, consumers: &Consumers) -> Self {
        Self {
            services: ObjectCache::start(Watch::all(manager)).await,
            prober: Prober::new(manager, consumers.address_check()),
        }
    }

    pub fn services<'a>(&'a self, owner: &'a AnyRef) -> Services<'a> {
        Services {
            owner,
            reader: self.services.reader(owner),
        }
    }

    pub fn forget(&self, owner: &AnyRef) {
        self.services.forget(owner);
        self.prober.schedule(owner, Vec::new());
    }
}

impl Services<'_> {
    pub async fn spec(&self, namespace: &str, name: &str) -> Result<Option<ServiceSpec>, ApiError> {
        match self.reader.get(namespace, name).await {
            // Another namespace that can't be read must not hold up the rest. The condition names it.
            Err(error)
                if error.concerns_one_namespace()
                    && Some(namespace) != self.owner.namespace.as_deref() =>
            {
                Ok(None)
            }
            result => Ok(result?.and_then(|it| it.spec.clone())),
        }
    }

    /// Those of `servers` that have a Service, and whose Secret a pod uses.
    pub async fn endpoints(
        &self,
        servers: &[Server],
        consumers: &[Consumer],
    ) -> Result<Vec<Endpoint>, ApiError> {
        let pods = consumers.iter().flat_map(|consumer| &consumer.pods);
        let used: BTreeSet<_> = pods
            .flat_map(|pod| &pod.uses)
            .map(|it| &it.source)
            .collect();
        let mut endpoints = Vec::new();
        for server in servers.iter().filter(|it| used.contains(&it.secret)) {
            if let Some(service) = &server.service {
                let spec = self.spec(&server.secret.namespace, &service.name).await?;
                endpoints.extend(server.own_endpoint(spec.as_ref()));
            }
        }
        Ok(endpoints)
    }
}
