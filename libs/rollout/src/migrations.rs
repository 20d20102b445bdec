//! Brings a record that an earlier release stored to today's form, so that an upgrade restarts no workload.
//!
//! The first records had no `instance`, and knew nothing of chains, CAs and other keys. Those are filled in from the
//! source, as if they had not changed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use shared_api::names;
use shared_api::workloads::{MaterialRecord, Version};

use crate::source::{ContentState, OtherKey, Source};

/// `keys` are the other keys to keep on record, and `written_at` is when the source got what it holds now. The record
/// of a source that doesn't exist stays as it is until the source is back.
pub fn migrate<'a>(
    stored: &'a MaterialRecord,
    source: &Source,
    keys: &BTreeMap<String, OtherKey>,
    written_at: Timestamp,
) -> Cow<'a, MaterialRecord> {
    let (None, Some(uid)) = (&stored.instance, &source.uid) else {
        return Cow::Borrowed(stored);
    };
    let mut record = stored.clone();
    record.instance = Some(names::digest(uid));

    // A key that has the leaf in it starts from this, since it changed when the leaf did.
    let mut with_leaf = Version::default();
    match &source.leaf {
        ContentState::Unused | ContentState::Missing => {}
        ContentState::Invalid(content) => {
            if let Some(leaf) = record
                .leaf
                .as_mut()
                .filter(|it| it.sha256 == content.sha256)
            {
                leaf.chain.clone_from(&content.chain);
            }
            // Keys beside an invalid leaf are not put on record.
            return Cow::Owned(record);
        }
        ContentState::Valid(content) => {
            let leaf = record.leaf.get_or_insert_default();
            leaf.chain.clone_from(&content.chain);
            if !source.is_reissuing {
                leaf.ca.clone_from(&content.ca);
            }
            if leaf.sha256 == content.sha256 {
                with_leaf.changed_at = leaf.changed_at;
                with_leaf.replaced_urgent_at = leaf.replaced_urgent_at;
            } else {
                with_leaf.changed_at = Some(written_at);
                with_leaf.replaced_urgent_at = leaf.urgent_at;
            }
        }
    }
    for (name, key) in keys {
        let mut version = if key.holds_leaf {
            with_leaf.clone()
        } else {
            Version::default()
        };
        version.sha256.clone_from(&key.digest);
        record.keys.insert(name.clone(), version);
    }
    Cow::Owned(record)
}
