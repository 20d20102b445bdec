//! The decisions, with time as an argument.

use jiff::{SignedDuration, Timestamp};
use kube::runtime::reflector::ObjectRef;
use serde_json::{Value, json};
use shared_api::MetadataExt;
use shared_api::names::{annotation, label};
use shared_api::telemetry::TelemetryTLS;
use tls_secrets::Owner;

use super::decide::{Write, decide, record_object};
use super::observe::{Metadata, Orphan, Snapshot};
use crate::children::{Child, ChildKind};

fn hour(hour: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hour)
}

fn object(spec: Value) -> TelemetryTLS {
    let metadata = json!({"name": "o", "namespace": "n", "uid": "u"});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// What an object left, that was deleted while nobody was looking.
fn deleted() -> Snapshot {
    let children = [
        (ChildKind::Certificate, "n", "a-issued"),
        (ChildKind::ConfigMap, "n", "o-ca-bundle"),
        (ChildKind::Secret, "m", "copy"),
        (ChildKind::Secret, "n", "a"),
        (ChildKind::Secret, "n", "o-ca"),
    ];
    let orphan = |(kind, namespace, name): (_, &str, &str)| {
        let mut metadata = Metadata::default();
        metadata.metadata.namespace = Some(namespace.into());
        metadata.metadata.name = Some(name.into());
        Owner::of(&object(json!({}))).adopt(&mut metadata, false);
        let orphan = Orphan {
            metadata,
            ..Orphan::default()
        };
        (Child::new(kind, namespace, name), orphan)
    };
    Snapshot {
        owner: ObjectRef::new("o").within("n"),
        object: None,
        has_successor: false,
        is_deleted: true,
        namespaces: ["n".into(), "m".into()].into(),
        has_consumers: false,
        cas: Default::default(),
        asked_for: Default::default(),
        taken_over: Default::default(),
        orphans: children.map(orphan).into(),
        unreadable: None,
    }
}

fn orphan<'a>(snapshot: &'a mut Snapshot, name: &str) -> &'a mut Orphan {
    let mut orphans = snapshot.orphans.iter_mut();
    orphans.find(|(child, _)| child.name == name).unwrap().1
}

/// Makes one write at a time, as a controller would that is killed after each. Returns the names of what is left.
fn settle(snapshot: &mut Snapshot, now: Timestamp) -> String {
    for _ in 0..50 {
        let recorded = record_object(snapshot).into_iter();
        let recorded =
            recorded.map(|(child, metadata)| Write::Metadata(child, metadata.into(), None));
        match recorded.chain(decide(snapshot, now).writes).next() {
            Some(Write::Metadata(child, metadata, _)) => {
                orphan(snapshot, &child.name).metadata.metadata = *metadata
            }
            Some(Write::Delete(child, _)) => {
                snapshot.orphans.remove(&child);
                assert!(
                    child.name != "o-ca" || snapshot.orphans.is_empty(),
                    "the CA is not the last"
                );
            }
            None => {
                return Vec::from_iter(snapshot.orphans.keys().map(|it| it.name.as_str()))
                    .join(" ");
            }
        }
        snapshot.object = None;
    }
    panic!("it loops")
}

#[test]
fn an_object_that_nothing_used_leaves_nothing() {
    assert_eq!(settle(&mut deleted(), hour(0)), "");
}

#[test]
fn the_ca_stays_for_the_overlap_after_the_last_use() {
    let mut snapshot = deleted();
    snapshot.object = Some(object(json!({"minOverlap": "5h"})).into());
    orphan(&mut snapshot, "a").users.insert("Pod n/p".into());
    assert_eq!(settle(&mut snapshot, hour(0)), "a-issued a o-ca");
    assert_eq!(settle(&mut snapshot, hour(100)), "a-issued a o-ca");
    orphan(&mut snapshot, "a").users.clear();
    assert_eq!(settle(&mut snapshot, hour(100)), "o-ca");
    assert_eq!(decide(&snapshot, hour(100)).requeue_times, [hour(105)]);

    // A new use starts the overlap again.
    orphan(&mut snapshot, "o-ca")
        .users
        .insert("TelemetryTLS m/user".into());
    settle(&mut snapshot, hour(104));
    orphan(&mut snapshot, "o-ca").users.clear();
    for (now, left) in [(106, "o-ca"), (110, "o-ca"), (111, "")] {
        assert_eq!(settle(&mut snapshot, hour(now)), left, "in hour {now}");
    }
}

#[test]
fn one_write_is_enough_to_retain_every_secret() {
    let mut snapshot = deleted();
    snapshot.object = Some(object(json!({"deletionPolicy": "Retain"})).into());
    assert_eq!(settle(&mut snapshot, hour(0)), "copy a o-ca");
    assert_eq!(settle(&mut snapshot, hour(1000)), "copy a o-ca");
}

#[test]
fn what_may_be_in_use_stays_and_so_does_its_ca() {
    let mut snapshot = deleted();
    orphan(&mut snapshot, "copy").unknown = Some("no right".into());
    assert_eq!(settle(&mut snapshot, hour(0)), "copy o-ca");

    let mut snapshot = deleted();
    snapshot.unreadable = Some("no right".into());
    assert_eq!(settle(&mut snapshot, hour(0)), "o-ca");
    assert_eq!(decide(&snapshot, hour(0)).unknown.len(), 1);

    let mut snapshot = deleted();
    orphan(&mut snapshot, "copy").is_asked_for = true;
    assert_eq!(settle(&mut snapshot, hour(0)), "copy o-ca");
}

#[test]
fn what_is_restored_waits_for_its_object_even_if_its_overlap_had_ended() {
    let mut snapshot = deleted();
    for orphan in snapshot.orphans.values_mut() {
        orphan.restored_at = Some(hour(100));
        orphan
            .metadata
            .set_annotation(annotation::UNUSED_SINCE, Some(&hour(0).to_string()));
    }
    assert_eq!(
        settle(&mut snapshot, hour(123)),
        "a-issued o-ca-bundle copy a o-ca"
    );
    assert_eq!(settle(&mut snapshot, hour(124)), "");
}

#[test]
fn what_the_garbage_collector_left_before_the_upgrade_stays() {
    let mut snapshot = deleted();
    for orphan in snapshot.orphans.values_mut() {
        orphan.metadata.remove_label(label::OWNER_UID);
    }
    assert_eq!(
        settle(&mut snapshot, hour(0)),
        "a-issued o-ca-bundle a o-ca"
    );
}
