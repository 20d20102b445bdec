//! What each Secret and bundle last held, and when that changed.

use jiff::{SignedDuration, Timestamp};
use shared_api::whole_second;
use shared_api::workloads::{MaterialRecord, Version};

use super::Name;

/// The leaf or the bundle of a source, as it is now.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// This source has no such part.
    Unused,
    Missing,
    /// It fails its checks. The digest is empty if it is beyond having one.
    Bad {
        sha256: String,
    },
    Good {
        sha256: String,
        urgent_at: Option<Timestamp>,
    },
}

/// A Secret or ConfigMap that pods may use.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub name: Name,
    pub leaf: Reading,
    pub bundle: Reading,
    /// When it was last written, by the clock that dates pods too, cut to the second.
    pub written_at: Option<Timestamp>,
    /// Its issuer's word for when it last replaced other material.
    pub stamp: Option<Timestamp>,
}

/// The records, brought up to date.
pub fn record(held: &[MaterialRecord], sources: &[Source], now: Timestamp) -> Vec<MaterialRecord> {
    let record = |source: &Source| {
        let name = source.name.to_string();
        let before = held.iter().find(|record| record.source == name);
        let leaf = version(before.and_then(|record| record.leaf.as_ref()), &source.leaf, source, now);
        let bundle = version(before.and_then(|record| record.bundle.as_ref()), &source.bundle, source, now);
        (leaf.is_some() || bundle.is_some()).then_some(MaterialRecord { source: name, leaf, bundle })
    };
    sources.iter().filter_map(record).collect()
}

/// Pods are dated to the second, so one from the second of a change may have started before it.
pub(super) fn next_second(time: Timestamp) -> Timestamp {
    whole_second(time).checked_add(SignedDuration::from_secs(1)).unwrap_or(time)
}

fn version(before: Option<&Version>, reading: &Reading, source: &Source, now: Timestamp) -> Option<Version> {
    match (reading, before) {
        (Reading::Unused, _) | (Reading::Missing, None) => None,
        (Reading::Missing | Reading::Bad { .. }, Some(before)) => {
            Some(Version { displaced: Some(true), ..before.clone() })
        }
        (Reading::Bad { sha256 }, None) => Some(Version {
            sha256: sha256.clone(),
            changed_at: source.stamp.map(next_second),
            displaced: Some(true),
            ..Version::default()
        }),
        (Reading::Good { sha256, urgent_at }, Some(before)) if *sha256 == before.sha256 => {
            Some(Version { urgent_at: *urgent_at, displaced: None, ..before.clone() })
        }
        (Reading::Good { sha256, urgent_at }, before) => Some(Version {
            sha256: sha256.clone(),
            changed_at: if before.is_some() { Some(source.written_at.unwrap_or(now)) } else { source.stamp }
                .map(next_second),
            urgent_at: *urgent_at,
            replaced_urgent_at: before.and_then(|before| before.urgent_at),
            displaced: None,
        }),
    }
}
