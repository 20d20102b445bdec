//! `adopt --undo`: goes back to cert-manager. Every step can be taken again, so it too can be stopped at any time.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PartialObjectMeta;
use serde::Deserialize;
use serde_json::json;
use shared_api::ConditionType::{Accepted, Ready};
use shared_api::Name;
use shared_api::names::annotation;
use shared_api::reasons::issuing::Input;
use shared_api::telemetry::{CaStage, TelemetryTLS};
use tls_secrets::TlsSecret;

use super::change::{Action, Change, find, resource};
use super::checks;
use super::entry::Spec;
use super::objects::{Role, owner_of};
use super::plan::ca_issuer;
use super::progress::{Progress, Reported};
use super::record::{Record, Recorded};
use crate::Outcome;
use crate::cluster::{Cluster, if_possible};
use crate::output::Tone;

/// The changes, in the order in which they are made.
#[derive(Default)]
struct Undo {
    /// Rotate an owner back to its old CA.
    rotations: Vec<Change>,
    /// The objects that must have just that CA before anything is handed back, each with its fingerprint.
    on_old_ca: Vec<(Name, String)>,
    /// Have the controllers leave an object alone.
    pauses: Vec<Change>,
    edits: Vec<Change>,
    /// Of Certificates and Bundles.
    creations: Vec<Change>,
    /// Of what the move has made.
    deletions: Vec<Change>,
    notes: Vec<String>,
    obstacles: Vec<String>,
}

pub async fn run(
    mut progress: Progress<'_>,
    file: &Path,
    is_agreed: bool,
    ignores_gitops: bool,
) -> Result<Outcome> {
    let cluster = progress.cluster;
    let record = Record::read(file, &cluster.server)?
        .with_context(|| format!("there is no file {}", file.display()))?;
    let mut undo = Undo::plan(cluster, &record, ignores_gitops).await?;
    let all = [
        &undo.rotations,
        &undo.pauses,
        &undo.edits,
        &undo.creations,
        &undo.deletions,
    ];
    let changes = Vec::from_iter(all.into_iter().flatten());
    undo.obstacles
        .extend(checks::refusals(cluster, changes.iter().copied()).await?);
    for note in &undo.notes {
        progress.say(Tone::Waiting, note)?;
    }
    progress.confirm(&undo.obstacles, &changes, is_agreed)?;
    progress.say(
        Tone::Heading,
        "Going back to cert-manager. If this is stopped, run it again.",
    )?;

    for change in &undo.rotations {
        progress.make(change).await?;
    }
    for (object, root) in &undo.on_old_ca {
        progress.wait(object, |it| has_other_ca(it, root)).await?;
    }
    for change in &undo.pauses {
        progress.make(change).await?;
        let is_managed = |it: &Reported| {
            !it.condition(Accepted)
                .is_some_and(|it| it.is_because(Input::Unmanaged))
        };
        progress
            .wait(&change.object, |it| {
                is_managed(it).then(|| "Its controller has yet to let go.".into())
            })
            .await?;
    }
    for change in undo.edits.iter().chain(&undo.creations) {
        progress.make(change).await?;
    }
    for change in undo
        .creations
        .iter()
        .filter(|it| it.object.kind == "Certificate")
    {
        progress
            .wait_for(&change.object, |it| it.lacks(&[Ready]))
            .await?;
    }
    for change in &undo.deletions {
        progress.make(change).await?;
    }
    progress.say(Tone::Good, "cert-manager has its Certificates again.")?;
    Ok(Outcome::Fine)
}

fn has_other_ca(object: &Reported, root: &str) -> Option<String> {
    if object
        .condition(Accepted)
        .is_some_and(|it| it.is_because(Input::Unmanaged))
    {
        return None;
    }
    let rotation = object
        .ca_rotation()
        .filter(|it| it.stage != CaStage::Stable || it.trusted_sha256.iter().any(|it| it != root));
    rotation.map(|it| match (&it.waiting_for, it.ends_at) {
        (Some(late), _) => format!(
            "Stage {:?} of the rotation back waits for {late}.",
            it.stage
        ),
        (None, Some(end)) => format!("Stage {:?} of the rotation back ends at {end}.", it.stage),
        (None, None) => format!("It is in stage {:?} of the rotation back.", it.stage),
    })
}

impl Undo {
    async fn plan(cluster: &Cluster, record: &Record, ignores_gitops: bool) -> Result<Self> {
        let listed = cluster
            .in_all_namespaces()
            .list::<TelemetryTLS>(&resource("TelemetryTLS")?)
            .await;
        let mut others = if_possible(listed)?;
        let mut undo = Self::default();
        let mut owners = Vec::new();
        let mut labels = Vec::new();
        for recorded in &record.objects {
            let object = find::<TelemetryTLS>(cluster, &recorded.name).await?;
            let applied = object.as_ref().filter(|_| !ignores_gitops);
            undo.obstacles
                .extend(applied.and_then(|it| checks::put_back(&recorded.name, &it.metadata)));
            if let Role::Owner { ca_secret } = &recorded.role {
                undo.rotate_back(cluster, record, recorded, object.as_ref(), ca_secret)
                    .await?;
            } else if !undo.hand_back(cluster, recorded, object.as_ref()).await? {
                continue;
            } else if let Some(others) = &mut others {
                others.retain(|it| Name::of("TelemetryTLS", &it.metadata) != recorded.name);
            }
            for change in recorded.back.iter().cloned() {
                match (&change.action, &recorded.role) {
                    (Action::Delete | Action::Orphan, Role::Owner { .. }) => owners.push(change),
                    (Action::Delete | Action::Orphan, _) => undo.deletions.push(change),
                    (Action::Label(_), _) => labels.push((&recorded.name.namespace, change)),
                    (Action::Create(_), _) => undo.create(cluster, change).await?,
                    (
                        Action::Annotate(_)
                        | Action::Patch(_)
                        | Action::AddItem(..)
                        | Action::RemoveItem(..)
                        | Action::Release(_),
                        _,
                    ) => undo.edits.push(change),
                }
            }
        }
        // An Ingress may have cert-manager make its Certificate again only once the Secret is handed back.
        undo.edits
            .sort_by_key(|it| !matches!(it.action, Action::Release(_)));
        for change in owners {
            let owner = &change.object;
            let uses_it = |it: &TelemetryTLS| {
                let is_it = Name::of("TelemetryTLS", &it.metadata) == *owner;
                owner_of(it).as_ref() == Some(owner)
                    || (is_it && (!it.spec.certificates.is_empty() || it.spec.bundle.is_some()))
            };
            match &mut others {
                Some(others) if !others.iter().any(uses_it) => {
                    others.retain(|it| Name::of("TelemetryTLS", &it.metadata) != *owner);
                    undo.deletions.push(change);
                }
                Some(_) | None => undo
                    .notes
                    .push(format!("{owner} stays, since something else may use it.")),
            }
        }
        let is_empty = |namespace: &str| {
            others
                .iter()
                .any(|all| all.iter().all(|it| it.namespace_name() != namespace))
        };
        undo.deletions.extend(
            labels
                .into_iter()
                .filter(|(source, _)| is_empty(source))
                .map(|(_, it)| it),
        );
        Ok(undo)
    }

    async fn rotate_back(
        &mut self,
        cluster: &Cluster,
        record: &Record,
        owner: &Recorded,
        object: Option<&TelemetryTLS>,
        ca_secret: &Name,
    ) -> Result<()> {
        let secret = find::<Secret>(cluster, ca_secret).await?;
        let ca = issuer::read_ca(&ca_secret.name, secret.as_ref(), Timestamp::now());
        let ca =
            ca.map_err(|it| anyhow!("cert-manager's CA is needed to go back. {}", it.message))?;
        let Some(object) = object else {
            return Ok(());
        };
        if issuer::of(object).ca_secret() != Some(&ca_secret.name) {
            let patch = json!({"spec": {"issuer": ca_issuer(ca_secret)}});
            self.rotations
                .push(Change::new(&owner.name, Action::Patch(patch)));
            self.notes.push(format!(
                "{} first rotates back to the CA in {ca_secret}, which takes twice its minOverlap of {}.",
                owner.name, object.spec.min_overlap
            ));
        }
        let role = Role::User {
            owner: Some(owner.name.clone()),
        };
        let users = record.objects.iter().filter(|it| it.role == role);
        let root = ca.chain.top().fingerprint();
        self.on_old_ca.extend(
            [owner]
                .into_iter()
                .chain(users)
                .map(|it| (it.name.clone(), root.into())),
        );
        Ok(())
    }

    /// Returns false if the object must stay.
    async fn hand_back(
        &mut self,
        cluster: &Cluster,
        recorded: &Recorded,
        object: Option<&TelemetryTLS>,
    ) -> Result<bool> {
        let name = &recorded.name;
        let Some(object) = object else {
            return Ok(true);
        };
        let owner = owner_of(object);
        if recorded.role != Role::SelfSigned && recorded.role != (Role::User { owner }) {
            self.obstacles.push(format!(
                "{name} has another issuer by now. Give it the old one, and let that rotation end."
            ));
        }
        let changed = BTreeSet::from_iter(recorded.back.iter().map(|it| &it.object));
        for entry in &object.spec.certificates {
            let (namespace, secret) = object.secret_of(entry);
            let secret = Name::new("Secret", namespace, &secret);
            if !changed.contains(&secret) {
                self.obstacles.push(format!("{name} also keeps {secret}, which is not in the file. Move that entry to another object."));
            } else if recorded.role == Role::SelfSigned
                && let Some(leaf) = find::<Secret>(cluster, &secret)
                    .await?
                    .and_then(|it| it.leaf().ok())
                && leaf.subject_name() != leaf.issuer_name()
            {
                self.notes.push(format!("{name} stays: {secret} is no longer self-signed, and its clients would refuse a new such certificate."));
                return Ok(false);
            }
        }
        let patch = json!({"spec": {"managementState": "Unmanaged"}});
        self.pauses.push(Change::new(name, Action::Patch(patch)));
        // It may have been applied from the printed plan.
        if !changed.contains(name) {
            self.deletions.push(Change::new(name, Action::Delete));
        }
        Ok(true)
    }

    /// A Certificate needs its issuer. It counts its requests from 1 again, so those that it left are in its way.
    async fn create(&mut self, cluster: &Cluster, change: Change) -> Result<()> {
        let Name {
            namespace,
            kind,
            name,
        } = &change.object;
        if let Action::Create(manifest) = &change.action
            && kind == "Certificate"
        {
            let issuer =
                Spec::deserialize(manifest.get("spec").unwrap_or_default())?.issuer(namespace);
            if find::<PartialObjectMeta>(cluster, &issuer).await?.is_none() {
                self.obstacles.push(format!(
                    "{} needs {issuer}. Create that again.",
                    change.object
                ));
            }
            let requests = cluster
                .within(namespace)
                .list::<PartialObjectMeta>(&resource("CertificateRequest")?)
                .await;
            for request in if_possible(requests)?.into_iter().flatten() {
                let meta = &request.metadata;
                let of = meta
                    .annotations
                    .as_ref()
                    .and_then(|it| it.get(annotation::CERT_MANAGER_CERTIFICATE));
                if of == Some(name) && meta.owner_references.as_ref().is_none_or(Vec::is_empty) {
                    self.edits.push(Change::new(
                        &Name::of("CertificateRequest", meta),
                        Action::Delete,
                    ));
                }
            }
        }
        self.creations.push(change);
        Ok(())
    }
}
