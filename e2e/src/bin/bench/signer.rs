//! A large grid enrolls, renews and checks trust.

use std::io::Write;
use std::time::{Duration, Instant};

use e2e::grid::Hub;
use e2e::https::{Answer, Client, new_key};
use e2e::{Result, ensure, json};
use pki::KeyPair;

use crate::load::{cpu, each, fresh, p99, pids, timed, total};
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
    let client = hub.client()?;
    let pids = pids(&mut hub)?;
    let (spent, served) = (cpu(&pids)?, cpu(&c.pids())?);
    let (identities, enrolling) = all(|n| client.enroll(&tokens[n], &new_key()?))?;
    c.rests(0)?;
    let [own, plane] =
        [cpu(&pids)? - spent, cpu(&c.pids())? - served].map(|it| it * 1000.0 / SITES as f64);
    let (identities, renewing) = all(|n| client.renew(&identities[n], &new_key()?))?;
    let measured = format!(
        "no error; enroll {enrolling}, with {own:.1} ms of its CPU and {plane:.1} of the control plane's; renew {renewing}; {:.0} MiB at peak",
        total(&pids, "VmHWM")?
    );
    page.row(
        "Signer",
        "5,000 sites enroll and renew with no error",
        measured,
        true,
    );
    revocation(page, &mut hub, &client, &identities)
}

/// Each site checks trust every 30 seconds. One is revoked halfway through the second round.
fn revocation(
    page: &mut Page,
    hub: &mut Hub<'_>,
    client: &Client,
    identities: &[KeyPair],
) -> Result<()> {
    let c = hub.cluster;
    let held = client.trust.sha256();
    let crl = pki::sha256_hex(c.get(e2e::grid::SIGNER_CA)?.data("ca.crl"));
    let check = |site: &KeyPair| {
        let body = json!({"heldSha256": held, "leafSha256": site.leaf().fingerprint(), "crlSha256": crl, "workloadCrlSha256": "", "comparesCrls": true});
        client.post("trust", "", Some(site), &body.to_string())
    };
    // A site's first report is a write.
    each(SITES, |n| check(&identities[n]))?;
    c.rests(0)?;
    let started = Instant::now();
    let revoked_at = Duration::from_secs(45);
    let learned = each(SITES * 3, |n| {
        let due = Duration::from_secs(30).mul_f64(n as f64 / SITES as f64);
        std::thread::sleep(due.saturating_sub(started.elapsed()));
        if n == SITES * 3 / 2 {
            c.patch(
                "SiteEnrollment grid-hub/s0",
                json!({"spec": {"state": "Revoked"}}),
            )?;
        }
        let (status, answer) = check(&identities[n % SITES])?;
        ensure!(status == 200 || status == 403, "{status}");
        Ok(answer["crl"]
            .is_string()
            .then(|| (started.elapsed(), n % SITES)))
    })?;
    let mut learned: Vec<_> = learned.into_iter().flatten().collect();
    learned.sort();
    let mut sites = std::collections::HashSet::new();
    learned.retain(|(_, site)| sites.insert(*site));
    ensure!(
        sites.len() == SITES - 1,
        "only {} sites got the CRL",
        sites.len()
    );
    let seconds = learned[SITES - 2]
        .0
        .saturating_sub(revoked_at)
        .as_secs_f64();
    let peak = total(&pids(hub)?, "VmHWM")?;
    page.row(
        "A revocation until 5,000 sites have it, each checking every 30 s",
        "a minute, in 64 MiB",
        format!("{seconds:.0} s; {peak:.0} MiB at peak"),
        seconds <= 60.0 && peak < 64.0,
    );
    Ok(())
}

/// Each sends its header and nearly all of its body.
pub fn stalled_requests(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let mut hub = Hub::install(&c, json!({}))?;
    let client = hub.client()?;
    let pids = pids(&mut hub)?;
    hub.enroll("east", json!({}))?;
    let before = total(&pids, "VmRSS")?;
    let head = "POST /v1alpha1/enrollments HTTP/1.1\r\nHost: hub\r\nContent-Length: 32000\r\n\r\n";
    let request = format!("{head}{}", "x".repeat(31_000));
    let open = each(1000, |_| {
        let mut stream = client.connect(None)?;
        stream.write_all(request.as_bytes())?;
        Ok(stream)
    })?;
    std::thread::sleep(Duration::from_secs(30));
    drop(open);
    let (peak, after) = (total(&pids, "VmHWM")?, total(&pids, "VmRSS")?);
    page.row(
        "The signer before, during and 30 s after 1,000 stalled requests",
        "its memory comes back",
        format!("{before:.0}, {peak:.0} and {after:.0} MiB"),
        after - before < 8.0,
    );
    Ok(())
}
