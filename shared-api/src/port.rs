//! A port of a Service, as a spec names it.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{ServicePort, ServiceSpec};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::names::DNS_LABEL_PATTERN;

/// A port's number, or its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Port {
    Number(i32),
    Name(String),
}

impl Port {
    /// The number of that port, or with `None` of the only one. `spec` is the Service's, if it exists. A number stands
    /// whatever the Service has.
    pub fn number(port: Option<&Self>, spec: Option<&ServiceSpec>) -> Option<i32> {
        let mut ports = spec.into_iter().flat_map(tcp_ports);
        match port {
            Some(Self::Number(number)) => Some(*number),
            // A template may have put a number in quotes.
            Some(Self::Name(name)) => ports
                .find(|it| it.name.as_ref() == Some(name) || it.port.to_string() == *name)
                .map(|it| it.port),
            None => ports
                .next()
                .filter(|_| ports.next().is_none())
                .map(|it| it.port),
        }
    }
}

/// The Service's ports that can have TLS.
pub fn tcp_ports(spec: &ServiceSpec) -> impl Iterator<Item = &ServicePort> {
    let ports = spec.ports.iter().flatten();
    ports.filter(|it| it.protocol.as_deref().is_none_or(|it| it == "TCP"))
}

impl JsonSchema for Port {
    fn schema_name() -> Cow<'static, str> {
        "Port".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "maximum": 65535, "maxLength": 63, "pattern": DNS_LABEL_PATTERN})
    }
}
