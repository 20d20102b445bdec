//! Objects that are read by name, and kept until a metadata watch says that they changed.
//!
//! Memory follows what our specs name, however many Secrets the cluster has, and it makes no difference who wrote an
//! object or which labels it has. A large install keeps only those of its latest passes, and reads the others again when it must.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shared_api::MetadataExt;
use shared_api::names::{annotation, label};

use crate::cache::{OnChange, version};
use crate::{
    Backoff, Cache, Change, Context, Glimpsed, Index, Key, Store, StoreError, Subject, Unread,
    Watch, lock, sleep_until,
};

/// With the backoff, about a minute.
const INSISTENCE: usize = 7;
/// How many subjects keep what they read after their pass has ended.
const MOST_RECENT: usize = 32;

/// The objects of one kind that passes have read. Cheap to clone.
#[derive(Clone)]
pub struct Followed<K> {
    store: Store,
    state: Arc<Mutex<State<K>>>,
    owners: Cache<String>,
}

struct State<K> {
    readers: Index<Subject, Key>,
    entries: HashMap<Key, Entry<K>>,
    /// Those whose passes ended last, oldest first.
    recent: VecDeque<Subject>,
    /// For [`Context::follow_own`]: all that the watch has shown, or that we have tried to write.
    existed: Option<Glimpsed>,
}

struct Entry<K> {
    known: Option<Known<K>>,
    /// The newest resourceVersion that the watch has shown.
    seen: u64,
    /// Counts what the watch has said, so that a read can tell whether it was overtaken.
    news: u64,
}

struct Known<K> {
    object: Option<Arc<K>>,
    version: u64,
    written_at: Option<Timestamp>,
}

impl Context {
    /// Starts to follow a kind, and returns once no change can be missed.
    pub async fn follow<K: Send + Sync + 'static>(&self, watch: Watch) -> Followed<K> {
        self.follow_with(watch, None, |_| None, Box::new(|_, _, _| {}))
            .await
    }

    /// [`Self::follow`], for a kind whose objects the caller makes. `on_owner` gets the key, the old owner and the new,
    /// of any object of ours.
    ///
    /// An object that the watch has never shown reads as missing without a request. If the watch was only late, the
    /// attempt to create it is a conflict, and the next read is a real one.
    pub async fn follow_own<K: Send + Sync + 'static>(
        &self,
        watch: Watch,
        on_owner: impl Fn(&Key, Option<&String>, Option<&String>) + Send + Sync + 'static,
    ) -> Followed<K> {
        fn owner(object: &Unread) -> Option<&str> {
            object
                .annotation(annotation::OWNER)
                .filter(|_| object.label(label::MANAGED_BY) == Some(label::GRIDTLS))
        }
        self.follow_with(watch, Some(Glimpsed::default()), owner, Box::new(on_owner))
            .await
    }

    async fn follow_with<K: Send + Sync + 'static>(
        &self,
        watch: Watch,
        existed: Option<Glimpsed>,
        owner: fn(&Unread) -> Option<&str>,
        on_owner: Box<OnChange<String>>,
    ) -> Followed<K> {
        let state = State {
            readers: Index::default(),
            entries: HashMap::new(),
            recent: VecDeque::new(),
            existed,
        };
        let state = Arc::new(Mutex::new(state));
        let listener = state.clone();
        let owners = Cache::start(
            self,
            watch.metadata_only(),
            Arc::new(move |change| lock(&listener).hear(&change)),
            Box::new(move |object| owner(&object).map(Into::into)),
            on_owner,
        );
        owners.synced().await;
        Followed {
            store: self.store().clone(),
            state,
            owners,
        }
    }
}

impl<K> Followed<K> {
    /// Begins a pass. `subject` is woken when anything changes that it reads through this, missing objects included.
    pub fn reader(&self, subject: &Subject) -> Reader<'_, K> {
        lock(&self.state).recent.retain(|other| other != subject);
        Reader {
            followed: self,
            subject: subject.clone(),
            read: Mutex::default(),
        }
    }
}

/// The reads and writes of one pass. When it ends, its subject stops following what it no longer read.
pub struct Reader<'a, K> {
    followed: &'a Followed<K>,
    subject: Subject,
    read: Mutex<HashSet<Key>>,
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned + Serialize> Reader<'_, K> {
    /// The object, without its `managedFields`.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<Option<Arc<K>>, StoreError> {
        let key = Key::new(namespace, name);
        lock(&self.read).insert(key.clone());
        let news = {
            let mut state = lock(&self.followed.state);
            state.readers.add(&self.subject, key.clone());
            let may_exist = state
                .existed
                .as_ref()
                .is_none_or(|existed| existed.may_have(&key));
            let entry = state.entries.entry(key.clone()).or_insert(Entry {
                known: None,
                seen: 0,
                news: 0,
            });
            if entry.known.is_some() || !may_exist {
                return Ok(entry.known.as_ref().and_then(|known| known.object.clone()));
            }
            entry.news
        };
        let known = Known::of(
            self.followed
                .store
                .namespaced::<K>(namespace)
                .get(name)
                .await?,
        );
        let object = known.object.clone();
        let mut state = lock(&self.followed.state);
        if let Some(entry) = state
            .entries
            .get_mut(&key)
            .filter(|entry| entry.news == news && entry.known.is_none())
        {
            entry.known = Some(known);
        }
        Ok(object)
    }

    /// [`Self::get`] for an object that someone else will write for us, so that no conflict would reveal a late watch.
    pub async fn get_surely(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<K>>, StoreError> {
        lock(&self.followed.state).glimpse(&Key::new(namespace, name));
        self.get(namespace, name).await
    }

    /// When this very version of an object was written, in whole seconds by the API server's clock, if that is known.
    pub fn written_at(&self, object: &K) -> Option<Timestamp> {
        let state = lock(&self.followed.state);
        let known = state.entries.get(&Key::of(object.meta()))?.known.as_ref()?;
        known
            .written_at
            .filter(|_| known.version == version(object.meta()))
    }

    /// Creates or replaces an object, as [`crate::Objects::save`] does, and wakes all that read it.
    pub async fn save(&self, object: &K) -> Result<Arc<K>, StoreError> {
        let key = Key::of(object.meta());
        lock(&self.followed.state).glimpse(&key);
        let outcome = self
            .followed
            .store
            .namespaced::<K>(key.namespace())
            .save(object)
            .await;
        outcome
            .map(|written| self.absorb(written))
            .inspect_err(|_| lock(&self.followed.state).forget(&key))
    }

    /// Takes in what some other write returned, and wakes all that read it.
    pub fn absorb(&self, mut written: K) -> Arc<K> {
        let written_at = take_written_at(written.meta_mut());
        self.followed
            .owners
            .absorb_kept(written.meta().clone().into());
        let (key, mut state) = (Key::of(written.meta()), lock(&self.followed.state));
        let (version, written) = (version(written.meta()), Arc::new(written));
        if let Some(entry) = state.entries.get_mut(&key) {
            entry.news += 1;
            entry.known = (version >= entry.seen).then(|| Known {
                object: Some(written.clone()),
                version,
                written_at,
            });
        }
        state.readers.holders(&key).for_each(Subject::wake);
        written
    }

    /// [`Self::save`] for what can't be had again, such as the answer to a token. It outlasts a short outage.
    pub async fn save_insistently(&self, object: K) -> Result<Arc<K>, StoreError> {
        let mut backoff = Backoff::default();
        for _ in 0..INSISTENCE {
            match self.save(&object).await {
                Err(error) if !error.is_conflict() && !error.is_refused() => {
                    tracing::warn!("{error}")
                }
                outcome => return outcome,
            }
            sleep_until(backoff.fail(Timestamp::now(), None)).await;
        }
        self.save(&object).await
    }

    /// Deletes an object, if it is still as it was read.
    pub async fn delete(&self, checked: &ObjectMeta) -> Result<(), StoreError> {
        let key = Key::of(checked);
        let outcome = self
            .followed
            .store
            .namespaced::<K>(key.namespace())
            .delete(checked)
            .await;
        lock(&self.followed.state).forget(&key);
        outcome
    }
}

impl<K> Drop for Reader<'_, K> {
    fn drop(&mut self) {
        let (read, mut state) = (lock(&self.read), lock(&self.followed.state));
        for key in state
            .readers
            .retain(&self.subject, |key| read.contains(key))
        {
            state.entries.remove(&key);
        }
        if !read.is_empty() {
            state.age(self.subject.clone());
        }
    }
}

impl<K: Resource> Known<K> {
    fn of(mut object: Option<K>) -> Self {
        let written_at = object
            .as_mut()
            .and_then(|object| take_written_at(object.meta_mut()));
        let version = object.as_ref().map_or(0, |object| version(object.meta()));
        Self {
            object: object.map(Arc::new),
            version,
            written_at,
        }
    }
}

fn take_written_at(meta: &mut ObjectMeta) -> Option<Timestamp> {
    meta.managed_fields
        .take()?
        .into_iter()
        .filter_map(|entry| Some(entry.time?.0))
        .max()
}

impl<K> State<K> {
    fn hear(&mut self, change: &Change<'_>) {
        let (Change::Seen(meta) | Change::Gone(meta)) = change else {
            for entry in self.entries.values_mut() {
                *entry = Entry {
                    known: None,
                    seen: 0,
                    news: entry.news + 1,
                };
            }
            return self.readers.all_holders().for_each(Subject::wake);
        };
        let (key, version) = (Key::of(meta), version(meta));
        self.glimpse(&key);
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.seen = version;
        let is_old = |known: &Known<K>| match change {
            Change::Seen(_) => known.version >= version,
            _ => known.version > version,
        };
        let is_news = version == 0 || !entry.known.as_ref().is_some_and(is_old);
        if is_news {
            self.forget(&key);
        }
        // One of several readers may have fetched this version ahead of the watch, and the others know nothing of it.
        if is_news || self.readers.holders(&key).nth(1).is_some() {
            self.readers.holders(&key).for_each(Subject::wake);
        }
    }

    fn glimpse(&mut self, key: &Key) {
        self.existed.iter_mut().for_each(|existed| existed.add(key));
    }

    /// Notes that a pass has ended, and lets go of what the one that ended longest ago has read.
    fn age(&mut self, subject: Subject) {
        self.recent.push_back(subject);
        let Some(oldest) = (self.recent.len() > MOST_RECENT)
            .then(|| self.recent.pop_front())
            .flatten()
        else {
            return;
        };
        for key in self.readers.things(&oldest) {
            self.entries
                .get_mut(key)
                .into_iter()
                .for_each(|entry| entry.known = None);
        }
    }

    fn forget(&mut self, key: &Key) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.known = None;
            entry.news += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Queue;

    #[test]
    fn a_version_that_was_read_ahead_of_the_watch_wakes_only_if_there_are_other_readers() {
        for (readers, expected) in [(&["a"][..], 0), (&["a", "b"], 2)] {
            let (queue, key) = (Queue::default(), Key::cluster("shared"));
            let known = Some(Known::<()> {
                object: None,
                version: 2,
                written_at: None,
            });
            let entries = HashMap::from([(
                key.clone(),
                Entry {
                    known,
                    seen: 1,
                    news: 0,
                },
            )]);
            let mut state = State {
                readers: Index::default(),
                entries,
                recent: VecDeque::new(),
                existed: None,
            };
            for name in readers {
                state
                    .readers
                    .add(&queue.subject(&Key::cluster(name)), key.clone());
            }
            let meta = ObjectMeta {
                name: Some("shared".into()),
                resource_version: Some("2".into()),
                ..Default::default()
            };
            state.hear(&Change::Seen(&meta));
            assert_eq!(queue.waiting(), expected);
        }
    }
}
