//! Enrollment, renewal and the issuance of a workload's certificate, cut at every write and every request that a clean run makes.

use std::sync::{Arc, Mutex};

use e2e::grid::{self, Hub, IDENTITY, NETWORK, PENDING};
use e2e::process::{Signal, signal};
use e2e::proxy::{Call, Fault, Proxy};
use e2e::release::{ENROLLMENT, RENEWAL, TELEMETRY};
use e2e::{Cluster, Context, Release, Result, ensure, eventually, json, lock, until};

use crate::enrollment::forget;
use crate::grid_issuer::{self, OBJECT, SECRET};

#[derive(Clone, Copy, Debug)]
enum Cut {
    KillBefore,
    KillAfter,
    LoseRequest,
    LoseAnswer,
}

/// What is planned for one run, and what has been seen of it.
#[derive(Default)]
struct Run {
    /// A step, which repetition of it to cut, how, and the process to kill.
    plan: Option<(String, usize, Cut, u32)>,
    steps: Vec<String>,
    is_cut: bool,
}

fn rule(run: Arc<Mutex<Run>>) -> impl FnMut(&Call) -> Fault {
    move |call| {
        // Status goes along beside the work, at no fixed point of it.
        let step = if call.path.contains("/status") {
            "status".into()
        } else {
            format!("{} {}", call.method, call.path)
        };
        let mut state = lock(&run);
        let earlier = state.steps.iter().filter(|seen| **seen == step).count();
        state.steps.extend(call.is_write().then(|| step.clone()));
        let Some((.., cut, pid)) = state.plan.take_if(|(wanted, repeat, ..)| {
            call.is_write() && (&*wanted, *repeat) == (&step, earlier)
        }) else {
            return Fault::Pass;
        };
        let run = run.clone();
        let finish = move || {
            let is_killed = matches!(cut, Cut::KillBefore | Cut::KillAfter)
                && signal(pid, Signal::KILL).is_ok();
            lock(&run).is_cut = is_killed || matches!(cut, Cut::LoseRequest | Cut::LoseAnswer);
        };
        drop(state);
        match cut {
            Cut::KillAfter | Cut::LoseAnswer => Fault::DropAnswer(Box::new(finish)),
            Cut::KillBefore | Cut::LoseRequest => {
                finish();
                Fault::DropRequest
            }
        }
    }
}

/// Runs `story` once to learn its steps, then once for each way to cut each of them. It gets a function that arms the
/// cut, and returns a check of whether it has ended well.
fn cut_everywhere(
    binary: &'static str,
    story: impl for<'a> Fn(
        &'a Cluster,
        &'a Hub<'a>,
        &dyn Fn(),
    ) -> Result<Box<dyn Fn() -> Result<()> + 'a>>,
) -> Result<Vec<String>> {
    let c = Cluster::start()?;
    let hub = Hub::install(
        &c,
        json!({"workloadCertificates": {"enabled": binary == TELEMETRY}}),
    )?;
    let (signer, store, run) = (
        Proxy::to_signer(&hub, &c)?,
        Proxy::to_api_server(&c)?,
        Arc::new(Mutex::new(Run::default())),
    );
    hub.admit("east", json!({}), &c)?;
    let mut site: Release<'_> = grid::site(&c, "east", &signer.url())?;
    c.ready(NETWORK)?;
    site.reroute(binary, &store.url())?;
    site.replica(binary, 0)?.wait_ready()?;
    let (mut to_signer, to_store) = (rule(run.clone()), rule(run.clone()));
    // Reports on trust are renewal's, and come when they please.
    signer.rule(move |call| {
        if call.path.ends_with("/trust") {
            Fault::Pass
        } else {
            to_signer(call)
        }
    });
    store.rule(to_store);

    let mut play = |plan: Option<(String, usize, Cut)>| -> Result<()> {
        let pid = site.pids()?[binary];
        let arm = || {
            *lock(&run) = Run {
                plan: plan
                    .clone()
                    .map(|(step, repeat, cut)| (step, repeat, cut, pid)),
                ..Run::default()
            }
        };
        let has_ended_well = story(&c, &hub, &arm)?;
        if let Some((.., cut)) = &plan {
            until("it is cut", || Ok(lock(&run).is_cut))?;
            if matches!(cut, Cut::KillBefore | Cut::KillAfter) {
                site.crash(binary)?;
            }
        }
        eventually(|| {
            has_ended_well()?;
            let (identity, network, record) =
                (c.get(IDENTITY)?, c.get(NETWORK)?, hub.record("east")?);
            let pair = identity.pair()?;
            ensure!(
                network.is("Ready")
                    && network["status"]["identity"]["sha256"] == pair.leaf().fingerprint(),
                "{:#}",
                network["status"]
            );
            ensure!(
                network.is("RotationOnSchedule")
                    && identity.data("rotate.key").is_empty()
                    && c.get(PENDING)?["data"].is_null()
            );
            ensure!(
                record["spec"]["state"] == "Active"
                    && record["spec"]["keySha256"] == pair.key().public_key().sha256()
            );
            Ok(())
        })
    };
    c.rests(0)?;
    play(None)?;
    c.rests(0)?;
    let steps = lock(&run).steps.clone();
    for (place, step) in steps.iter().enumerate() {
        let repeat = steps[..place]
            .iter()
            .filter(|earlier| *earlier == step)
            .count();
        for cut in [
            Cut::KillBefore,
            Cut::KillAfter,
            Cut::LoseRequest,
            Cut::LoseAnswer,
        ] {
            play(Some((step.clone(), repeat, cut)))
                .with_context(|| format!("{cut:?} at {step}, repeat {repeat}"))?;
        }
    }
    c.finish().map(|()| steps)
}

#[test]
fn an_enrollment_that_is_cut_anywhere_ends_ready_on_one_invite() -> Result<()> {
    let steps = cut_everywhere(ENROLLMENT, |c, hub, arm| {
        forget(c)?;
        c.reads(NETWORK, "ResolvedRefs", "RefNotFound")?;
        c.reads(NETWORK, "IdentityValid", "IdentityMissing")?;
        // Any sooner, the controller could still have the identity in its cache, and would make the GridSite again.
        c.delete("GridSite east")?;
        let invite = hub.invite("east", json!({}))?;
        arm();
        c.apply_yaml("grid-system", &invite.data("join.yaml"))?;
        Ok(Box::new(move || {
            ensure!(
                hub.record("east")?["spec"]["tokenSha256"] == pki::sha256_hex(invite.data("token"))
            );
            c.get("GridSite east").map(drop)
        }))
    })?;
    assert!(
        steps.len() >= 10 && steps.iter().any(|step| step.ends_with("/enrollments")),
        "{steps:#?}"
    );
    Ok(())
}

#[test]
fn a_renewal_that_is_cut_anywhere_ends_ready_and_freezes_nothing() -> Result<()> {
    let steps = cut_everywhere(RENEWAL, |c, _, arm| {
        let old = c.get(IDENTITY)?.leaf()?;
        let said = c.reads(NETWORK, "RotationOnSchedule", "RotationOnSchedule")?;
        arm();
        c.ask(NETWORK, "certRotationRequiredAt")?;
        Ok(Box::new(move || {
            ensure!(c.get(IDENTITY)?.leaf()?.public_key() != old.public_key());
            ensure!(c.get(NETWORK)?.condition("RotationOnSchedule")["message"] != said);
            Ok(())
        }))
    })?;
    assert!(
        steps.len() >= 4 && steps.iter().any(|step| step.ends_with("/rotations")),
        "{steps:#?}"
    );
    Ok(())
}

#[test]
fn a_grid_issuance_that_is_cut_anywhere_ends_ready_with_a_leaf_on_record() -> Result<()> {
    let steps = cut_everywhere(TELEMETRY, |c, hub, arm| {
        grid_issuer::allow_namespace(c)?;
        if c.exists(OBJECT)? {
            c.kubectl("delete telemetrytls shop -n shop")?;
            c.kubectl("delete secret,configmap -n shop -l app.kubernetes.io/managed-by=gridtls --ignore-not-found")?;
        }
        arm();
        c.apply(
            OBJECT,
            json!({"spec": {"issuer": {"grid": {}}, "certificates": [{"name": "web"}]}}),
        )?;
        Ok(Box::new(move || {
            let pair = c.get(SECRET)?.pair()?;
            ensure!(
                c.get(OBJECT)?.is("Ready")
                    && grid_issuer::is_on_record(&hub.record("east")?, pair.leaf())
            );
            Ok(())
        }))
    })?;
    assert!(
        steps.len() >= 5 && steps.iter().any(|step| step.ends_with("/certificates")),
        "{steps:#?}"
    );
    Ok(())
}
