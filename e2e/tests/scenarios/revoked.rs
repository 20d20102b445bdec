//! What the scenarios of revocation ask of a site's Secrets, and of real servers that load them.

use e2e::process::free_port;
use e2e::server::{Program, Server};
use e2e::traffic::Loaded;
use e2e::{Cluster, Result, ensure, eventually};
use pki::{Crls, KeyPair};

/// Waits until the Secret's `ca.crl` lists each of those leaves. Returns how many entries it has.
pub fn listed(c: &Cluster, secret: &str, revoked: &[KeyPair]) -> Result<usize> {
    eventually(|| {
        let secret = c.get(secret)?;
        let crls = Crls::newest(&secret.bundle()?, &[&secret.bytes("ca.crl")]);
        let accepted = revoked.iter().filter(|it| !crls.revoke(it.leaf())).count();
        ensure!(
            accepted == 0,
            "{} doesn't list {accepted} of {}",
            secret.id(),
            revoked.len()
        );
        Ok(crls.iter().map(|it| it.revoked().len()).sum())
    })
}

/// Starts each program on the pair of one Secret and the CAs and CRLs of another. Fails unless it accepts and refuses
/// those clients.
pub fn servers_answer(
    c: &Cluster,
    programs: &[Program],
    [pair, cas]: [&str; 2],
    accepted: &[KeyPair],
    refused: &[KeyPair],
) -> Result<()> {
    let cas = c.get(cas)?;
    let loaded = Loaded {
        pair: c.get(pair)?.pair()?,
        trust: cas.bundle()?,
        crl: cas.data("ca.crl"),
    };
    for program in programs {
        let server = Server::start(*program, free_port()?, &loaded)?;
        let call = |pair: &KeyPair| {
            server.call(&Loaded {
                pair: pair.clone(),
                ..loaded.clone()
            })
        };
        for pair in accepted {
            call(pair).map_err(|error| error.context(format!("{program:?} refuses a site")))?;
        }
        ensure!(
            refused.iter().all(|it| call(it).is_err()),
            "{program:?} accepts a site that it should refuse"
        );
    }
    Ok(())
}

/// The servers that read `ca.crl`.
pub const CRL_READERS: [Program; 3] = [Program::Haproxy, Program::Nginx, Program::Postgres];
