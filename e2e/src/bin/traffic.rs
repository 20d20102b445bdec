//! The workloads of the real-pods tests.

use std::collections::BTreeMap;
use std::io::Read;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::{fs, thread};

use clap::Parser;
use e2e::traffic::{Loaded, answer, call};
use e2e::{Result, ms};
use pki::{Bundle, KeyPair};

const FILES: &str = "/tls/..data";
const PORT: u16 = 4317;
/// Successes are reported in batches, and a failure at once.
const BATCH: usize = 25;

#[derive(Parser)]
enum Role {
    /// Takes mutual TLS connections
    Server {
        /// Reread the leaf for each connection. The CA file is read only at the start, as many programs do
        #[arg(long)]
        reload: bool,
    },
    /// Connects to `host` without pause, and tells `tally` how that went
    Client {
        #[arg(long)]
        reload: bool,
        host: String,
        tally: String,
    },
    /// Counts the lines that clients send, which outlive their pods here, and prints the counts as JSON
    Tally,
}

fn main() -> Result<()> {
    match Role::parse() {
        Role::Server { reload } => {
            let mut loaded = load()?;
            for tcp in TcpListener::bind(("0.0.0.0", PORT))?.incoming().flatten() {
                refresh(&mut loaded, reload);
                let config = loaded.server()?;
                thread::spawn(move || answer(config, tcp));
            }
        }
        Role::Client {
            reload,
            host,
            tally,
        } => dial(reload, &host, &tally)?,
        Role::Tally => {
            let mut counts = BTreeMap::<String, u64>::new();
            for mut tcp in TcpListener::bind(("0.0.0.0", PORT))?.incoming().flatten() {
                let mut lines = String::new();
                if tcp
                    .set_read_timeout(Some(ms(5000)))
                    .and_then(|()| tcp.read_to_string(&mut lines))
                    .is_ok_and(|read| read > 0)
                {
                    lines
                        .lines()
                        .for_each(|line| *counts.entry(line.into()).or_default() += 1);
                    println!("{}", e2e::json!(counts));
                }
            }
        }
    }
    Ok(())
}

fn dial(reload: bool, host: &str, tally: &str) -> Result<()> {
    let (mut loaded, mut lines) = (load()?, Vec::new());
    loop {
        refresh(&mut loaded, reload);
        let outcome = TcpStream::connect((host, PORT)).map(|tcp| call(loaded.client()?, tcp, host));
        lines.push(match &outcome {
            Ok(Ok(leaf)) => format!("ok {}\n", leaf.fingerprint()),
            Ok(Err(error)) => format!("failed {error}\n"),
            Err(error) => format!("unreachable {error}\n"),
        });
        let is_ok = matches!(outcome, Ok(Ok(_)));
        if (lines.len() >= BATCH || !is_ok)
            && TcpStream::connect((tally, PORT))
                .and_then(|mut tcp| tcp.write_all(lines.concat().as_bytes()))
                .is_ok()
        {
            lines.clear();
        }
        // It leaves the kubelet and the controllers their share of a small machine.
        thread::sleep(ms(if is_ok { 15 } else { 200 }));
    }
}

/// The kubelet swaps the whole folder at once, so all three files are read from one version of it.
fn load() -> Result<Loaded> {
    let folder = Path::new(FILES).canonicalize()?;
    let read = |name| fs::read(folder.join(name));
    Ok(Loaded {
        crl: String::new(),
        pair: KeyPair::from_pem(read("tls.crt")?, read("tls.key")?)?,
        trust: Bundle::from_pem(read("ca.crt")?)?,
    })
}

fn refresh(loaded: &mut Loaded, reload: bool) {
    if let Some(Ok(now)) = reload.then(load) {
        loaded.pair = now.pair;
    }
}
