//! Each way in which an enrollment can be held up, and its fix. No controller is restarted unless a test says so.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use e2e::api::Api;
use e2e::cluster::{hours, loopback, serving_pair, test_ca};
use e2e::grid::{self, CONFIG, HELD_CA, Hub, IDENTITY, NETWORK, PENDING};
use e2e::https::new_key;
use e2e::proxy::{Fault, Proxy};
use e2e::release::ENROLLMENT;
use e2e::{Cluster, Result, Value, json, lock, until};
use jiff::{SignedDuration, Timestamp};
use pki::{Csr, KeyAlgorithm, Site};

const INVITE: &str = "Secret grid-system/grid-invite-east";
const BUNDLE: &str = "Secret grid-system/grid-ca-bundle";

pub fn configure(api: &Api, text: &str) -> Result<()> {
    api.patch(CONFIG, json!({"data": {"config.yaml": text}}))
        .map(drop)
}

/// Makes the site one that has never enrolled, with no invite.
pub fn forget(cluster: &Cluster) -> Result<()> {
    for id in [
        INVITE,
        PENDING,
        IDENTITY,
        HELD_CA,
        "SiteEnrollment grid-hub/east",
    ] {
        if cluster.exists(id)? {
            cluster.delete(id)?;
        }
    }
    Ok(())
}

/// An edit that changes nothing, after which a refused token goes out again.
fn touch_invite(api: &Api) -> Result<()> {
    api.ask(INVITE, "touched")
}

#[test]
fn each_mistake_in_the_input_is_named_and_cleared() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({}))?;
    let proxy = Proxy::to_signer(&hub, &c)?;
    let values = json!({"site": {"name": "east"}, "enrollment": {"url": proxy.url()}, "gridNetwork": {"create": false}});
    let mut site = grid::controllers(&c, values)?;
    let (pids, good) = (site.pids()?, c.get(CONFIG)?.data("config.yaml"));
    c.told(CONFIG, "AwaitingGridNetwork")?;
    c.apply("GridNetwork second", json!({}))?;
    c.apply(NETWORK, json!({}))?;
    c.told(CONFIG, "MoreThanOneGridNetwork")?;
    c.delete("GridNetwork second")?;

    configure(&c, "")?;
    c.reads(NETWORK, "Enrolled", "EnrollmentOff")?;
    configure(&c, &good.replace("caBundleRef", "caBundelRef"))?;
    assert!(
        c.reads(NETWORK, "Ready", "OperatorConfigInvalid")?
            .contains("caBundelRef")
    );
    assert!(c.kubectl("describe gridnetwork grid")?.contains("Edit it"));
    c.reads(NETWORK, "RotationOnSchedule", "NotEvaluated")?;

    // From here on there is a token that could go astray.
    hub.admit("east", json!({}), &c)?;
    let token = c.get(INVITE)?.data("token");
    configure(&c, &good.replace("127.0.0.1", "localhost"))?;
    c.when(NETWORK, |network| {
        network
            .condition("Accepted")
            .text("/message")
            .contains("--signer-hosts")
    })?;
    c.patch(BUNDLE, json!({"metadata": {"labels": null}}))?;
    configure(&c, &format!("{good}future: {{}}\n"))?;
    assert!(
        c.reads(NETWORK, "ResolvedRefs", "RefNotFound")?
            .contains("signer-bundle=true")
    );
    assert!(
        c.told(CONFIG, "OperatorConfigSectionIgnored")?
            .contains("future")
    );
    assert_eq!(
        site.metric(ENROLLMENT, "grid_operator_config_ignored_sections")?,
        1.0
    );

    let bundle = c.get(BUNDLE)?.data("ca.crt");
    c.patch(
        BUNDLE,
        json!({"metadata": {"labels": {"grid.praxis.fast/signer-bundle": "true"}}, "stringData": {"ca.crt": "junk"}}),
    )?;
    assert!(
        c.reads(NETWORK, "Enrolled", "Misconfigured")?
            .contains("no bundle")
    );
    c.patch(INVITE, json!({"metadata": {"labels": {"grid.praxis.fast/site": "west"}}, "stringData": {"token": " "}}))?;
    c.put(
        BUNDLE,
        json!({"ca.crt": format!("\u{feff}Our CA\r\n{}", bundle.replace('\n', "\r\n"))}),
    )?;
    c.reads(NETWORK, "Enrolled", "NameMismatch")?;
    c.patch(
        INVITE,
        json!({"metadata": {"labels": {"grid.praxis.fast/site": "east"}}}),
    )?;
    assert!(
        c.reads(NETWORK, "Enrolled", "Misconfigured")?
            .contains("no token")
    );
    c.patch(
        NETWORK,
        json!({"spec": {"tls": {"caSecretRef": {"name": "grid-ca-bundle"}}}}),
    )?;
    assert!(
        c.reads(NETWORK, "Enrolled", "Misconfigured")?
            .contains("both")
    );

    let foreign = c.put(PENDING, json!({"tls.key": "someone's"}))?;
    c.put(INVITE, json!({"token": format!("{token}\n")}))?;
    c.patch(
        NETWORK,
        json!({"spec": {"tls": {"caSecretRef": {"name": "grid-ca"}}}}),
    )?;
    c.reads(NETWORK, "Enrolled", "PendingSecretForeign")?;
    assert_eq!(c.get(PENDING)?.version(), foreign.version());

    // Room for the pending Secret, and none for the identity.
    let room = c.list("Secret grid-system/")?.len().to_string();
    c.apply(
        "ResourceQuota grid-system/full",
        json!({"spec": {"hard": {"secrets": room}}}),
    )?;
    c.when("ResourceQuota grid-system/full", |quota| {
        quota["status"]["used"]["secrets"] == room
    })?;
    c.delete(PENDING)?;
    c.when(PENDING, |pending| !pending.data("tls.csr").is_empty())?;
    assert!(
        c.reads(NETWORK, "Enrolled", "IdentityNotStored")?
            .contains("ResourceQuota")
    );
    assert_eq!(proxy.count("/enrollments"), 0);
    c.delete("ResourceQuota grid-system/full")?;
    c.ready(NETWORK)?;
    assert_eq!(proxy.count("/enrollments"), 1);

    configure(&c, &good.replace("name: \"east\"", "name: west"))?;
    c.reads(NETWORK, "Ready", "SiteNameMismatch")?;
    configure(&c, &good)?;
    c.patch(NETWORK, json!({"spec": {"peerTrust": {"mode": "pin"}}}))?;
    c.reads(NETWORK, "Ready", "RotationUnsupportedUnderPinTrust")?;
    configure(&c, &good.replace("Enabled", "Disabled"))?;
    c.ready(NETWORK)?;

    c.delete(INVITE)?;
    c.delete(IDENTITY)?;
    c.reads(NETWORK, "Enrolled", "IdentityMissing")?;
    c.reads(NETWORK, "IdentityValid", "IdentityMissing")?;
    proxy.rule(|_| Fault::Delay(Duration::from_secs(8)));
    hub.admit("east", json!({"replace": true}), &c)?;
    c.reads(NETWORK, "Enrolled", "Enrolling")?;
    c.reads(NETWORK, "IdentityValid", "AwaitingFirstAttempt")?;
    c.ready(NETWORK)?;
    assert_eq!(
        (
            site.pids()?,
            c.events(CONFIG, "OperatorConfigSectionIgnored")?.len()
        ),
        (pids, 1)
    );
    c.finish()
}

#[test]
fn each_trouble_with_the_signer_is_named_and_cleared() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({}))?;
    let (proxy, ca) = (Proxy::to_signer(&hub, &c)?, hub.ca()?);
    proxy.present(None);
    hub.admit("east", json!({}), &c)?;
    let mut site = grid::site(&c, "east", &proxy.url())?;
    c.reads(NETWORK, "Ready", "SignerUnreachable")?;
    c.reads(NETWORK, "Progressing", "Retrying")?;
    assert!(
        c.kubectl("describe gridnetwork grid")?
            .contains("Check the URL")
    );
    proxy.present(Some(serving_pair(&test_ca()?)?));
    c.reads(NETWORK, "Enrolled", "SignerUntrusted")?;
    proxy.present(Some(ca.issue_pair(
        &loopback(),
        KeyAlgorithm::P256,
        hours(-13),
    )?));
    touch_invite(&c)?;
    c.reads(NETWORK, "Enrolled", "SignerLapsed")?;
    assert_eq!(proxy.count("/"), 0, "a token went to an untrusted server");

    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    proxy.rule(move |_| {
        lock(&noted).push(Instant::now());
        Fault::Answer(429, vec![("retry-after", "3".into())], Vec::new())
    });
    touch_invite(&c)?;
    c.rests(0)?;
    proxy.present(Some(serving_pair(&ca)?));
    until("it has asked twice", || Ok(lock(&times).len() >= 2))?;
    assert!(
        lock(&times)
            .windows(2)
            .all(|pair| pair[1] - pair[0] >= Duration::from_secs(3))
    );

    // A refusal is not sent again, even by a new process.
    proxy.rule(|_| Fault::status(418, "teapot"));
    assert!(
        c.reads(NETWORK, "Enrolled", "Refused")?
            .contains("418 teapot")
    );
    proxy.take_calls();
    site.crash(ENROLLMENT)?;
    c.rests(2)?;
    assert_eq!(proxy.count("/"), 0);
    let pids = site.pids()?;

    proxy.pass();
    c.put(INVITE, json!({"token": "0".repeat(64)}))?;
    c.reads(NETWORK, "Enrolled", "InviteInvalid")?;
    let client = e2e::https::Client {
        port: hub.signer_port,
        trust: hub.bundle()?,
    };
    assert!(
        client
            .enroll(&hub.invite("east", json!({}))?.data("token"), &new_key()?)?
            .is_ok()
    );
    hub.admit("east", json!({}), &c)?;
    c.reads(NETWORK, "Enrolled", "NameTaken")?;
    c.patch(
        "SiteEnrollment grid-hub/east",
        json!({"spec": {"state": "Revoked"}}),
    )?;
    touch_invite(&c)?;
    c.reads(NETWORK, "Enrolled", "NameDeleted")?;
    hub.admit("east", json!({"replace": true}), &c)?;
    c.ready(NETWORK)?;
    assert_eq!(site.pids()?, pids);
    c.finish()
}

#[test]
fn a_bad_answer_is_never_stored_and_costs_no_invite() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({}))?;
    let (proxy, elsewhere, ca) = (
        Proxy::to_signer(&hub, &c)?,
        Proxy::to_signer(&hub, &c)?,
        hub.ca()?,
    );
    let _site = grid::site(&c, "east", &proxy.url())?;
    let forged = |issuer: pki::Ca, site: &'static str, is_for_us: bool| {
        move |call: &e2e::proxy::Call| {
            let forge = || -> Result<Value> {
                let csr = Csr::from_pem(
                    serde_json::from_slice::<Value>(&call.body)?["csr"]
                        .as_str()
                        .unwrap_or_default(),
                )?;
                let key = if is_for_us {
                    csr.public_key().clone()
                } else {
                    new_key()?.public_key().clone()
                };
                let leaf = issuer.issue(
                    &Site::new(site, "grid.internal").leaf_spec(SignedDuration::from_hours(1)),
                    &key,
                    Timestamp::now(),
                )?;
                Ok(
                    json!({"certificate": leaf.to_pem(), "caCertificate": issuer.certificate().to_pem()}),
                )
            };
            Fault::Answer(
                201,
                Vec::new(),
                forge().unwrap_or_default().to_string().into(),
            )
        }
    };
    let says = |words: &str| {
        c.when(NETWORK, |network| {
            network
                .condition("Enrolled")
                .text("/message")
                .contains(words)
        })
        .map(drop)
    };

    proxy.rule(forged(ca.clone(), "east", false));
    hub.admit("east", json!({}), &c)?;
    assert!(
        c.reads(NETWORK, "Enrolled", "InvalidResponse")?
            .contains("another key")
    );
    proxy.rule(forged(ca, "west", true));
    touch_invite(&c).and_then(|()| says("only URI"))?;
    proxy.rule(forged(test_ca()?, "east", true));
    touch_invite(&c).and_then(|()| says("its CA is not one"))?;
    proxy.rule(|_| {
        Fault::Rewrite(Box::new(|answer| {
            answer["padding"] = "x".repeat(70_000).into()
        }))
    });
    touch_invite(&c).and_then(|()| says("64 KiB"))?;
    let location = elsewhere.url() + "/v1alpha1/enrollments";
    proxy.rule(move |_| Fault::Answer(307, vec![("location", location.clone())], Vec::new()));
    touch_invite(&c).and_then(|()| says("redirect"))?;
    proxy.rule(|_| Fault::Answer(201, Vec::new(), b"{\"certificate\": \"-----BEGIN".into()));
    touch_invite(&c)?;
    c.reads(NETWORK, "Enrolled", "InviteMaybeSpent")?;
    assert!(!c.exists(IDENTITY)? && !c.exists(HELD_CA)? && elsewhere.count("/") == 0);

    // The signer has admitted the key by now. It outlives a typo that is refused, and one that reaches the signer.
    let (good, key) = (
        c.get(CONFIG)?.data("config.yaml"),
        c.get(PENDING)?.data("tls.key"),
    );
    configure(&c, &good.replace("name: \"east\"", "name: eats"))?;
    c.reads(NETWORK, "Enrolled", "NameMismatch")?;
    proxy.pass();
    configure(
        &c,
        &good.replace(&proxy.url(), &format!("{}/typo", proxy.url())),
    )?;
    c.reads(NETWORK, "Enrolled", "Refused")?;
    configure(&c, &good)?;
    c.ready(NETWORK)?;
    assert!(c.get(IDENTITY)?.data("tls.key") == key);
    c.finish()
}

#[test]
fn a_lost_answer_is_told_apart_and_a_swapped_pending_secret_keeps_its_keys() -> Result<()> {
    let c = Cluster::start()?;
    let hub = Hub::install(&c, json!({}))?;
    let (proxy, store) = (Proxy::to_signer(&hub, &c)?, Proxy::to_api_server(&c)?);
    let mut site = grid::site(&c, "east", &proxy.url())?;
    site.reroute(ENROLLMENT, &store.url())?;

    // A signer that takes each token once. Its first answer is lost, and it is busy for a while after that.
    let (is_busy, mut seen) = (Arc::new(Mutex::new(true)), Vec::new());
    let busy = is_busy.clone();
    proxy.rule(move |call| {
        let is_used = !call.token.is_empty() && seen.contains(&call.token);
        seen.push(call.token.clone());
        match (seen.len(), is_used) {
            (1, _) => Fault::drop_answer(),
            (_, true) if *lock(&busy) => Fault::DropRequest,
            (_, true) => Fault::status(401, "invalid_token"),
            (_, false) => Fault::Pass,
        }
    });
    hub.admit("east", json!({}), &c)?;
    c.reads(NETWORK, "Enrolled", "InviteMaybeSpent")?;
    proxy.present(None);
    c.reads(NETWORK, "Enrolled", "SignerUnreachable")?;
    *lock(&is_busy) = false;
    proxy.present(Some(serving_pair(&hub.ca()?)?));
    c.reads(NETWORK, "Enrolled", "InviteRefusedAfterLostAnswer")?;
    proxy.take_calls();
    c.rests(1)?;
    assert_eq!(proxy.count("/"), 0);

    store.rule(|call| {
        if call.is_write() && call.path.contains("/secrets") {
            Fault::status(500, "")
        } else {
            Fault::Pass
        }
    });
    hub.admit("east", json!({"replace": true}), &c)?;
    c.reads(NETWORK, "Enrolled", "StoreUnavailable")?;

    let (api, mut is_swapped) = (Api::clone(&c), false);
    store.rule(move |call| {
        if call.method == "PUT" && call.path.contains("-pending") && !is_swapped {
            is_swapped = api
                .delete(PENDING)
                .and_then(|()| api.put(PENDING, json!({"tls.key": "theirs"})))
                .is_ok();
        }
        Fault::Pass
    });
    c.reads(NETWORK, "Enrolled", "PendingSecretForeign")?;
    assert_eq!(c.get(PENDING)?["data"], json!({"tls.key": "dGhlaXJz"}));
    c.delete(PENDING)?;
    c.ready(NETWORK)?;
    c.finish()
}
