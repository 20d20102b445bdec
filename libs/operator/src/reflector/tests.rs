//! Which version of an object the store ends up with.

use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;

use super::*;

fn object(namespace: &str, version: u64) -> ConfigMap {
    let metadata = ObjectMeta {
        name: Some("o".into()),
        namespace: Some(namespace.into()),
        resource_version: Some(version.to_string()),
        ..ObjectMeta::default()
    };
    ConfigMap {
        metadata,
        ..ConfigMap::default()
    }
}

fn watched(namespace: &str, version: u64) -> Guard<ConfigMap> {
    Guard(Ok(object(namespace, version)))
}

fn stored(state: &State<ConfigMap>, namespace: &str) -> Option<u64> {
    state.stored_version(&ObjectRef::new("o").within(namespace))
}

fn list(state: &mut State<ConfigMap>, namespace: &str, version: Option<u64>) {
    state.apply(Some(namespace), Event::Init);
    if let Some(version) = version {
        state.apply(
            Some(namespace),
            Event::InitApply(watched(namespace, version)),
        );
    }
    state.apply(Some(namespace), Event::InitDone);
}

#[test]
fn our_last_write_stands_until_the_watch_has_passed_it() {
    let mut state = State::new(Box::new(Some));
    let changes = Arc::new(Mutex::new(0));
    let counted = changes.clone();
    state.subscribe(Box::new(move |_| {
        *counted.lock().unwrap() += 1;
        true
    }));
    list(&mut state, "a", Some(1));
    state.record_write(object("a", 3));
    for version in [2, 3] {
        state.apply(None, Event::Apply(watched("a", version)));
        assert_eq!(stored(&state, "a"), Some(3));
    }
    state.apply(None, Event::Apply(watched("a", 5)));
    state.record_write(object("a", 4));
    assert_eq!(
        (stored(&state, "a"), *changes.lock().unwrap()),
        (Some(5), 3)
    );
}

#[test]
fn a_late_answer_brings_no_deleted_object_back() {
    let mut state = State::new(Box::new(Some));
    list(&mut state, "a", Some(1));
    state.apply(None, Event::Delete(watched("a", 3)));
    state.record_write(object("a", 2));
    assert_eq!(stored(&state, "a"), None);

    state.changed_during_relist = ["a", "b"].map(|it| (it.into(), HashSet::new())).into();
    state.apply(None, Event::Delete(watched("a", 5)));
    state.add_relisted(object("a", 4));
    state.add_relisted(object("b", 4));
    assert_eq!((stored(&state, "a"), stored(&state, "b")), (None, Some(4)));
}

#[test]
fn a_list_wins_after_a_restore_and_speaks_only_for_its_namespace() {
    let mut state = State::new(Box::new(Some));
    list(&mut state, "a", Some(500));
    list(&mut state, "b", Some(501));
    list(&mut state, "a", Some(7));
    assert_eq!(
        (stored(&state, "a"), stored(&state, "b")),
        (Some(7), Some(501))
    );
    list(&mut state, "a", None);
    assert_eq!(
        (stored(&state, "a"), stored(&state, "b")),
        (None, Some(501))
    );
}
