//! The Secrets and ConfigMaps that a pod's spec takes in, and its ports.

use serde::Deserialize;

use crate::model::{Name, Use};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub restart_policy: String,
    volumes: Vec<Volume>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

impl PodSpec {
    /// Every way in which it takes in a Secret or a ConfigMap.
    pub fn uses(&self, namespace: &str) -> Vec<Use> {
        let containers = || {
            self.containers
                .iter()
                .chain(&self.init_containers)
                .chain(&self.ephemeral_containers)
        };
        let mut uses = Vec::new();
        for volume in &self.volumes {
            let is_refreshed = self.is_refreshed(&volume.name);
            for sources in volume.projected.sources.iter().chain([&volume.direct]) {
                uses.extend(sources.uses(namespace, is_refreshed));
            }
        }
        for container in containers() {
            let variables = container.env.iter().map(|variable| &variable.value_from);
            for sources in container.env_from.iter().chain(variables) {
                uses.extend(sources.uses(namespace, false));
            }
        }
        uses.sort();
        uses.dedup();
        uses
    }

    /// Whether a change of the volume reaches the programs that read it. An init container has read it once and ended.
    fn is_refreshed(&self, volume: &str) -> bool {
        let mounts_it = |it: &Container| it.volume_mounts.iter().any(|mount| mount.name == volume);
        let is_read_once =
            self.init_containers.iter().any(mounts_it) && !self.running().any(mounts_it);
        let has_sub_path = (self.containers.iter().chain(&self.init_containers))
            .flat_map(|it| &it.volume_mounts)
            .filter(|mount| mount.name == volume)
            .any(|mount| !mount.sub_path.is_empty() || !mount.sub_path_expr.is_empty());
        !is_read_once && !has_sub_path
    }

    /// Its containers, and then its sidecars.
    fn running(&self) -> impl Iterator<Item = &Container> {
        let sidecars = self
            .init_containers
            .iter()
            .filter(|container| container.restart_policy == "Always");
        self.containers.iter().chain(sidecars)
    }

    /// The ports that a Service's `targetPort` can name.
    pub fn named_ports(&self) -> Vec<(String, u16)> {
        self.running()
            .flat_map(|container| &container.ports)
            .filter(|port| !port.name.is_empty() && matches!(&*port.protocol, "" | "TCP"))
            .map(|port| (port.name.clone(), port.container_port))
            .collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    name: String,
    projected: Projected,
    #[serde(flatten)]
    direct: Sources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Projected {
    #[serde(deserialize_with = "null_as_empty")]
    sources: Vec<Sources>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    volume_mounts: Vec<Mount>,
    env_from: Vec<Sources>,
    env: Vec<Variable>,
    ports: Vec<Port>,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
    protocol: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    sub_path: String,
    sub_path_expr: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Variable {
    value_from: Sources,
}

/// A volume, a projection, an `envFrom` or a `valueFrom`. They differ only in the names of their fields.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sources {
    #[serde(alias = "secretRef", alias = "secretKeyRef")]
    secret: Option<Reference>,
    #[serde(alias = "configMapRef", alias = "configMapKeyRef")]
    config_map: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    #[serde(alias = "secretName")]
    name: String,
    key: Option<String>,
    items: Vec<Item>,
    optional: bool,
}

#[derive(Deserialize)]
struct Item {
    key: String,
}

impl Sources {
    fn uses(&self, namespace: &str, is_refreshed: bool) -> Vec<Use> {
        let mut uses = Vec::new();
        for (kind, reference) in [("Secret", &self.secret), ("ConfigMap", &self.config_map)] {
            // Nearly every pod has this one.
            let Some(reference) = reference
                .as_ref()
                .filter(|it| it.name != "kube-root-ca.crt")
            else {
                continue;
            };
            let source = Name::new(kind, namespace, &reference.name);
            let with = |key| Use {
                source: source.clone(),
                key,
                is_optional: reference.optional,
                is_refreshed,
            };
            match reference.items.as_slice() {
                [] => uses.push(with(reference.key.clone())),
                items => uses.extend(items.iter().map(|item| with(Some(item.key.clone())))),
            }
        }
        uses
    }
}

/// The API server writes a projected volume that has no sources with `sources: null`.
fn null_as_empty<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Sources>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_take_in_a_source_is_found() {
        let spec = json!({
            "volumes": [
                {"name": "a", "secret": {"secretName": "whole", "optional": true}},
                {"name": "b", "projected": {"sources": [{"configMap": {"name": "ca", "items": [{"key": "ca.crt"}]}}]}},
                {"name": "c", "configMap": {"name": "endpoint", "items": [{"key": "otel.endpoint"}]}},
                {"name": "d", "secret": {"secretName": "sub"}},
                {"name": "e", "projected": {"sources": null}},
                {"name": "f", "csi": {"nodePublishSecretRef": {"name": "driver"}}},
            ],
            "containers": [{"volumeMounts": [{"name": "d", "subPath": "tls.crt"}], "envFrom": [{"secretRef": {"name": "env"}}]}],
            "initContainers": [{"env": [{"value": "x"}, {"valueFrom": {"secretKeyRef": {"name": "key", "key": "tls.key"}}}]}],
        });
        let uses = PodSpec::deserialize(spec).unwrap().uses("n");
        let found: Vec<_> = uses
            .iter()
            .map(|it| {
                (
                    &*it.source.name,
                    it.key.as_deref(),
                    it.is_optional,
                    it.is_refreshed,
                )
            })
            .collect();
        let expected = [
            ("ca", Some("ca.crt"), false, true),
            ("endpoint", Some("otel.endpoint"), false, true),
            ("env", None, false, false),
            ("key", Some("tls.key"), false, false),
            ("sub", None, false, false),
            ("whole", None, true, true),
        ];
        assert_eq!(found, expected);
    }
}
