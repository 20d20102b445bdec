//! What others wrote is never lost, and what they left empty is filled.

use e2e::cluster::test_ca;
use e2e::{Cluster, Object, Result, ensure, json, throughout};

use crate::cases::{self, Case};

#[test]
fn what_others_wrote_stays_and_what_they_left_empty_is_filled() -> Result<()> {
    cases::run(
        &Cluster::start()?,
        &[
            ("copies", a_copy_stays),
            ("company", a_company_cas_key_stays),
            ("auth", another_kind_of_auth_key_stays),
            ("stub", an_empty_secret_is_filled),
            ("emptied", an_emptied_ca_key_is_told_of),
            ("order", the_ca_that_signs_comes_first),
            ("4711", a_namespace_may_be_a_number),
            ("limits", a_spec_that_cannot_work_is_refused),
        ],
    )
}

fn a_copy_stays(c: &Case<'_>) -> Result<()> {
    c.namespace("elsewhere", &[])?;
    c.declare(json!({}))?;
    c.settled()?;
    let mut copies = Vec::new();
    for original in [
        c.get(&c.secret)?,
        c.get(&c.id("ConfigMap", "otel-ca-bundle"))?,
    ] {
        for (namespace, name) in [(c.namespace, "copy"), ("elsewhere", original.name())] {
            let mut copy = original.restored();
            copy["metadata"]["namespace"] = namespace.into();
            copies.push(c.create(
                &format!("{} {namespace}/{name}", original.text("/kind")),
                copy,
            )?);
        }
    }
    let are_there = || {
        throughout(3, || {
            copies
                .iter()
                .try_for_each(|copy| c.get(&copy.id()).map(drop))
        })
    };
    are_there()?;
    c.delete(&c.object)?;
    c.gone(&c.secret).and(are_there())
}

/// Puts a Secret there that has our owner annotation.
fn plant(c: &Case<'_>, name: &str, data: e2e::Value) -> Result<Object> {
    let annotations = json!({"gridtls.dev/owner": format!("TelemetryTLS/{}/otel", c.namespace)});
    c.apply(
        &c.id("Secret", name),
        json!({"metadata": {"annotations": annotations}, "stringData": data}),
    )
}

fn a_company_cas_key_stays(c: &Case<'_>) -> Result<()> {
    let ca = test_ca()?;
    let pair = json!({"tls.crt": ca.certificate().to_pem(), "tls.key": ca.key().to_pem()});
    let planted = plant(c, "otel-ca", pair.clone())?;
    c.declare(json!({}))?;
    c.says("Ready", "SecretForeign", "a private key in tls.key")?;
    ensure!(c.get(&planted.id())?.version() == planted.version());

    // The same when it takes the place of ours.
    c.delete(&planted.id())?;
    c.settled()?;
    let swapped = c.put(&planted.id(), pair)?;
    c.says("Ready", "SecretForeign", "a private key in tls.key")?;
    ensure!(c.get(&swapped.id())?.version() == swapped.version());
    Ok(())
}

fn another_kind_of_auth_key_stays(c: &Case<'_>) -> Result<()> {
    let planted = plant(
        c,
        "otel-auth",
        json!({"privateKey": test_ca()?.key().to_pem()}),
    )?;
    c.declare(json!({"authKey": {}}))?;
    c.says("Ready", "SecretForeign", "a private key in privateKey")?;
    ensure!(c.get(&planted.id())?.version() == planted.version());
    Ok(())
}

fn an_empty_secret_is_filled(c: &Case<'_>) -> Result<()> {
    for name in [cases::SECRET, "otel-ca"] {
        c.apply(
            &c.id("Secret", name),
            json!({"type": "kubernetes.io/tls", "data": {"tls.crt": "", "tls.key": ""}}),
        )?;
    }
    c.apply(&c.id("Secret", "otel-auth"), json!({}))?;
    c.apply(
        &c.id("ConfigMap", "otel-ca-bundle"),
        json!({"data": {"ca.crt": ""}}),
    )?;
    c.deploy("app", json!({}))?;
    c.declare(json!({"authKey": {}}))?;
    c.started("app", 2)?;
    c.settled()?;
    c.get(&c.secret)?.pair().map(drop)
}

/// The Events of that case's object with that reason.
fn events(c: &Case<'_>, reason: &str) -> Result<usize> {
    Ok(c.list(&format!(
        "Event {}/?fieldSelector=reason={reason}",
        c.namespace
    ))?
    .len())
}

fn an_emptied_ca_key_is_told_of(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    // The second is the key of the CA that was to take over.
    for (count, key) in [(1, "tls.key"), (2, "next.key")] {
        c.patch(&c.id("Secret", "otel-ca"), json!({"data": {key: ""}}))?;
        c.when(&c.object, |it| {
            it.items("/status/caRotation/trustedSha256").len() == count + 1
        })?;
        e2e::until("the loss is told of", || Ok(events(c, "CaLost")? == count))?;
    }
    ensure!(events(c, "Healed")? == 0);
    Ok(())
}

fn the_ca_that_signs_comes_first(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    let bundles = [c.secret.clone(), c.id("ConfigMap", "otel-ca-bundle")];
    let is_first = |count: usize| {
        bundles.iter().try_for_each(|id| {
            c.when(id, |it| it.bundle().is_ok_and(|cas| cas.len() == count))
                .map(drop)
        })?;
        e2e::eventually(|| {
            let leaf = c.get(&c.secret)?.leaf()?;
            for id in &bundles {
                ensure!(
                    leaf.issued_by(&pki::Certificate::from_pem(c.get(id)?.data("ca.crt"))?),
                    "{id} has another first"
                );
            }
            Ok(())
        })
    };
    // In any fixed order, one of the two stages would have the wrong CA first.
    c.ask(&c.object, "caRotationRequiredAt")?;
    is_first(2)?;
    let old = c.get(&c.secret)?.leaf()?;
    c.ask(&c.object, "advanceCaRotation")?;
    c.new_leaf(&c.secret, &old)?;
    is_first(2)
}

fn a_namespace_may_be_a_number(c: &Case<'_>) -> Result<()> {
    c.declare(json!({}))?;
    c.settled()?;
    ensure!(
        c.get(&c.secret)?
            .leaf()?
            .dns_names()
            .iter()
            .any(|name| name == "otel-collector.4711.svc")
    );
    Ok(())
}

fn a_spec_that_cannot_work_is_refused(c: &Case<'_>) -> Result<()> {
    let name = |entry: usize, n: usize| {
        format!(
            "{0}.{0}.{0}.{1}.e{entry}-{n}",
            "a".repeat(63),
            "b".repeat(40)
        )
    };
    let entries = |count: usize| {
        let entry = |entry| json!({"name": format!("e{entry}"), "dnsNames": Vec::from_iter((0..100).map(|n| name(entry, n)))});
        json!({"spec": {"certificates": Vec::from_iter((0..count).map(entry)), "managementState": "Unmanaged"}})
    };
    let refusal = c
        .create(&c.id("TelemetryTLS", "huge"), entries(63))
        .err()
        .map(|error| format!("{error:#}"));
    ensure!(
        refusal
            .as_ref()
            .is_some_and(|text| text.contains("no room for the status")),
        "{refusal:.300?}"
    );

    c.declare(json!({"certRefresh": "2s"}))?;
    c.says("Accepted", "SpecInvalid", "certRefresh is so short")
}
