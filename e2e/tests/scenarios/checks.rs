//! Checks that take turns on one control plane. One that fails stops no other, so one run names every failure.

use e2e::{Cluster, Context, Result, ensure};

#[derive(Default)]
pub struct Checks {
    failures: Vec<String>,
}

impl Checks {
    pub fn run(&mut self, name: &str, check: impl FnOnce() -> Result<()>) {
        if let Err(error) = check() {
            let failure = format!("check \"{name}\" failed: {error:#}");
            // Printed now, in case a later step ends the scenario.
            eprintln!("{failure}");
            self.failures.push(name.into());
        }
    }

    /// Fails if any check did, and else ends with [`Cluster::finish`].
    pub fn finish(self, cluster: &Cluster) -> Result<()> {
        ensure!(
            self.failures.is_empty(),
            "these checks failed: {:?}",
            self.failures
        );
        cluster.finish()
    }
}

/// Waits until a condition has that status and reason, and each of the words in its message. Returns the message.
pub fn condition_is(
    c: &Cluster,
    id: &str,
    type_: &str,
    status: &str,
    reason: &str,
    words: &[&str],
) -> Result<String> {
    e2e::eventually(|| {
        let condition = c.get(id)?.condition(type_);
        let message = condition.text("/message");
        ensure!(
            condition["status"] == status
                && condition["reason"] == reason
                && words.iter().all(|word| message.contains(word)),
            "it is {}",
            condition.0
        );
        Ok(message.to_owned())
    })
    .with_context(|| format!("{type_} of {id} must be {status}, {reason}, and name {words:?}"))
}

/// Deletes a leaf's Secret, and waits until it is back.
pub fn heals(c: &Cluster, secret: &str) -> Result<()> {
    c.delete(secret)?;
    c.when(secret, |secret| secret.pair().is_ok())
        .with_context(|| format!("{secret} is not healed"))?;
    Ok(())
}
