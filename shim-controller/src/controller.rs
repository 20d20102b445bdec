//! One `Controller` for each annotated kind: its triggers, `reconcile` and `error_policy`.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{PartialObjectMeta, Patch};
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Resource, ResourceExt};
use operator::{
    ApiError, ApiExt, ControllerExt, Error, Manager, NoFlags, Reflector, Service, Watch, WorkQueue,
};
use serde_json::Value;
use shared_api::names::annotation;
use shared_api::reasons::issuing::ShimEvent;
use shared_api::{Event, MetadataExt, Name, shim};

use crate::decide::{Plan, TelemetryView, decide};
use crate::kinds::{Annotated, Gateway, Ingress};

const GATEWAY_CRD: &str = "gateways.gateway.networking.k8s.io";
/// The wait before a deletion that failed is tried again.
const RETRY: Duration = Duration::from_secs(10);

struct Context {
    manager: Manager,
    /// Those whose name may be that of an annotated object's.
    objects: Reflector<TelemetryView>,
    queue: WorkQueue,
}

/// Runs for as long as this replica leads.
pub async fn run(manager: Manager, _: NoFlags) -> anyhow::Result<()> {
    let has_suffix = |it: &TelemetryView| {
        let mut suffixes = shim::KINDS
            .iter()
            .map(|kind| format!("-{}", kind.to_lowercase()));
        suffixes.any(|suffix| it.name_any().ends_with(&suffix))
    };
    let objects =
        Reflector::start_with(Watch::all(&manager), move |it| Some(it).filter(has_suffix)).await;
    let crd = Watch::<PartialObjectMeta<CustomResourceDefinition>>::all(&manager);
    let crd = Reflector::start(crd.named(GATEWAY_CRD)).await.store;
    let gateways = Watch::<Gateway>::all(&manager).optional(move || !crd.is_empty());
    futures::join!(
        serve(
            Watch::<Service>::all(&manager),
            "Service",
            &manager,
            &objects
        ),
        serve(
            Watch::<Ingress>::all(&manager),
            "Ingress",
            &manager,
            &objects
        ),
        serve(gateways, "Gateway", &manager, &objects),
    );
    Ok(())
}

async fn serve<K: Annotated>(
    watch: Watch<K>,
    kind: &'static str,
    manager: &Manager,
    objects: &Reflector<TelemetryView>,
) {
    let is_annotated = |it: &K| it.annotation(annotation::ISSUER).is_some();
    let annotated = Reflector::start_with(watch, move |it| Some(it).filter(is_annotated)).await;
    let ctx = Arc::new(Context {
        manager: manager.clone(),
        objects: objects.clone(),
        queue: WorkQueue::new(manager, kind),
    });
    let concerned = move |object: Arc<TelemetryView>| {
        let name = object.name_any();
        let name = match shim::made_for(&*object) {
            Some(it) => (it.kind == kind).then_some(it.name),
            None => name
                .strip_suffix(&format!("-{}", kind.to_lowercase()))
                .map(Into::into),
        };
        ready(
            name.zip(object.namespace())
                .map(|(name, namespace)| ObjectRef::new(&name).within(&namespace)),
        )
    };
    annotated
        .controller(|_| true)
        .reconcile_on(objects.touched_objects().filter_map(concerned))
        .reconcile_on(manager.triggers().subscribe())
        .reconcile_all_on(manager.forbidden_changes())
        .run_on(&ctx.queue, reconcile, error_policy, ctx.clone())
        // It is deleted, or has lost its annotation.
        .for_each(async |gone| {
            if let Err(error) = remove(&ctx, &gone).await {
                tracing::warn!("{error}");
                let triggers = manager.triggers().clone();
                manager.spawn(async move {
                    tokio::time::sleep(RETRY).await;
                    triggers.send(&gone.erase().into());
                });
            }
        })
        .await;
}

async fn reconcile<K: Annotated>(annotated: Arc<K>, ctx: Arc<Context>) -> Result<Action, Error> {
    let name = name_of(&ObjectRef::from_obj(&*annotated));
    if annotated.meta().deletion_timestamp.is_some() || !ctx.objects.has_listed(&name.namespace) {
        return Ok(Action::await_change());
    }
    let existing = ctx.objects.store.get(&object_of(&name));
    let recorder = ctx.manager.recorder();
    let reference = annotated.object_ref(&());
    match decide(&*annotated, &name, existing.as_deref()) {
        Plan::Nothing => {}
        Plan::Warn(event) => recorder.publish_once(event, reference).await,
        Plan::Apply(object, event) => match apply(&ctx, &name, object).await {
            Ok(()) => recorder.publish_once(event, reference).await,
            Err(error) => {
                if error.is_refused() {
                    let event = Event::warning(ShimEvent::CertificateNotIssued, error.summary());
                    recorder.publish_once(event, reference).await;
                }
                return Err(error.into());
            }
        },
    }
    Ok(Action::await_change())
}

fn error_policy<K: Annotated>(annotated: Arc<K>, error: &Error, ctx: Arc<Context>) -> Action {
    ctx.queue.backoff(&*annotated, error, None)
}

async fn apply(ctx: &Context, annotated: &Name, mut object: Value) -> Result<(), ApiError> {
    if let Some(fields) = object.as_object_mut() {
        fields.insert("apiVersion".into(), TelemetryView::api_version(&()).into());
        fields.insert("kind".into(), TelemetryView::kind(&()).into());
    }
    let namespace = &annotated.namespace;
    let name = shim::object_name(annotated);
    let api = Api::<TelemetryView>::namespaced(ctx.manager.client(), namespace);
    let params = ctx.manager.patch_params().force();
    let written = api.patch(&name, &params, &Patch::Apply(object)).await;
    let written = written
        .map_err(|it| ApiError::new::<TelemetryView>("write", Some(namespace), &name, it))?;
    ctx.objects.record_write(written);
    Ok(())
}

/// Deletes the TelemetryTLS, if the API server confirms that nothing asks for it. Its Secrets stay while they are in use.
async fn remove<K: Annotated>(ctx: &Context, gone: &ObjectRef<K>) -> Result<(), ApiError> {
    let name = name_of(gone);
    let object = ctx.objects.store.get(&object_of(&name));
    let Some(object) = object.filter(|it| shim::made_for(&**it).as_ref() == Some(&name)) else {
        return Ok(());
    };
    let client = ctx.manager.client();
    let annotated = Api::<K>::namespaced(client.clone(), &name.namespace)
        .read(&name.name)
        .await?;
    // The garbage collector sees to the TelemetryTLS of a deleted object, and honours `--cascade=orphan`.
    if annotated.is_none_or(|it| it.annotation(annotation::ISSUER).is_some()) {
        return Ok(());
    }
    let objects = Api::<TelemetryView>::namespaced(client, &name.namespace);
    objects.delete_unchanged(object.meta()).await
}

fn name_of<K: Annotated>(annotated: &ObjectRef<K>) -> Name {
    let namespace = annotated.namespace.as_deref().unwrap_or_default();
    Name::new(&K::kind(&()), namespace, &annotated.name)
}

fn object_of(annotated: &Name) -> ObjectRef<TelemetryView> {
    ObjectRef::new(&shim::object_name(annotated)).within(&annotated.namespace)
}
