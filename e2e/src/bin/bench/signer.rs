//! A large grid enrolls and renews at once.

use e2e::grid::Hub;
use e2e::https::{Answer, Client, new_key};
use e2e::{Result, json};
use pki::KeyPair;

use crate::load::{each, fresh, p99, pids, timed, total};
use crate::page::Page;

const SITES: usize = 5000;

/// The identities, and the rate and p99 as text. Any error ends the run.
fn all(ask: impl Fn(usize) -> Result<Answer> + Sync) -> Result<(Vec<KeyPair>, String)> {
    let (answers, seconds) =
        timed(|| each(SITES, |n| timed(|| ask(n)?.map_err(anyhow::Error::msg))))?;
    let (identities, times): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
    Ok((
        identities,
        format!(
            "{:.0}/s, p99 {:.0} ms",
            SITES as f64 / seconds,
            p99(times) * 1000.0
        ),
    ))
}

pub fn five_thousand_sites(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut hub = Hub::install(&c, json!({}))?;
    each(SITES, |n| {
        c.create(&format!("SiteInvite grid-hub/s{n}"), json!({}))
    })?;
    c.watch_until("SiteInvite", SITES, |invite| invite.is("Ready"))?;
    let tokens = each(SITES, |n| {
        Ok(c.get(&format!("Secret grid-hub/grid-invite-s{n}"))?
            .data("token"))
    })?;
    let client = Client {
        port: hub.signer_port,
        trust: hub.bundle()?,
    };
    let (identities, enrolling) = all(|n| client.enroll(&tokens[n], &new_key()?))?;
    c.rests(0)?;
    let (_, renewing) = all(|n| client.renew(&identities[n], &new_key()?))?;
    let measured = format!(
        "no error; enroll {enrolling}; renew {renewing}; {:.0} MiB at peak",
        total(&pids(&mut hub)?, "VmHWM")?
    );
    page.row(
        "Signer",
        "5,000 sites enroll and renew with no error",
        measured,
        true,
    );
    Ok(())
}
