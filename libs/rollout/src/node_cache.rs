//! A kubelet keeps an immutable Secret or ConfigMap until no pod on its node uses that name. So after one is deleted
//! and created again, even a new pod may get the old content.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use shared_api::workloads::{MaterialRecord, NodeCache};

use crate::model::Pod;

/// A pod that uses a source.
pub struct User<'a> {
    pub pod: &'a Pod,
    /// Its replacement may start before it is gone.
    pub surges: bool,
}

/// The pods whose node may still have the old content. `recreated_at` is set if the source has a new UID.
pub fn update(
    before: &MaterialRecord,
    users: &[User<'_>],
    recreated_at: Option<Timestamp>,
) -> Option<NodeCache> {
    let scheduled: Vec<_> = users
        .iter()
        .filter(|user| user.pod.is_ready || !user.pod.node.is_empty())
        .collect();

    let mut cache = before.node_cache.clone();
    if let Some(since) = recreated_at
        && before.immutable == Some(true)
    {
        let cache = cache.get_or_insert(NodeCache {
            since,
            pods: BTreeMap::new(),
        });
        for User { pod, .. } in &scheduled {
            if pod.created < since {
                cache.pods.insert(pod.uid.clone(), pod.node.clone());
            }
        }
    }
    let NodeCache { since, pods: known } = cache?;

    // Even if every known pod of a node has gone, a pod that surges may have overlapped with one of them.
    let known_nodes: BTreeSet<_> = known.values().collect();
    let mut nodes = BTreeSet::new();
    for User { pod, surges } in &scheduled {
        if known.contains_key(&pod.uid) || (*surges && known_nodes.contains(&pod.node)) {
            nodes.insert(&pod.node);
        }
    }

    let mut pods = BTreeMap::new();
    for User { pod, .. } in &scheduled {
        if nodes.contains(&pod.node) {
            pods.insert(pod.uid.clone(), pod.node.clone());
        }
    }
    (!pods.is_empty()).then_some(NodeCache { since, pods })
}
