//! Runs the pods of `examples/etcd.yaml` as real etcd members, each at a loopback address of its own.
//!
//! A member gets its pod's arguments, and the files that its Secret had when it started. Their names resolve through
//! a hosts file, which each mounts in a namespace of its own.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::api::Api;
use crate::https::exchange;
use crate::kubelet::set_running;
use crate::process::{Process, Sandbox, Signal, output, signal};
use crate::server::pod_ip;
use crate::{Context, Object, Result, lock, ms, tools, until};

const NAMES: [&str; 3] = ["etcd-0", "etcd-1", "etcd-2"];
const WITH_HOSTS: &str = r#"mount --bind hosts /etc/hosts && exec "$@""#;

/// Runs until it is dropped.
pub struct EtcdPods(Arc<Node>);

struct Node {
    api: Api,
    addresses: BTreeMap<&'static str, Ipv4Addr>,
    state: Mutex<State>,
    sandbox: Sandbox,
}

#[derive(Default)]
struct State {
    /// The pod that is kept from starting.
    held: Option<&'static str>,
    starts: usize,
    ready: usize,
    /// The fewest members that were ready at once, since all three first were.
    fewest_ready: Option<usize>,
}

struct Member {
    uid: String,
    process: Process,
    is_ready: bool,
}

impl EtcdPods {
    pub fn start(api: &Api) -> Result<Self> {
        let node = Arc::new(Node {
            api: api.clone(),
            addresses: NAMES.map(|name| (name, pod_ip())).into(),
            state: Mutex::default(),
            sandbox: Sandbox::new()?,
        });
        // A member looks up the name of each peer's address, and on loopback all connect from the same one.
        let mut hosts = "127.0.0.1 peer.etcd.kv.svc.cluster.local localhost\n".to_owned();
        for (name, address) in &node.addresses {
            hosts += &format!("{address} {name}.etcd.kv.svc\n");
        }
        node.sandbox.write("hosts", hosts)?;
        let alive = Arc::downgrade(&node);
        thread::spawn(move || {
            let mut members = BTreeMap::new();
            while let Some(node) = alive.upgrade() {
                // The next round starts over.
                let _ = node.sync(&mut members);
                thread::sleep(ms(250));
            }
        });
        Ok(Self(node))
    }

    /// Keeps that pod from starting, or none.
    pub fn hold(&self, pod: Option<&'static str>) {
        lock(&self.0.state).held = pod;
    }

    pub fn starts(&self) -> usize {
        lock(&self.0.state).starts
    }

    pub fn ready(&self) -> usize {
        lock(&self.0.state).ready
    }

    /// The fewest members that were ready at once, since all three first were.
    pub fn fewest_ready(&self) -> Option<usize> {
        lock(&self.0.state).fewest_ready
    }

    /// Runs `etcdctl` against all members, with the files that the client's Secret has now.
    pub fn etcdctl(&self, arguments: &str) -> Result<String> {
        let node = &self.0;
        node.write_files("client", "Secret kv/etcd-client-tls")?;
        let endpoints = NAMES.map(|name| format!("https://{name}.etcd.kv.svc:2379"));
        let flags = "--cacert=client/ca.crt --cert=client/tls.crt --key=client/tls.key --command-timeout=20s";
        let mut command = node.command("etcdctl")?;
        command.arg(format!("--endpoints={}", endpoints.join(",")));
        output(command.args(flags.split(' ')).args(arguments.split(' ')))
    }

    /// What the members have logged.
    pub fn logs(&self) -> String {
        let logs = self.0.sandbox.logs().into_iter();
        logs.map(|(_, log)| log).collect()
    }
}

impl Node {
    fn sync(&self, members: &mut BTreeMap<&'static str, Member>) -> Result<()> {
        let pods = self.api.list("Pod kv/")?;
        let is_gone = |member: &Member| pods.iter().all(|it| it["metadata"]["uid"] != member.uid);
        for (_, mut member) in members.extract_if(.., |_, member| is_gone(member)) {
            signal(member.process.id(), Signal::TERM)?;
            until("etcd has stopped", || Ok(!member.process.is_running()))?;
        }
        {
            let mut state = lock(&self.state);
            state.ready = members.values().filter(|it| it.is_ready).count();
            let fewest = state.fewest_ready.map(|it| it.min(state.ready));
            state.fewest_ready = fewest.or((state.ready == NAMES.len()).then_some(state.ready));
        }
        for (name, address) in &self.addresses {
            let Some(pod) = pods.iter().find(|it| it.name() == *name) else {
                continue;
            };
            match members.get_mut(name) {
                None if lock(&self.state).held == Some(name) => {}
                None => _ = members.insert(name, self.start(pod, *address)?),
                Some(member) if !member.is_ready && is_healthy(*address) => {
                    set_running(&self.api, pod, Some((*address).into()))?;
                    member.is_ready = true;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn start(&self, pod: &Object, address: Ipv4Addr) -> Result<Member> {
        let name = pod.name();
        self.write_files(name, "Secret kv/etcd-member-tls")?;
        let mut command = self.command("etcd")?;
        for argument in pod.items("/spec/containers/0/args") {
            let argument = argument.0.as_str().context("no text")?;
            command.arg(
                argument
                    .replace("$(POD)", name)
                    .replace("0.0.0.0", &address.to_string())
                    .replace("=/tls", &format!("={name}"))
                    .replace("=/data", &format!("={name}")),
            );
        }
        let process = self.sandbox.spawn(name, command.arg("--unsafe-no-fsync"))?;
        lock(&self.state).starts += 1;
        Ok(Member {
            uid: pod.text("/metadata/uid").into(),
            process,
            is_ready: false,
        })
    }

    fn write_files(&self, folder: &str, secret: &str) -> Result<()> {
        let secret = self.api.get(secret)?;
        std::fs::create_dir_all(self.sandbox.folder().join(folder))?;
        for key in ["tls.crt", "tls.key", "ca.crt"] {
            let path = format!("{folder}/{key}");
            self.sandbox.write(&path, secret.bytes(key))?;
        }
        Ok(())
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", WITH_HOSTS, "sh"]);
        command.arg(tools::tool(program)?);
        command.current_dir(self.sandbox.folder());
        command.env("no_proxy", "*").env("NO_PROXY", "*");
        Ok(command)
    }
}

/// The example's readiness probe.
fn is_healthy(address: Ipv4Addr) -> bool {
    let probe = |tcp| exchange(tcp, "GET /health HTTP/1.0\r\n\r\n");
    TcpStream::connect((address, 2381)).is_ok_and(|tcp| matches!(probe(tcp), Ok((200, _))))
}
