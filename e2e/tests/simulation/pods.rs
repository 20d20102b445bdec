//! The workloads, their own controllers, and the programs in their pods.

use std::net::Ipv4Addr;
use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use rollout::{Action, Consumer, Name, Network, Operation, Pod, Use, Workload};
use shared_api::whole_second;

use crate::issuer::Issuer;
use crate::{Files, SECRETS};

pub struct Workloads {
    /// The hash on each one's template.
    templates: [Option<String>; SECRETS],
    /// How long after a refresh each one's program rereads its files, if it ever does.
    delays: [Option<SignedDuration>; SECRETS],
    pods: Vec<Running>,
    last_uid: u32,
}

struct Running {
    /// Of its workload, and of the Secret that it mounts.
    index: usize,
    /// The hash on the template that it was made from.
    template: Option<String>,
    pod: Arc<Pod>,
    loaded: Files,
    rereads_at: Option<Timestamp>,
}

pub fn name(kind: &str, index: usize) -> Name {
    Name::new(kind, "n", ["a", "b"][index])
}

impl Workloads {
    pub fn new(rng: &mut Rng) -> Self {
        let mut delay = || [Some(0), Some(40), None][rng.usize(..3)].map(SignedDuration::from_secs);
        Self {
            templates: Default::default(),
            delays: [delay(), delay()],
            pods: Vec::new(),
            last_uid: 0,
        }
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Files> {
        self.pods.iter().map(|it| &it.loaded)
    }

    pub fn loaded_by(&self, uid: &str) -> Option<&Files> {
        Some(&self.pods.iter().find(|it| it.pod.uid == uid)?.loaded)
    }

    pub fn consumer(&self, index: usize) -> Consumer {
        let workload = Workload {
            template_hash: self.templates[index].clone(),
            wanted: 1,
            ..Workload::default()
        };
        let pods = self.pods.iter().filter(|it| it.index == index);
        Consumer {
            name: name("Deployment", index),
            workload: Some(workload.into()),
            owner: None,
            pods: pods.map(|it| it.pod.clone()).collect(),
        }
    }

    pub fn lose_node(&mut self, index: usize) {
        self.pods.retain(|it| it.index != index);
    }

    /// One step of a workload's programs and of its own controller: a new pod first, and the old one later.
    pub fn run(&mut self, index: usize, issuer: &Issuer, now: Timestamp) {
        let files = &issuer.secrets[index].0;
        for running in self.pods.iter_mut().filter(|it| it.index == index) {
            if running.rereads_at.take_if(|time| *time <= now).is_some() {
                running.loaded = files.clone();
            }
        }
        let is_wanted =
            |it: &Running| !it.pod.is_terminating && it.template == self.templates[index];
        if !self
            .pods
            .iter()
            .any(|it| it.index == index && is_wanted(it))
        {
            self.start_pod(index, files.clone(), now);
        } else if let Some(place) = self
            .pods
            .iter()
            .position(|it| it.index == index && !is_wanted(it))
        {
            self.pods.remove(place);
        }
    }

    fn start_pod(&mut self, index: usize, loaded: Files, now: Timestamp) {
        self.last_uid += 1;
        let pod = Pod {
            name: self.last_uid.to_string(),
            uid: self.last_uid.to_string(),
            uses: vec![Use {
                source: name("Secret", index),
                is_refreshed: true,
                ..Use::default()
            }],
            created: whole_second(now),
            hash: self.templates[index].clone(),
            is_ready: true,
            network: Network {
                labels: vec![("app".into(), "any".into())],
                addresses: vec![Ipv4Addr::LOCALHOST.into()],
                ports: Vec::new(),
            },
            ..Pod::default()
        };
        self.pods.push(Running {
            index,
            template: pod.hash.clone(),
            pod: pod.into(),
            loaded,
            rereads_at: None,
        });
    }

    pub fn take(&mut self, action: &Action, now: Timestamp) {
        let index = usize::from(action.workload.name == "b");
        let running = self.pods.iter_mut().filter(|it| it.index == index);
        match &action.operation {
            Operation::Restart { hash } => self.templates[index] = Some(hash.clone()),
            Operation::Evict { uid, .. } => {
                for it in running.filter(|it| it.pod.uid == *uid) {
                    Arc::make_mut(&mut it.pod).is_terminating = true;
                }
            }
            Operation::Reload { pods } => {
                for it in running {
                    if let Some(reloaded) = pods.iter().find(|pod| pod.name == it.pod.name) {
                        let pod = Arc::make_mut(&mut it.pod);
                        pod.hash = Some(reloaded.hash.clone());
                        pod.parts.clone_from(&reloaded.parts);
                        it.rereads_at = self.delays[index].map(|delay| now + delay);
                    }
                }
            }
        }
    }
}
