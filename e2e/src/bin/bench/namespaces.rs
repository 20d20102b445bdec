//! Healing one Secret of an object whose bundle is in 1,000 namespaces.

use e2e::many_namespaces::{LEAF, populate, reconcile_others};
use e2e::{Result, grid, json};

use crate::load::{fresh, timed};
use crate::page::Page;

const SAMPLES: usize = 5;

pub fn healing(page: &mut Page) -> Result<()> {
    let c = fresh()?;
    let _site = grid::controllers(&c, json!({}))?;
    populate(&c, 1000)?;
    let mut slowest = 0.0_f64;
    for _ in 0..SAMPLES {
        reconcile_others(&c)?;
        let (_, seconds) = timed(|| {
            c.delete(LEAF)?;
            c.when(LEAF, |_| true)
        })?;
        slowest = slowest.max(seconds);
        c.rests(0)?;
    }
    page.row(
        "A deleted Secret until it is healed, with its bundle in 1,000 namespaces",
        "under 1 s",
        format!("{:.0} ms, the slowest of {SAMPLES}", slowest * 1000.0),
        slowest < 1.0,
    );
    Ok(())
}
