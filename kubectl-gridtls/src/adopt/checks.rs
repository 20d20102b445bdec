//! What would stop a plan halfway.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::api::ObjectMeta;
use shared_api::{Component, Name, controller_of};

use super::change::Change;
use super::inventory::Inventory;
use super::plan::Plan;
use crate::cluster::{self, Cluster};

/// Each tool that puts back what it has applied, with its field managers and its labels and annotations.
const GITOPS: [(&str, &[&str]); 3] = [
    (
        "Argo CD",
        &[
            "argocd-controller",
            "argocd.argoproj.io/tracking-id",
            "argocd.argoproj.io/instance",
        ],
    ),
    (
        "Flux",
        &[
            "kustomize-controller",
            "helm-controller",
            "kustomize.toolkit.fluxcd.io/name",
            "helm.toolkit.fluxcd.io/name",
        ],
    ),
    ("Helm", &["meta.helm.sh/release-name"]),
];

/// A sentence for each thing that a person must see to first. It only reads.
pub async fn obstacles(
    cluster: &Cluster,
    inventory: &Inventory,
    plan: &Plan,
    ignores_gitops: bool,
) -> Result<Vec<String>> {
    let mut obstacles = controllers(cluster, inventory, plan).await?;
    let changed = BTreeSet::from_iter(plan.steps().map(|it| &it.change.object));
    let changed = changed.into_iter().filter(|_| !ignores_gitops);
    obstacles.extend(changed.filter_map(|name| put_back(name, metadata(inventory, name)?)));
    Ok(obstacles)
}

/// What the API server would refuse, for a right, a policy or a field. It stores nothing.
pub async fn refusals(
    cluster: &Cluster,
    changes: impl Iterator<Item = &Change>,
) -> Result<Vec<String>> {
    let cluster = cluster.dry_run();
    let mut refusals = Vec::new();
    for change in changes {
        match change.make(&cluster).await {
            Err(error) if cluster::code(&error).is_some() => {
                refusals.push(format!("You {error:#}"))
            }
            result => result?,
        }
    }
    Ok(refusals)
}

/// Whether the controllers that the plan needs run, and serve its namespaces.
async fn controllers(cluster: &Cluster, inventory: &Inventory, plan: &Plan) -> Result<Vec<String>> {
    let Some(programs) = &inventory.programs else {
        return Ok(Vec::new());
    };
    let mut obstacles = BTreeSet::new();
    let mut checked = BTreeSet::new();
    for object in &plan.objects {
        let mut needed = vec![(
            Component::TelemetryTls,
            object.name.namespace.as_str(),
            "telemetryTls",
        )];
        for Change {
            object: changed, ..
        } in object.steps().map(|it| &it.change)
        {
            if changed.kind == "Namespace" {
                needed.push((Component::TelemetryTls, &changed.name, "telemetryTls"));
            } else if changed.namespace.is_empty() && inventory.annotated.contains_key(changed) {
                needed.push((Component::CaInjector, &object.name.namespace, "caInjector"));
            }
        }
        for (component, namespace, section) in needed {
            let binary = component.binary();
            match programs.iter().find(|it| it.serves(component, namespace)) {
                Some(program) if checked.insert((binary, &program.namespace)) && program.is_down(cluster, component).await? => {
                    obstacles.insert(format!("{binary} in namespace {} is not running.", program.namespace))
                }
                Some(_) => false,
                None if programs.iter().any(|it| it.name == binary) => {
                    obstacles.insert(format!("{binary} doesn't serve namespace {namespace}. Add that to the chart's watchNamespaces."))
                }
                None => obstacles.insert(format!("The plan needs {binary}. Install the chart gridtls with --set {section}.enabled=true.")),
            };
        }
    }
    Ok(obstacles.into_iter().collect())
}

fn metadata<'a>(inventory: &'a Inventory, name: &Name) -> Option<&'a ObjectMeta> {
    let theirs = inventory
        .certificates
        .get(name)
        .or(inventory.bundles.get(name));
    let annotated = inventory.annotated.get(name).map(|it| &it.metadata);
    let ours = inventory.objects.get(name).map(|it| &it.metadata);
    theirs.map(|it| &it.metadata).or(annotated).or(ours)
}

/// A sentence, if a GitOps tool would undo a change of the object.
pub fn put_back(name: &Name, meta: &ObjectMeta) -> Option<String> {
    // cert-manager copies the labels of an Ingress to its Certificates.
    if name.kind == "Certificate" && controller_of(meta).is_some() {
        return None;
    }
    let managers = meta
        .managed_fields
        .iter()
        .flatten()
        .filter_map(|it| it.manager.as_ref());
    let keys = meta
        .labels
        .iter()
        .chain(&meta.annotations)
        .flat_map(|it| it.keys());
    let marks = Vec::from_iter(managers.chain(keys).map(String::as_str));
    let (tool, _) = GITOPS
        .iter()
        .find(|(_, signs)| signs.iter().any(|it| marks.contains(it)))?;
    Some(format!(
        "{tool} has applied {name}, and would put it back. Suspend that, give --ignore-gitops, and make the same change in its source before it runs again."
    ))
}
