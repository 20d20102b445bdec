//! Takes over a Secret that has `gridtls.dev/adopt`, or that another object of the namespace no longer asks for.
//!
//! First its CAs join the object's, and stage `Trusting` begins. Then the Secret is claimed. Its leaf stays until that
//! stage is over, and the rest is an ordinary rotation.

mod differences;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pki::{Authorities, Bundle, Certificate};
use shared_api::ConditionType::Issued;
use shared_api::names::annotation;
use shared_api::reasons::issuing::{Issuing, IssuingEvent};
use shared_api::telemetry::Leaf;
use shared_api::{DesiredCondition, Event, MetadataExt, controller_of};
use tls_secrets::{TlsSecret, formats};
use trust::in_use;

use super::ca::secret::copy_annotations;
use super::needs::{Needs, foreign};
use super::other_owner::State;
use super::snapshot::{Entry, Snapshot};
use crate::children::Child;
use crate::write::Write;

/// How often to check whether cert-manager still writes a Secret. Certificates are watched only while an object has
/// cert-manager as its issuer.
const RECHECK: SignedDuration = SignedDuration::from_secs(10);
/// For how many Secrets `Issued` tells what a hand-over would change.
const MAX_FORESEEN: usize = 5;

/// The CAs of each Secret that can be taken over now. `trust` are those that the object has.
pub fn cas_to_add(snapshot: &Snapshot, trust: &Bundle, now: Timestamp) -> Vec<Bundle> {
    let mut trust = trust.clone();
    let mut all = Vec::new();
    for entry in &snapshot.entries {
        if let Some(secret) = entry
            .secret
            .as_deref()
            .filter(|_| snapshot.existing(entry).is_none())
            && entry.is_handed_to(&snapshot.object)
            && !awaits_cleanup(entry, secret)
            && let Ok(theirs) = check(snapshot, entry, secret, &trust, now)
        {
            trust = trust.union(&theirs);
            all.push(theirs);
        }
    }
    all
}

/// What to do for an entry whose Secret is someone else's: claim the Secret, or say in `Issued` why not.
pub fn keep(
    snapshot: &Snapshot,
    entry: &Entry,
    secret: &Secret,
    ca_set: &Authorities,
    now: Timestamp,
) -> Needs {
    let name = Child::of_leaf(&entry.leaf);
    if let Some(other) = &entry.other_owner
        && (other.state == State::Asks || !entry.is_handed_to(&snapshot.object))
    {
        return Needs::failing(other.condition(&name, &snapshot.object));
    }
    if awaits_cleanup(entry, secret) {
        let message = format!(
            "{name} was another object's, and is taken over once its users are known. See its Events."
        );
        return Needs::failing(DesiredCondition::new_false(
            Issued,
            Issuing::AdoptionBlocked,
            message,
        ));
    }
    if !entry.is_handed_to(&snapshot.object) {
        let fix = format!(
            "Annotate it {}={}, and its pods move to the new CA in stages. Or choose another name. If you delete it, its pods are restarted onto another CA, and handshakes fail until all of them and their peers trust that CA.",
            annotation::ADOPT,
            snapshot.object.name_any()
        );
        return Needs {
            awaits_hand_over: true,
            ..Needs::failing(foreign(&name, &fix))
        };
    }
    let obstacle = match check(snapshot, entry, secret, &ca_set.bundle(), now) {
        Ok(theirs) if in_use::is_added(ca_set, &theirs) && is_announced(snapshot, &theirs) => {
            return claim(snapshot, &entry.leaf, secret, &name);
        }
        Ok(_) => "its CA is being added to the bundle.".into(),
        Err(obstacle) => obstacle,
    };
    let message = format!("{name} is not taken over yet: {obstacle}");
    Needs {
        awaits_hand_over: true,
        requeue_times: Vec::from_iter(entry.written_by.as_ref().and(now.checked_add(RECHECK).ok())),
        ..Needs::failing(DesiredCondition::new_false(
            Issued,
            Issuing::AdoptionBlocked,
            message,
        ))
    }
}

/// What a hand-over would change in the Secrets that are someone else's, as sentences. A keystore changes at once, and
/// so does a leaf whose CA stays, so this is told before.
pub fn foreseen(snapshot: &Snapshot) -> String {
    let foreign = snapshot
        .entries
        .iter()
        .filter(|it| snapshot.existing(it).is_none());
    let all = foreign.filter_map(|entry| {
        let differences = differences::of(snapshot, &entry.leaf, entry.secret.as_ref()?)?;
        let name = Child::of_leaf(&entry.leaf);
        Some(format!(" A hand-over changes {name}. {differences}"))
    });
    all.take(MAX_FORESEEN).collect()
}

/// Whether the Secret is an orphan of an object that still exists, and no pod is known to use it. An unused one needs
/// no stages: `crate::cleanup` deletes it, and it is issued anew.
fn awaits_cleanup(entry: &Entry, secret: &Secret) -> bool {
    let mut other = entry.other_owner.iter();
    let marks = [annotation::USED_BY, annotation::RETAIN, annotation::ADOPT];
    other.any(|it| it.is_neighbour && it.state == State::NoLongerAsks)
        && marks
            .into_iter()
            .all(|key| secret.annotation(key).is_none())
}

/// Whether status lists the CAs. They are recovered by that list if `<object>-ca` is lost. The other members of a group
/// find their peers by it, since a claimed Secret no longer shows its issuer.
fn is_announced(snapshot: &Snapshot, theirs: &Bundle) -> bool {
    let is_listed = |ca: &Certificate| {
        snapshot
            .object
            .trusted_sha256()
            .iter()
            .any(|it| it == ca.fingerprint())
    };
    let is_moving = snapshot.stored.iter().any(|it| it.next.is_some());
    !is_moving || theirs.iter().all(is_listed)
}

/// The CAs that must stay trusted, or else what is in the way and how to mend it.
fn check(
    snapshot: &Snapshot,
    entry: &Entry,
    secret: &Secret,
    trust: &Bundle,
    now: Timestamp,
) -> Result<Bundle, String> {
    if let Some(certificate) = &entry.written_by {
        return Err(format!(
            "cert-manager still writes it. Run kubectl delete certificate --cascade=orphan -n {} {certificate}, which leaves the Secret.",
            entry.leaf.namespace
        ));
    }
    if let Some(owner) = controller_of(&secret.metadata) {
        return Err(format!(
            "{} {} controls it. Have that let go of it.",
            owner.kind, owner.name
        ));
    }
    let is_free = entry
        .other_owner
        .as_ref()
        .is_some_and(|it| it.state != State::Asks);
    if let Some(owner) = secret
        .annotation(annotation::OWNER)
        .filter(|it| !is_free && *it != snapshot.owner.id)
    {
        return Err(format!("it belongs to {owner}. Choose another secretName."));
    }
    if secret.immutable == Some(true) {
        return Err("it is immutable. Make it again without that.".into());
    }
    if let Some(key) = formats::unkept(&entry.leaf.formats, secret) {
        return Err(format!(
            "its key {key} would go stale. Ask for it in the entry's formats, or remove it."
        ));
    }
    if let Some(damage) = secret.bundle_damage() {
        return Err(format!("{damage} Write the whole CA there, as PEM."));
    }
    let mut theirs = secret.bundle();
    if let Ok(pair) = secret.pair() {
        let known = pair
            .chain()
            .iter()
            .filter(|it| it.is_root())
            .cloned()
            .collect();
        let known = theirs.union(trust).union(&known);
        let anchor = known
            .anchor_of(pair.chain(), now)
            .ok_or("its CA is not known. Add that CA to it, as ca.crt.")?;
        theirs = theirs.union(&anchor.clone().into());
    }
    if entry.leaf.namespace != snapshot.object.namespace_name() && !trust.includes(&theirs) {
        return Err("a Secret in another namespace may not add a CA to the object. Delete it, and it is issued anew.".into());
    }
    Ok(theirs)
}

fn claim(snapshot: &Snapshot, leaf: &Leaf, theirs: &Secret, name: &Child) -> Needs {
    let mut secret = theirs.clone();
    secret
        .annotations_mut()
        .retain(|key, _| !key.starts_with("cert-manager.io/") && key != annotation::ADOPT);
    let certificate = secret.leaf().ok();
    secret.set_annotation(
        annotation::ADOPTED_LEAF,
        certificate.as_ref().map(Certificate::fingerprint),
    );
    snapshot.owner.adopt(&mut secret, snapshot.object.retains());
    copy_annotations(snapshot, &mut secret);

    let alias = differences::kept_alias(leaf, theirs);
    secret.set_annotation(annotation::ADOPTED_ALIAS, alias.as_deref());

    let event = match differences::of(snapshot, leaf, theirs) {
        None => Event::normal(IssuingEvent::Adopted, format!("{name} was taken over.")),
        Some(differences) => Event::warning(
            IssuingEvent::Adopted,
            format!("{name} was taken over. {differences}"),
        ),
    };
    Needs {
        writes: vec![Write::Secret(secret.into(), vec![event])],
        ..Needs::default()
    }
}
