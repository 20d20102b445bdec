//! Notices when another program keeps undoing our writes, so that we back off and name it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use operator::Backoff;
use serde::Serialize;
use serde_json::json;
use shared_api::Component;
use tls_secrets::LIFETIME_KEYS;

/// How often in a row an edit is undone before we back off.
const FREE_REPAIRS: u32 = 2;
/// The same for a deletion, which is also how people ask for a new key, and for any other repairs
/// that follow each other at once.
const FREE_WRITES: u32 = 25;
const AT_ONCE: SignedDuration = SignedDuration::from_millis(900);
/// How long a repair must last for the conflict to be over.
const SETTLED: SignedDuration = SignedDuration::from_secs(10);
/// How long a write is remembered.
const MEMORY: SignedDuration = SignedDuration::from_mins(10);

/// A digest of each field that we may write, by its path. `None` is an object that doesn't exist.
pub struct Fields(Option<BTreeMap<String, u64>>);

impl Fields {
    pub fn of(object: Option<&impl Serialize>) -> Self {
        Self(object.map(|object| {
            let object = json!(object);
            let mut fields = BTreeMap::new();
            for path in [
                "/data",
                "/binaryData",
                "/spec",
                "/metadata/labels",
                "/metadata/annotations",
            ] {
                let entries = object
                    .pointer(path)
                    .and_then(|it| it.as_object())
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| !LIFETIME_KEYS.contains(&key.as_str()));
                fields.extend(entries.map(|(key, value)| (format!("{path}/{key}"), digest(value))));
            }
            fields.insert(
                "owners".into(),
                digest(object.pointer("/metadata/ownerReferences")),
            );
            fields
        }))
    }
}

/// Our latest writes to one object.
#[derive(Default)]
pub struct WriteHistory {
    /// The fields that the last write changed, as they were before. `None` if it was a create.
    replaced: Option<Vec<(String, Option<u64>)>>,
    /// A digest of each field, with its path, as the last write left it.
    written: Vec<u64>,
    /// How many writes in a row were undone, and how many in a row were repairs that came at once.
    undone: u32,
    rapid: u32,
    written_at: Option<Timestamp>,
    backoff: Backoff,
    next_write: Timestamp,
    /// Set while there is a conflict: who is in the way, as a sentence.
    pub conflict: Option<String>,
}

impl WriteHistory {
    /// Whether to write over what is `found` would be one repair too many.
    pub fn is_conflict(&self, found: &Fields, now: Timestamp) -> bool {
        let free = if found.0.is_some() {
            FREE_REPAIRS
        } else {
            FREE_WRITES
        };
        (self.is_undone(found, now) && self.undone >= free)
            || (self.is_rapid(now) && self.rapid >= FREE_WRITES)
    }

    /// When the next write may be made, in a conflict.
    pub fn next_write(&self) -> Timestamp {
        self.next_write
    }

    /// Notes a write that was made.
    pub fn record(&mut self, found: &Fields, desired: &Fields, now: Timestamp) {
        if self.is_conflict(found, now) {
            self.next_write = self.backoff.next(now, None);
        } else {
            self.backoff = Backoff::default();
            self.conflict = None;
        }
        self.undone = if self.is_undone(found, now) {
            self.undone.saturating_add(1)
        } else {
            0
        };
        self.rapid = if self.is_rapid(now) && self.is_repair(found, desired) {
            self.rapid.saturating_add(1)
        } else {
            0
        };
        self.written_at = Some(now);
        self.written = desired.0.iter().flatten().map(digest).collect();
        self.replaced = found
            .0
            .as_ref()
            .zip(desired.0.as_ref())
            .map(|(found, desired)| {
                let changed = found
                    .keys()
                    .chain(desired.keys())
                    .filter(|it| found.get(*it) != desired.get(*it));
                changed
                    .map(|path| (path.clone(), found.get(path).copied()))
                    .collect()
            });
    }

    /// The conflict, and when it counts as over if the last repair stays.
    pub fn recent_conflict(&self, now: Timestamp) -> Option<(&str, Timestamp)> {
        let until = self
            .written_at?
            .checked_add(SETTLED)
            .ok()
            .filter(|until| now < *until)?;
        Some((self.conflict.as_deref()?, until))
    }

    /// False once it can be dropped.
    pub fn is_remembered(&self, now: Timestamp) -> bool {
        self.written_at
            .is_some_and(|time| now.duration_since(time) < MEMORY)
    }

    /// Whether something that the last write changed is back as it was.
    fn is_undone(&self, found: &Fields, now: Timestamp) -> bool {
        self.is_remembered(now)
            && match (&self.replaced, &found.0) {
                (Some(replaced), Some(found)) => replaced
                    .iter()
                    .any(|(path, old)| found.get(path) == old.as_ref()),
                (None, None) => true,
                _ => false,
            }
    }

    /// Whether the write changes something that is not as the last write left it. One that doesn't, such as a renewal,
    /// was asked for.
    fn is_repair(&self, found: &Fields, desired: &Fields) -> bool {
        let (Some(found), Some(desired)) = (&found.0, &desired.0) else {
            return true;
        };
        let is_ours = |field| self.written.contains(&digest(field));
        let changes_theirs = found
            .iter()
            .any(|field| desired.get(field.0) != Some(field.1) && !is_ours(field));
        changes_theirs || desired.keys().any(|path| !found.contains_key(path))
    }

    fn is_rapid(&self, now: Timestamp) -> bool {
        self.written_at
            .is_some_and(|time| now.duration_since(time.max(self.next_write)) < AT_ONCE)
    }
}

/// Who is in the way of that object, as a sentence. `managers` is empty if it has been deleted.
pub fn describe(object: &str, managers: &[ManagedFieldsEntry]) -> String {
    let others = managers
        .iter()
        .filter(|it| it.manager.as_deref() != Some(Component::TelemetryTls.manager()));
    let latest = others
        .max_by_key(|it| it.time.clone())
        .and_then(|it| it.manager.as_deref());
    let who = match latest {
        Some(manager) => format!("Field manager {manager:?} keeps undoing our writes to"),
        None if managers.is_empty() => "Another program keeps deleting".into(),
        None => "An admission webhook, or a program that only removes fields, keeps undoing our writes to".into(),
    };
    format!("{who} {object}, so they are backing off. Have it leave that object alone.")
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many writes are made in ten minutes, if each is followed after `gap` by `found(count)`.
    fn writes(gap: SignedDuration, found: impl Fn(u32) -> Option<serde_json::Value>) -> u32 {
        let mut history = WriteHistory::default();
        let mut now = Timestamp::UNIX_EPOCH;
        let mut count = 0;
        while now.as_second() < 600 {
            let found = Fields::of(found(count).as_ref());
            if history.is_conflict(&found, now) {
                now = now.max(history.next_write());
            }
            count += 1;
            history.record(
                &found,
                &Fields::of(Some(&json!({"data": {"crt": count, "key": count}}))),
                now,
            );
            now += gap;
        }
        count
    }

    #[test]
    fn reverts_back_off_and_renewals_do_not() {
        let fast = SignedDuration::from_millis(10);
        let slow = SignedDuration::from_secs(5);
        let revert = |count| Some(json!({"data": {"crt": "old", "key": count}}));
        assert!(writes(fast, revert) < 20);
        assert!(writes(slow, revert) < 20);
        assert!(
            writes(fast, |count| Some(
                json!({"data": {"crt": format!("junk {count}")}})
            )) < 45
        );
        assert!(writes(slow, |_| None) < 45);
        let renewal = |count| Some(json!({"data": {"crt": count, "key": count}}));
        assert_eq!(writes(slow, renewal), 120);
        assert_eq!(writes(fast, renewal), 60_000);
    }
}
