//! The four kinds of target, each with only the fields that lead to its `caBundle`.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1 as admission;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::Resource;
use kube::api::{ObjectMeta, Patch};
use operator::Kind;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// An object that the API server takes a CA from, to verify a server that it calls.
pub trait Injectable: Kind {
    /// Each `caBundle`. An error says why it has no place for one, as a clause.
    fn bundles(&self) -> Result<Vec<&[u8]>, &'static str>;

    /// Sets them, in the same order, and no other field. It fails if the object has changed since it was read.
    fn patch(&self, bundles: &[ByteString]) -> Patch<Value>;
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = admission::ValidatingWebhookConfiguration)]
pub struct Validating {
    metadata: ObjectMeta,
    webhooks: Option<Vec<Webhook>>,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = admission::MutatingWebhookConfiguration)]
pub struct Mutating {
    metadata: ObjectMeta,
    webhooks: Option<Vec<Webhook>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: ClientConfig,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientConfig {
    ca_bundle: ByteString,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = CustomResourceDefinition)]
pub struct Definition {
    metadata: ObjectMeta,
    spec: DefinitionSpec,
}

#[derive(Clone, Debug, Deserialize)]
struct DefinitionSpec {
    conversion: Option<Conversion>,
}

#[derive(Clone, Debug, Deserialize)]
struct Conversion {
    webhook: Option<Webhook>,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = APIService)]
pub struct Aggregated {
    metadata: ObjectMeta,
    spec: AggregatedSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AggregatedSpec {
    service: Option<IgnoredAny>,
    #[serde(rename = "insecureSkipTLSVerify")]
    is_insecure: bool,
    ca_bundle: ByteString,
}

impl Injectable for Validating {
    fn bundles(&self) -> Result<Vec<&[u8]>, &'static str> {
        webhook_bundles(self.webhooks.iter().flatten())
    }

    fn patch(&self, bundles: &[ByteString]) -> Patch<Value> {
        webhooks_patch(&self.metadata, self.webhooks.iter().flatten(), bundles)
    }
}

impl Injectable for Mutating {
    fn bundles(&self) -> Result<Vec<&[u8]>, &'static str> {
        webhook_bundles(self.webhooks.iter().flatten())
    }

    fn patch(&self, bundles: &[ByteString]) -> Patch<Value> {
        webhooks_patch(&self.metadata, self.webhooks.iter().flatten(), bundles)
    }
}

impl Injectable for Definition {
    fn bundles(&self) -> Result<Vec<&[u8]>, &'static str> {
        let webhooks = self.spec.conversion.iter().flat_map(|it| &it.webhook);
        webhook_bundles(webhooks).or(Err("it has no conversion webhook"))
    }

    fn patch(&self, bundles: &[ByteString]) -> Patch<Value> {
        let conversion = json!({"webhook": {"clientConfig": {"caBundle": bundles.first()}}});
        Patch::Merge(
            json!({"metadata": precondition(&self.metadata), "spec": {"conversion": conversion}}),
        )
    }
}

impl Injectable for Aggregated {
    fn bundles(&self) -> Result<Vec<&[u8]>, &'static str> {
        match &self.spec {
            AggregatedSpec { service: None, .. } => Err("it has no service"),
            AggregatedSpec {
                is_insecure: true, ..
            } => Err("it has insecureSkipTLSVerify"),
            spec => Ok(vec![&spec.ca_bundle.0]),
        }
    }

    fn patch(&self, bundles: &[ByteString]) -> Patch<Value> {
        Patch::Merge(
            json!({"metadata": precondition(&self.metadata), "spec": {"caBundle": bundles.first()}}),
        )
    }
}

fn webhook_bundles<'a>(
    webhooks: impl Iterator<Item = &'a Webhook>,
) -> Result<Vec<&'a [u8]>, &'static str> {
    let bundles: Vec<_> = webhooks
        .map(|it| it.client_config.ca_bundle.0.as_slice())
        .collect();
    if bundles.is_empty() {
        Err("it has no webhook")
    } else {
        Ok(bundles)
    }
}

fn webhooks_patch<'a>(
    meta: &ObjectMeta,
    webhooks: impl Iterator<Item = &'a Webhook>,
    bundles: &[ByteString],
) -> Patch<Value> {
    let webhooks: Vec<_> = webhooks
        .zip(bundles)
        .map(
            |(webhook, bundle)| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}),
        )
        .collect();
    Patch::Strategic(json!({"metadata": precondition(meta), "webhooks": webhooks}))
}

fn precondition(meta: &ObjectMeta) -> Value {
    json!({"resourceVersion": meta.resource_version})
}
