//! Anyone can write a Secret whose annotations name another namespace's object. This bounds how much of such Secrets a
//! reconcile of that object reads.

use std::collections::{BTreeMap, BTreeSet};

use operator::ApiError;

use crate::children::{Child, Stored};
use crate::cluster::Cluster;

/// For each namespace but the object's own.
const BYTES: usize = 2_000_000;

pub struct Allowance<'a> {
    own_namespace: &'a str,
    /// What a smaller child counts as.
    least: usize,
    used: BTreeMap<String, usize>,
    /// The namespaces that had more. A stage waits for them, since what was not read may be in use.
    pub exceeded: BTreeSet<String>,
}

impl<'a> Allowance<'a> {
    /// It allows at most `count` children in each other namespace.
    pub fn new(own_namespace: &'a str, count: usize) -> Self {
        Self {
            own_namespace,
            least: BYTES / count.max(1),
            used: BTreeMap::new(),
            exceeded: BTreeSet::new(),
        }
    }

    /// `None` too if the child's namespace has used up its allowance.
    pub async fn read(
        &mut self,
        cluster: &impl Cluster,
        child: &Child,
    ) -> Result<Option<Stored>, ApiError> {
        if child.namespace == self.own_namespace {
            return cluster.get(child).await;
        }
        let used = self.used.entry(child.namespace.clone()).or_default();
        if *used >= BYTES {
            self.exceeded.insert(child.namespace.clone());
            return Ok(None);
        }
        let stored = cluster.get(child).await?;
        *used += stored.as_ref().map_or(0, size).max(self.least);
        Ok(stored)
    }
}

fn size(stored: &Stored) -> usize {
    let json = match stored {
        Stored::Certificate(it) => serde_json::to_vec(it),
        Stored::ConfigMap(it) => serde_json::to_vec(it),
        Stored::Secret(it) => serde_json::to_vec(it),
    };
    json.map_or(0, |it| it.len())
}
