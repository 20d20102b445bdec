//! Making load, and measuring processes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use e2e::process::memory;
use e2e::{Cluster, Context, Release, Result};

const CONNECTIONS: usize = 16;

/// Does `job` for each number below `count`, 16 at a time, and returns what each gave.
pub fn each<T: Send>(count: usize, job: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let work = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|n| *n < count)
            .map(&job)
            .collect::<Result<Vec<_>>>()
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(work)).collect();
        let done = workers
            .into_iter()
            .map(|worker| worker.join().ok().context("a worker panicked")?);
        Ok(done
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect())
    })
}

/// What `job` gave, and the seconds that it took.
pub fn timed<T>(job: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((job()?, started.elapsed().as_secs_f64()))
}

pub fn p99(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * 99).div_ceil(100) - 1]
}

pub fn pids(release: &mut Release<'_>) -> Result<Vec<u32>> {
    Ok(release.pids()?.into_values().collect())
}

/// One field of `/proc/<pid>/status`, in MiB, over all of them.
pub fn total(pids: &[u32], field: &str) -> Result<f64> {
    pids.iter().map(|pid| memory(*pid, field)).sum()
}

/// The seconds that they have spent on a core.
pub fn cpu(pids: &[u32]) -> Result<f64> {
    let ticks = |pid: &u32| -> Result<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
        stat.rsplit(") ")
            .next()
            .context("no stat")?
            .split(' ')
            .skip(11)
            .take(2)
            .map(|field| Ok(field.parse::<f64>()?))
            .sum()
    };
    Ok(pids.iter().map(ticks).sum::<Result<f64>>()? / 100.0)
}

pub fn writes(cluster: &Cluster) -> Result<f64> {
    writes_of(cluster, "")
}

/// The writes whose series in the API server's metrics has that text.
pub fn writes_of(cluster: &Cluster, label: &str) -> Result<f64> {
    cluster
        .writes()?
        .iter()
        .filter(|line| line.contains(label))
        .map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?))
        .sum()
}

/// A control plane that shows no logs at its end.
pub fn fresh() -> Result<Cluster> {
    Cluster::start().inspect(Cluster::excuse)
}
