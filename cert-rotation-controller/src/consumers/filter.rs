//! Who follows which names, and which namespaces must be listed again for a name that is new.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use operator::AnyRef;
use rollout::Name;

/// Which pods, workloads and referrers are kept.
#[derive(Default)]
pub struct Filter {
    /// The objects that follow each name. A name is a source, a [`label_name`], or a workload whose template
    /// doesn't show what it uses.
    followers: HashMap<Arc<Name>, Vec<AnyRef>>,
    followed: HashMap<AnyRef, Vec<Arc<Name>>>,
    /// The namespaces where something has been dropped.
    has_dropped: HashSet<String>,
    /// Those of them where a name has been followed since, so that they must be listed again.
    needs_relist: HashSet<String>,
    being_relisted: HashSet<String>,
}

impl Filter {
    /// Whether the reflectors may lack an object of that namespace that is followed.
    pub fn is_incomplete(&self, namespace: &str) -> bool {
        self.needs_relist.contains(namespace) || self.being_relisted.contains(namespace)
    }

    /// False if there is no need.
    pub fn begin_relist(&mut self, namespace: &str) -> bool {
        let needed = self.needs_relist.take(namespace);
        self.being_relisted.extend(needed.clone());
        needed.is_some()
    }

    /// `is_done` is false if the list has failed.
    pub fn end_relist(&mut self, namespace: &str, is_done: bool) {
        self.being_relisted.remove(namespace);
        self.needs_relist
            .extend((!is_done).then(|| namespace.into()));
    }

    pub fn followers(&self, name: &Name) -> &[AnyRef] {
        self.followers.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether to keep an object of that namespace that has these names. If not, it notes that one was dropped.
    pub fn keeps(
        &mut self,
        namespace: &str,
        mut names: impl Iterator<Item = impl Borrow<Name>>,
    ) -> bool {
        let is_followed = names.any(|name| self.followers.contains_key(name.borrow()));
        if !is_followed && !self.has_dropped.contains(namespace) {
            self.has_dropped.insert(namespace.into());
        }
        is_followed
    }

    pub fn follow(&mut self, owner: &AnyRef, name: &Name) {
        if self
            .followers
            .get(name)
            .is_some_and(|followers| followers.contains(owner))
        {
            return;
        }
        let name = Arc::new(name.clone());
        let followers = self
            .followers
            .entry(name.clone())
            .or_insert_with(|| Vec::with_capacity(1));
        if followers.is_empty() && self.has_dropped.contains(&name.namespace) {
            self.needs_relist.insert(name.namespace.clone());
        }
        let known = self
            .followed
            .get_key_value(owner)
            .map(|(owner, _)| owner.clone());
        followers.push(known.unwrap_or_else(|| owner.clone()));
        self.followed.entry(owner.clone()).or_default().push(name);
    }

    pub fn retain(&mut self, owner: &AnyRef, keep: impl Fn(&Name) -> bool) {
        let Some(names) = self.followed.get_mut(owner) else {
            return;
        };
        for name in names.extract_if(.., |name| !keep(name)) {
            let Some(followers) = self.followers.get_mut(&name) else {
                continue;
            };
            followers.retain(|other| other != owner);
            if followers.is_empty() {
                self.followers.remove(&name);
            }
        }
        if names.is_empty() {
            self.followed.remove(owner);
        }
    }
}

/// The name by which the pods with that label are followed.
pub fn label_name(namespace: &str, (key, value): &(String, String)) -> Name {
    Name::new("Label", namespace, &format!("{key}={value}"))
}
