//! Anyone can write any number of Secrets whose annotations name an object. This bounds how much of them a reconcile of
//! that object reads.
//!
//! Those that may be in use are read first. One of them is enough to hold a stage, and when it goes the next is read.

use std::collections::BTreeMap;

use operator::ApiError;

use crate::children::{Child, Stored};
use crate::cluster::Cluster;

/// As JSON, in the object's own namespace and in each other.
const OWN_BYTES: usize = 16_000_000;
const OTHER_BYTES: usize = 2_000_000;
/// What a smaller child counts as.
const LEAST_BYTES: usize = 10_000;

pub struct Allowance<'a> {
    own_namespace: &'a str,
    left: BTreeMap<String, usize>,
}

impl<'a> Allowance<'a> {
    pub fn new(own_namespace: &'a str) -> Self {
        Self {
            own_namespace,
            left: BTreeMap::new(),
        }
    }

    /// `None` too if the child's namespace has used up its allowance.
    pub async fn read(
        &mut self,
        cluster: &impl Cluster,
        child: &Child,
    ) -> Result<Option<Stored>, ApiError> {
        let bytes = match child.namespace == self.own_namespace {
            true => OWN_BYTES,
            false => OTHER_BYTES,
        };
        let left = self.left.entry(child.namespace.clone()).or_insert(bytes);
        if *left == 0 {
            return Ok(None);
        }
        let stored = cluster.get(child).await?;
        *left = left.saturating_sub(stored.as_ref().map_or(0, size).max(LEAST_BYTES));
        Ok(stored)
    }
}

/// Whether the clean-up has found that nothing uses the child. Sort by it before reading.
pub fn is_unused(cluster: &impl Cluster, child: &Child) -> bool {
    cluster.index().get(child).is_some_and(|it| it.is_unused)
}

fn size(stored: &Stored) -> usize {
    let json = match stored {
        Stored::Certificate(it) => serde_json::to_vec(it),
        Stored::ConfigMap(it) => serde_json::to_vec(it),
        Stored::Secret(it) => serde_json::to_vec(it),
    };
    json.map_or(0, |it| it.len())
}
