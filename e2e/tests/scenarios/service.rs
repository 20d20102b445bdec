//! Stands in for a Service, and for the clients that call one without pause.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use e2e::kubelet::Kubelet;
use e2e::traffic::Loaded;
use e2e::{Context, Result, ensure, lock, ms};
use pki::tls::{Clients, server_config};
use rustls::{ServerConnection, StreamOwned};

/// HTTPS on loopback. Any pod that runs may answer a connection, and then closes it, so each call has a handshake.
pub struct Service {
    pub port: u16,
    /// Why either end has refused the other.
    pub refusals: Arc<Mutex<Vec<String>>>,
}

/// Makes the content type and the body of an answer from the body of a request.
pub type Answer = fn(&[u8]) -> Result<(&'static str, String)>;

impl Service {
    /// Runs for as long as the node does.
    pub fn start(node: &Arc<Kubelet>, is_mutual: bool, answer: Answer) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let service = Self {
            port: listener.local_addr()?.port(),
            refusals: Arc::default(),
        };
        let (node, refusals) = (Arc::downgrade(node), service.refusals.clone());
        thread::spawn(move || {
            for tcp in listener.incoming().flatten() {
                let Some(node) = node.upgrade() else { return };
                let (pod, refusals) = (fastrand::choice(node.running()), refusals.clone());
                thread::spawn(move || {
                    let error = serve(tcp, &pod?, is_mutual, answer).err()?;
                    let cause = error.downcast_ref::<std::io::Error>()?.get_ref()?;
                    lock(&refusals).push(cause.downcast_ref::<rustls::Error>()?.to_string());
                    Some(())
                });
            }
        });
        Ok(service)
    }
}

fn serve(tcp: TcpStream, pod: &Loaded, is_mutual: bool, answer: Answer) -> Result<()> {
    let config = match is_mutual {
        true => pod.server()?,
        false => server_config(&pod.pair, Clients::VerifiedByCaller)?,
    };
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, tcp));
    let mut length = 0;
    for line in (&mut stream).lines() {
        match line?.as_str() {
            "" => break,
            line => {
                length = line
                    .strip_prefix("Content-Length: ")
                    .map_or(Ok(length), str::parse)?
            }
        }
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    let (content_type, body) = answer(&body)?;
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: {content_type}");
    write!(
        stream.get_mut(),
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    Ok(stream.get_mut().flush()?)
}

/// Takes the steps while `call` is made again and again. Fails if any call does.
pub fn while_calling(
    call: impl Fn() -> Result<()> + Sync,
    steps: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let is_done = AtomicBool::new(false);
    let calls = thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut outcomes = Vec::new();
            while !is_done.load(Ordering::Relaxed) {
                outcomes.push(call().err().map(|error| format!("{error:#}")));
                thread::sleep(ms(100));
            }
            outcomes
        });
        // A step that panics must end the calls too.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(steps));
        is_done.store(true, Ordering::Relaxed);
        outcome.ok().context("a step panicked")??;
        load.join().ok().context("a call panicked")
    })?;
    let failures: Vec<_> = calls.iter().flatten().collect();
    ensure!(
        calls.len() > 20 && failures.is_empty(),
        "of {} calls, these failed: {failures:#?}",
        calls.len()
    );
    Ok(())
}
