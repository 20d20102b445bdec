//! Finds the Services of an object's certificates, whose pods are then probed.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{self as core, ServiceSpec};
use kube::api::ObjectMeta;
use operator::{AnyRef, ApiError, Manager, ObjectCache, Watch};
use rollout::{Consumer, Endpoint};
use serde::{Deserialize, Serialize};

use crate::consumers::Consumers;
use crate::decide::server::Server;
use crate::prober::Prober;

/// A Service without its status.
#[derive(Clone, Debug, Deserialize, Serialize, kube::Resource)]
#[resource(inherit = core::Service)]
struct Service {
    metadata: ObjectMeta,
    spec: Option<ServiceSpec>,
}

pub struct Verifier {
    services: ObjectCache<Service>,
    pub prober: Prober,
}

impl Verifier {
    pub async fn start(manager: &Manager, consumers: &Consumers) -> Self {
        Self {
            services: ObjectCache::start(Watch::all(manager)).await,
            prober: Prober::new(manager, consumers.address_check()),
        }
    }

    /// Those of `servers` whose Secret a pod uses. From now on `owner` is triggered when their Services change.
    pub async fn endpoints(
        &self,
        owner: &AnyRef,
        servers: &[Server],
        consumers: &[Consumer],
    ) -> Result<Vec<Endpoint>, ApiError> {
        let pods = consumers.iter().flat_map(|consumer| &consumer.pods);
        let used: BTreeSet<_> = pods
            .flat_map(|pod| &pod.uses)
            .map(|it| &it.source)
            .collect();
        let services = self.services.reader(owner);
        let mut endpoints = Vec::new();
        for server in servers.iter().filter(|it| used.contains(&it.secret)) {
            // Another namespace that can't be read must not hold up the rest. The condition names it.
            let service = match services
                .get(&server.secret.namespace, &server.service.name)
                .await
            {
                Err(error)
                    if error.concerns_one_namespace()
                        && Some(&server.secret.namespace) != owner.namespace.as_ref() =>
                {
                    None
                }
                result => result?,
            };
            endpoints.push(server.endpoint(service.as_ref().and_then(|it| it.spec.as_ref())));
        }
        Ok(endpoints)
    }

    pub fn forget(&self, owner: &AnyRef) {
        self.services.forget(owner);
        self.prober.schedule(owner, Vec::new());
    }
}
