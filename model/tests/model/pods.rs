//! Deployments of one pod, their own controller, and the files that each pod has loaded.

use std::net::Ipv4Addr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use pki::{Bundle, Chain, Crls, Expected};
use rollout::{Consumer, Name, Network, Operation, Pod, Use, Workload};
use serde_json::{Value, json};
use tls_secrets::{TlsSecret, cas_in};

use crate::specs::Team;
use crate::store::Store;

/// What a pod read when it started or reloaded.
#[derive(Clone, PartialEq)]
pub struct Files {
    /// A pod that mounts only a bundle has none.
    pub leaf: Option<Chain>,
    pub trust: Bundle,
    crls: Crls,
}

impl Files {
    /// `None` if a program could not start on what the Secret or ConfigMap holds.
    pub fn read(store: &Store, source: &Name) -> Option<Self> {
        let files = if source.kind == "Secret" {
            let secret = store.secrets.get(&source.namespace, &source.name)?;
            Self {
                leaf: Some(secret.pair().ok()?.chain().clone()),
                trust: secret.bundle(),
                crls: secret.crls(&secret.bundle()),
            }
        } else {
            Self {
                leaf: None,
                crls: Crls::default(),
                trust: cas_in(store.config_maps.get(&source.namespace, &source.name)?),
            }
        };
        Some(files).filter(|it| !it.trust.is_empty())
    }

    /// Whether a pod with these files accepts the certificate of the other.
    pub fn accepts(&self, other: &Self, now: Timestamp) -> bool {
        let expected = Expected {
            trust: Some(&self.trust),
            ..Expected::default()
        };
        let mut chain = other.leaf.iter();
        chain.all(|chain| pki::check_leaf(chain, &expected, now).is_ok())
            && !other.is_revoked_by(self)
    }

    pub fn is_revoked_by(&self, other: &Self) -> bool {
        self.leaf
            .iter()
            .any(|chain| other.crls.revoke(chain.leaf()))
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        let mut chain = self.leaf.iter();
        chain.any(|chain| !chain.leaf().is_current(now))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Paused,
    /// A new pod never starts, so the old one stays.
    Hangs,
    /// A new pod starts two hours after it was made.
    StartsLate,
    /// Its pods have a field that gridtls can't read.
    Unreadable,
    /// Its pods answer no probe.
    Silent,
}

#[derive(Clone)]
pub struct Deployment {
    pub name: Name,
    pub team: Team,
    /// The Secret or ConfigMap in its template.
    pub source: Name,
    pub fault: Fault,
    /// Whether its program reads its files again when they are refreshed.
    pub rereads: bool,
    /// Only an init container mounts its Secret.
    pub has_init_container: bool,
    /// Its pods answer no probe until then.
    pub paused_until: Timestamp,
    template_hash: Option<String>,
    pods: Vec<Running>,
    /// How many pods it has had.
    pub made: u32,
}

#[derive(Clone)]
struct Running {
    pod: Arc<Pod>,
    template_hash: Option<String>,
    /// Absent until it has started.
    files: Option<Files>,
}

/// The pod as gridtls reads it from the API, with those `initContainers`.
fn parsed(pod: &Pod, init_containers: Value) -> Option<Pod> {
    let volumes = json!([{"name": "tls", "secret": {"secretName": pod.uses[0].source.name}}]);
    let object = json!({
        "metadata": {"namespace": pod.workload.namespace, "name": pod.name, "uid": pod.uid, "creationTimestamp": pod.created},
        "spec": {"volumes": volumes, "initContainers": init_containers},
    });
    rollout::parse::pod(&serde_json::from_value(object).unwrap())
}

impl Deployment {
    pub fn new(team: Team, name: &str, source: Name) -> Self {
        Self {
            name: Name::new("Deployment", &source.namespace, name),
            team,
            source,
            fault: Fault::None,
            rereads: true,
            has_init_container: false,
            paused_until: Timestamp::UNIX_EPOCH,
            template_hash: None,
            pods: Vec::new(),
            made: 0,
        }
    }

    /// The files of each pod that runs.
    pub fn loaded(&self) -> impl Iterator<Item = &Files> {
        self.pods.iter().filter_map(|it| it.files.as_ref())
    }

    pub fn answers(&self, now: Timestamp) -> bool {
        self.fault != Fault::Silent && now >= self.paused_until
    }

    /// What a probe of that pod is shown.
    pub fn served_by(&self, uid: &str, now: Timestamp) -> Option<&Files> {
        self.pods
            .iter()
            .filter(|_| self.answers(now))
            .find(|it| it.pod.uid == uid)?
            .files
            .as_ref()
    }

    pub fn uses(&self, source: &Name) -> bool {
        self.source == *source || self.pods.iter().any(|it| it.pod.uses[0].source == *source)
    }

    pub fn consumer(&self) -> Consumer {
        let workload = Workload {
            name: self.name.clone(),
            uses: self.mounts(),
            template_hash: self.template_hash.clone(),
            wanted: 1,
            ready: self.loaded().count().try_into().unwrap(),
            is_paused: self.fault == Fault::Paused,
            surges: true,
            ..Workload::default()
        };
        Consumer {
            name: self.name.clone(),
            workload: Some(workload.into()),
            owner: None,
            pods: Vec::from_iter(self.pods.iter().filter_map(|it| match self.fault {
                Fault::Unreadable => parsed(&it.pod, json!(7)).map(Into::into),
                _ => Some(it.pod.clone()),
            })),
        }
    }

    fn mounts(&self) -> Vec<Use> {
        let uses = self.usual_mounts();
        if !self.has_init_container {
            return uses;
        }
        let pod = Pod {
            uses,
            workload: self.name.clone(),
            ..Pod::default()
        };
        let init_containers = json!([{"volumeMounts": [{"name": "tls"}]}]);
        parsed(&pod, init_containers).unwrap().uses
    }

    fn usual_mounts(&self) -> Vec<Use> {
        vec![Use {
            source: self.source.clone(),
            is_refreshed: true,
            ..Use::default()
        }]
    }

    pub fn lose_node(&mut self) {
        self.pods.clear();
    }

    /// When a pod that starts late does so.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let pending = self.pods.iter().find(|it| it.files.is_none())?;
        (self.fault == Fault::StartsLate)
            .then(|| pending.pod.created + SignedDuration::from_hours(2))
    }

    /// One move of the Deployment's controller or of the kubelet: a new pod is made, then starts, and then the old one
    /// goes. Returns whether there was one to make.
    pub fn step(&mut self, store: &Store) -> bool {
        let is_wanted = |it: &Running| {
            it.template_hash == self.template_hash && it.pod.uses[0].source == self.source
        };
        let Some(place) = self.pods.iter().position(is_wanted) else {
            if self.fault == Fault::Paused && !self.pods.is_empty() {
                return false;
            }
            self.pods.retain(|it| it.files.is_some());
            self.make_pod(store.now);
            return true;
        };
        if let Some(loaded) = &mut self.pods[place].files {
            // Where nothing rolls the pods, the kubelet's refresh is all that they get.
            let is_refreshed = self.rereads && !store.enabled.has_rollouts();
            let files = is_refreshed.then(|| Files::read(store, &self.source));
            if let Some(files) = files.flatten().filter(|it| it != loaded) {
                *loaded = files;
                return true;
            }
            let has_old_pods = self.pods.len() > 1;
            self.pods = vec![self.pods.swap_remove(place)];
            return has_old_pods;
        }
        if self.fault == Fault::Hangs || self.wake_at().is_some_and(|time| store.now < time) {
            return false;
        }
        let running = &mut self.pods[place];
        running.files = Files::read(store, &self.source);
        if running.files.is_some() {
            let pod = Arc::make_mut(&mut running.pod);
            pod.started = Some(store.now);
            pod.is_ready = true;
            pod.is_pending = false;
        }
        running.files.is_some()
    }

    fn make_pod(&mut self, now: Timestamp) {
        self.made += 1;
        let name = format!("{}-{}-{}", self.name.namespace, self.name.name, self.made);
        let pod = Pod {
            uid: name.clone(),
            name,
            workload: self.name.clone(),
            uses: self.mounts(),
            created: now,
            hash: self.template_hash.clone(),
            is_pending: true,
            network: Network {
                labels: vec![("app".into(), self.name.name.clone())],
                addresses: vec![Ipv4Addr::LOCALHOST.into()],
                ports: Vec::new(),
            },
            ..Pod::default()
        };
        self.pods.push(Running {
            pod: pod.into(),
            template_hash: self.template_hash.clone(),
            files: None,
        });
    }

    /// Takes an action of cert-rotation-controller.
    pub fn take(&mut self, operation: &Operation, store: &Store) {
        match operation {
            Operation::Restart { hash } => self.template_hash = Some(hash.clone()),
            Operation::Evict { uid, .. } => self.pods.retain(|it| it.pod.uid != *uid),
            Operation::Reload { pods } => {
                for running in &mut self.pods {
                    let Some(reloaded) = pods.iter().find(|it| it.name == running.pod.name) else {
                        continue;
                    };
                    let pod = Arc::make_mut(&mut running.pod);
                    pod.hash = Some(reloaded.hash.clone());
                    pod.parts.clone_from(&reloaded.parts);
                    if self.rereads && running.files.is_some() {
                        running.files =
                            Files::read(store, &pod.uses[0].source).or(running.files.take());
                    }
                }
            }
        }
    }
}
