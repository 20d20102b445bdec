//! The signer, by its protocol. The client here knows only the two original routes.

use std::io::Read;
use std::net::TcpStream;
use std::thread;

use e2e::cluster::test_ca;
use e2e::grid::{GRID_CA, Hub, SIGNER_CA};
use e2e::https::{Answer, Client, exchange, new_key};
use e2e::proxy::{Fault, Proxy};
use e2e::release::SIGNER;
use e2e::{Cluster, Context, Result, eventually, json, until};
use jiff::{SignedDuration, Timestamp};
use pki::{Certificate, KeyAlgorithm, KeyPair, Site};

use crate::openssl;

pub fn granted(answer: Result<Answer>) -> Result<KeyPair> {
    answer?.map_err(anyhow::Error::msg)
}

pub fn refusal(answer: Result<Answer>) -> Result<String> {
    answer?.err().context("it was granted")
}

fn enroll(hub: &Hub<'_>, site: &str, replace: bool) -> Result<KeyPair> {
    hub.enroll(site, json!({"replace": replace}))
}

#[test]
fn a_token_admits_one_key_across_replicas() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({"replicas": 2}))?;
    let clients = [
        hub.client()?,
        Client {
            port: hub.replica(SIGNER, 1)?.listen_port,
            ..hub.client()?
        },
    ];
    let token = hub
        .invite("east", json!({"lifetime": "20s"}))?
        .data("token");
    let unused = hub
        .invite("west", json!({"lifetime": "20s"}))?
        .data("token");

    let racers: Vec<_> = (0..50)
        .map(|place| (clients[place % 2].clone(), token.clone()))
        .collect();
    let racers: Vec<_> = racers
        .into_iter()
        .map(|(client, token)| thread::spawn(move || client.enroll(&token, &new_key()?)))
        .collect();
    let answers = racers
        .into_iter()
        .map(|racer| racer.join().ok().context("it panicked")?)
        .collect::<Result<Vec<_>>>()?;
    let winners: Vec<_> = answers.iter().flatten().collect();
    assert_eq!(winners.len(), 1);
    assert!(
        answers
            .iter()
            .filter_map(|answer| answer.as_ref().err())
            .all(|code| code == "401 invalid_token"),
        "{answers:?}"
    );
    assert_eq!(
        hub.record("east")?["spec"]["keySha256"],
        winners[0].key().public_key().sha256()
    );

    // That key may ask again, past the invite's lifetime too, until it is no longer the site's.
    c.reads("SiteInvite grid-hub/west", "Ready", "Expired")?;
    assert_eq!(
        refusal(clients[0].enroll(&unused, &new_key()?))?,
        "401 invalid_token"
    );
    let again = granted(clients[1].enroll(&token, winners[0].key()))?;
    granted(clients[0].renew(&again, &new_key()?))?;
    assert_eq!(
        refusal(clients[1].enroll(&token, again.key()))?,
        "401 invalid_token"
    );

    let revoked = hub.invite("north", json!({}))?.data("token");
    assert!(
        !c.get("SiteInvite grid-hub/north")?
            .to_string()
            .contains(&revoked)
    );
    assert!(
        c.patch(
            "SiteInvite grid-hub/north",
            json!({"spec": {"replace": true}})
        )
        .is_err()
    );
    assert_ne!(hub.invite("north", json!({}))?.data("token"), revoked);
    assert_eq!(
        refusal(clients[0].enroll(&revoked, &new_key()?))?,
        "401 invalid_token"
    );
    assert!(c.apply("SiteInvite grid-hub/a.b", json!({})).is_err());
    assert!(
        c.apply(
            "SiteInvite grid-hub/long",
            json!({"spec": {"lifetime": "2161h"}})
        )
        .is_err()
    );
    c.put(
        "Secret grid-hub/grid-invite-taken",
        json!({"token": "someone's"}),
    )?;
    c.apply("SiteInvite grid-hub/taken", json!({}))?;
    c.reads("SiteInvite grid-hub/taken", "Ready", "SecretForeign")?;

    // The longest name that there is.
    let name = "s".repeat(63);
    assert_eq!(enroll(&hub, &name, false)?.leaf().common_name(), Some(name));
    c.finish()
}

#[test]
fn a_stale_key_freezes_only_its_site_and_a_restore_freezes_nobody() -> Result<()> {
    let c = Cluster::start()?;
    let mut hub = Hub::install(&c, json!({}))?;
    let signer = hub.client()?;
    let (first, west) = (enroll(&hub, "east", false)?, enroll(&hub, "west", false)?);
    let backup = [hub.record("west")?, c.get(SIGNER_CA)?];

    let key = new_key()?;
    granted(signer.renew(&first, &key))?;
    let second = granted(signer.renew(&first, &key))
        .context("the previous key asks again for the current one")?;
    assert_eq!(refusal(signer.renew(&second, &key))?, "409 key_reused");
    let third = granted(signer.renew(&second, &new_key()?))?;
    assert_eq!(
        refusal(signer.renew(&first, &new_key()?))?,
        "403 identity_refused"
    );
    c.reads("SiteEnrollment grid-hub/east", "Ready", "Frozen")?;
    c.told("SiteEnrollment grid-hub/east", "Frozen")?;
    assert_eq!(
        refusal(signer.renew(&third, &new_key()?))?,
        "403 identity_refused"
    );
    let west = granted(signer.renew(&granted(signer.renew(&west, &new_key()?))?, &new_key()?))?;

    let replaced = enroll(&hub, "east", true)?;
    for stale in [&first, &second, &third] {
        assert_eq!(
            refusal(signer.renew(stale, &new_key()?))?,
            "403 identity_refused"
        );
    }
    granted(signer.renew(&replaced, &new_key()?))?;

    // The CA is lost: the signer says so, and starts no new grid, not even after a restart.
    c.delete(SIGNER_CA)?;
    c.reads(GRID_CA, "Ready", "CaMissing")?;
    hub.crash(SIGNER)?;
    until("it is unready", || {
        Ok(hub
            .replica(SIGNER, 0)?
            .probe("/readyz")?
            .1
            .contains("Restore it"))
    })?;
    c.rests(0)?;
    assert!(!c.exists(SIGNER_CA)?);
    let other = test_ca()?;
    c.put(
        SIGNER_CA,
        json!({"tls.crt": other.certificate().to_pem(), "tls.key": "junk"}),
    )?;
    c.reads(GRID_CA, "Ready", "CaUnreadable")?;
    c.put(SIGNER_CA, json!({"tls.key": other.key().to_pem()}))?;
    c.reads(GRID_CA, "Ready", "CaMismatch")?;

    for object in &backup {
        c.delete(&object.id())?;
        c.apply(&object.id(), object.restored())?;
    }
    hub.wait_ready()?;
    granted(signer.renew(&granted(signer.renew(&west, &new_key()?))?, &new_key()?))?;
    c.ready("SiteEnrollment grid-hub/west")?;
    c.finish()
}

#[test]
fn bad_clients_get_their_answer_and_starve_nobody() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({"identityValidity": "10s"}))?;
    let (signer, token) = (hub.client()?, hub.invite("east", json!({}))?.data("token"));
    let serving = signer.serving_certificate()?;
    assert!(serving.covers("gridtls-signer.grid-hub.svc"));
    let status = |route, body: &str| {
        signer
            .post(route, &token, None, body)
            .map(|(status, answer)| format!("{status} {}", answer.text("/error")))
    };

    // More than the signer keeps open, half of them after a handshake.
    let mut silent = (0..400)
        .map(|_| TcpStream::connect(("127.0.0.1", hub.signer_port)))
        .collect::<Result<Vec<_>, _>>()?;
    let _after_handshake = (0..200)
        .map(|_| signer.connect(None))
        .collect::<Result<Vec<_>>>()?;
    let flood: Vec<_> = (0..40)
        .map(|n| (signer.clone(), n.to_string()))
        .map(|(it, n)| thread::spawn(move || refusal(it.enroll(&n, &new_key()?))))
        .collect();
    enroll(&hub, "west", false)?;
    for bad in flood {
        assert_eq!(
            bad.join().ok().context("it panicked")??,
            "401 invalid_token"
        );
    }

    openssl::run(
        &c,
        "req -new -newkey rsa:2048 -nodes -keyout rsa.key -subj /CN=east -out rsa.csr",
    )?;
    let greedy = "-subj /CN=admin/O=west -addext subjectAltName=DNS:west.grid.internal -addext basicConstraints=critical,CA:TRUE";
    openssl::run(
        &c,
        &format!(
            "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes -keyout ec.key -out ec.csr {greedy}"
        ),
    )?;
    let [rsa, greedy] = ["rsa.csr", "ec.csr"]
        .map(|name| std::fs::read_to_string(c.sandbox.folder().join(name)).unwrap_or_default());
    let mut lines: Vec<String> = greedy.lines().map(Into::into).collect();
    let signature = lines.len() - 3;
    lines[signature] = lines[signature].chars().rev().collect();
    for csr in [
        String::new(),
        "junk".into(),
        rsa,
        lines.join("\n"),
        format!("{greedy}{}", " ".repeat(17_000)),
    ] {
        assert_eq!(
            status("enrollments", &json!({"csr": csr}).to_string())?,
            "400 invalid_csr"
        );
    }
    assert_eq!(status("enrollments", "{")?, "400 invalid_csr");
    assert_eq!(
        status("enrollments", &"x".repeat(40_000))?,
        "413 invalid_csr"
    );
    assert_eq!(status("rotations", "{}")?, "401 identity_required");
    // The answer comes before any of the body has.
    let huge =
        "POST /v1alpha1/enrollments HTTP/1.1\r\nHost: hub\r\nContent-Length: 999999999\r\n\r\n";
    assert_eq!(exchange(signer.connect(None)?, huge)?.0, 413);
    assert_eq!(
        exchange(
            signer.connect(None)?,
            "GET /readyz HTTP/1.1\r\nHost: hub\r\n\r\n"
        )?
        .0,
        200
    );
    let stranger = test_ca()?.issue_pair(
        &Site::new("west", "grid.internal").leaf_spec(SignedDuration::from_hours(1)),
        KeyAlgorithm::P256,
        Timestamp::now(),
    )?;
    assert_eq!(
        refusal(signer.renew(&stranger, &new_key()?))?,
        "403 identity_refused"
    );

    let (code, answer) = signer.post(
        "enrollments",
        &token,
        None,
        &json!({"csr": greedy, "future": 1}).to_string(),
    )?;
    let leaf = Certificate::from_pem(answer.text("/certificate"))?;
    assert_eq!(
        (code, leaf.is_ca(), leaf.dns_names(), leaf.organizations()),
        (
            201,
            false,
            &["east.grid.internal".to_owned()][..],
            vec!["east".to_owned()]
        )
    );

    assert_eq!(
        exchange(signer.connect(None)?, huge.replace("999999999", "10"))?.0,
        408
    );
    assert!(
        silent
            .iter_mut()
            .all(|tcp| !matches!(tcp.read(&mut [0]), Ok(1)))
    );
    // The first has expired by now.
    assert_ne!(eventually(|| signer.serving_certificate())?, serving);
    assert!(
        hub.metric(SIGNER, "gridtls_signer_requests_total{route=\"/v1alpha1/enrollments\",result=\"invalid_token\"}")?
            >= 40.0
    );
    c.finish()
}

#[test]
fn a_report_on_a_deleted_invite_does_not_give_its_token_to_the_next() -> Result<()> {
    const INVITE: &str = "SiteInvite grid-hub/east";
    let c = Cluster::start()?;
    let (mut hub, proxy) = (Hub::install(&c, json!({}))?, Proxy::to_api_server(&c)?);
    let mut admin = Some(c.clone());
    proxy.rule(move |call| {
        if let Some(admin) = admin.take_if(|_| call.path.contains("/siteinvites/east/status")) {
            assert!(
                admin
                    .delete(INVITE)
                    .and_then(|()| admin.apply(INVITE, json!({})))
                    .is_ok()
            );
        }
        Fault::Pass
    });
    hub.reroute(SIGNER, &proxy.url()).and(hub.wait_ready())?;
    let revoked = c.apply(INVITE, json!({}))?;
    let invite = c.when(INVITE, |it| {
        it.is("Ready") && it["metadata"]["uid"] != revoked["metadata"]["uid"]
    })?;
    let secret = c.get("Secret grid-hub/grid-invite-east")?;
    assert_eq!(
        secret.text("/metadata/ownerReferences/0/uid"),
        invite.text("/metadata/uid")
    );
    assert_eq!(
        invite.text("/status/tokenSha256"),
        pki::sha256_hex(secret.data("token"))
    );
    c.finish()
}
