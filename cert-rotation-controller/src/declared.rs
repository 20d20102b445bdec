//! Resolves `rollout.consumers`. One that can't be resolved is waited for, since someone has said that it matters.

use std::collections::BTreeSet;

use operator::ApiError;
use rollout::{Check, Consumer, Endpoint, Name, Service, Unmounted, Use};
use shared_api::names::annotation::ROLLOUT;
use shared_api::reasons::validation::Inferred;
use shared_api::telemetry::trust_label;
use shared_api::workloads::{ConsumerService, DeclaredConsumer};

use crate::consumers::{Consumers, Readers, label_name};
use crate::decide::server::Server;
use crate::verifier::Services;

#[derive(Default)]
pub struct Declared {
    pub readers: Readers,
    /// The Services, and the workloads that can't be followed.
    checks: Vec<(Name, Check)>,
}

/// What the consumers of one object may name.
pub struct Resolver<'a> {
    /// The object's.
    pub namespace: &'a str,
    pub sources: &'a BTreeSet<Name>,
    pub servers: &'a [Server],
    /// Absent if verification is off.
    pub services: Option<&'a Services<'a>>,
}

impl Resolver<'_> {
    pub async fn resolve(&self, all: &[DeclaredConsumer]) -> Result<Declared, ApiError> {
        let mut declared = Declared::default();
        declared.readers.namespace = self.namespace.into();
        for consumer in all {
            let server = self
                .servers
                .iter()
                .find(|it| Some(&it.entry) == consumer.entry.as_ref());
            let secret_namespace = server.map_or(self.namespace, |it| &it.secret.namespace);
            let name = consumer.name(self.namespace, secret_namespace);
            // Each namespace that has opted in has a bundle.
            let has_opted_in = self.sources.iter().any(|it| it.namespace == name.namespace);
            let check = match (&consumer.entry, server, &consumer.service) {
                (Some(entry), None, _) => Check::Unknown(format!(
                    "{name} is to read certificate {entry}, and there is no such Secret of this object. Correct rollout.consumers."
                )),
                (_, Some(server), Some(service)) => {
                    self.pods(&name, server, service, &mut declared.readers)
                        .await?
                }
                _ if !has_opted_in => Check::Unknown(format!(
                    "{name} is in rollout.consumers, and its namespace has not opted in. Label it {}=true.",
                    trust_label(self.namespace)
                )),
                _ => {
                    declared
                        .readers
                        .workloads
                        .entry(name)
                        .or_default()
                        .extend(self.uses(consumer));
                    continue;
                }
            };
            declared.checks.push((name, check));
        }
        Ok(declared)
    }

    /// The check of a Service, whose pods are yet to be filled in.
    async fn pods(
        &self,
        name: &Name,
        server: &Server,
        wanted: &ConsumerService,
        readers: &mut Readers,
    ) -> Result<Check, ApiError> {
        let Some(services) = self.services else {
            return Ok(Check::Inferred(Inferred::VerificationOff));
        };
        let spec = services.spec(&name.namespace, &name.name).await?;
        let service = spec.map(|spec| Service::new(&spec, wanted.port.as_ref()));
        let Some(label) = service.as_ref().and_then(Service::label) else {
            return Ok(Check::Unknown(format!(
                "{name} is missing, or has no selector. Create it, or correct rollout.consumers."
            )));
        };
        readers.labels.insert(label_name(&name.namespace, label));
        let endpoint = Endpoint {
            service,
            protocol: wanted.protocol.unwrap_or_default(),
            ..server.endpoint(&format!("{}.{}.svc", name.name, name.namespace))
        };
        Ok(Check::Pods(endpoint, Vec::new()))
    }

    fn uses(&self, consumer: &DeclaredConsumer) -> impl Iterator<Item = Use> {
        let read = self.sources.iter().filter(|source| {
            let server = self.servers.iter().find(|it| it.secret == **source);
            consumer.reads(
                self.namespace,
                &source.namespace,
                server.map(|it| it.entry.as_str()),
            )
        });
        read.map(|source| Use {
            source: source.clone(),
            ..Use::default()
        })
    }
}

impl Declared {
    /// Those that are no workload among `found`, once [`Consumers::of`] has followed the readers.
    pub fn unmounted(mut self, consumers: &Consumers, found: &[Consumer]) -> Vec<Unmounted> {
        for name in self.readers.workloads.into_keys() {
            if found.iter().all(|it| it.name != name) {
                let message = match name.namespace == self.readers.namespace {
                    true => format!("{name} is missing. Create it, or correct rollout.consumers."),
                    false => format!(
                        "{name} is missing, or has not agreed to be restarted. Annotate it {ROLLOUT}=Restart, or correct rollout.consumers."
                    ),
                };
                self.checks.push((name, Check::Unknown(message)));
            }
        }
        let mut all: Vec<Unmounted> = Vec::new();
        for (name, mut check) in self.checks {
            if let Check::Pods(
                Endpoint {
                    service: Some(service),
                    ..
                },
                pods,
            ) = &mut check
            {
                *pods = consumers.selected(&name.namespace, service);
            }
            match all.iter_mut().find(|it| it.name == name) {
                Some(known) => known.checks.push(check),
                None => all.push(Unmounted {
                    name,
                    has_certificate: true,
                    checks: vec![check],
                    ..Unmounted::default()
                }),
            }
        }
        all
    }
}
