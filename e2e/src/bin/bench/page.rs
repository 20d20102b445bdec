//! The tables of `docs/performance.md`, and its chart.

use std::{fmt, fs};

use e2e::{Result, root};

const MARK: &str = "<!-- make bench -->\n";

/// One way to get 1,000 certificates.
#[derive(Clone, Debug)]
pub struct Run {
    pub name: String,
    /// Until the last Secret has its leaf, and until the last object is ready.
    pub secrets: Seconds,
    pub ready: Seconds,
    pub writes: f64,
    pub cpu: f64,
    /// That of the API server and etcd.
    pub plane_cpu: f64,
    /// In MiB.
    pub peak: f64,
    pub added: f64,
}

/// A time, over the rounds.
#[derive(Clone, Copy, Debug)]
pub struct Seconds {
    pub median: f64,
    range: Option<(f64, f64)>,
}

impl Seconds {
    pub fn of(samples: impl Iterator<Item = f64>) -> Option<Self> {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        Some(Self {
            median: *samples.get(samples.len() / 2)?,
            range: Some((*samples.first()?, *samples.last()?)),
        })
    }
}

impl From<f64> for Seconds {
    fn from(median: f64) -> Self {
        Self {
            median,
            range: None,
        }
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} s", self.median)?;
        match self.range {
            Some((least, most)) => write!(f, " ({least:.1} to {most:.1})"),
            None => Ok(()),
        }
    }
}

#[derive(Default)]
pub struct Page {
    rows: String,
    pub runs: Vec<Run>,
}

impl Page {
    /// Only the terminal gets the target.
    pub fn row(&mut self, measure: &str, target: &str, measured: String, is_met: bool) {
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("{measure}: {measured} ({verdict}: {target})");
        self.rows += &format!("| {measure} | {measured} |\n");
    }

    /// Replaces what stands between the page's two marks.
    pub fn write(&self) -> Result<()> {
        let mut text = format!("\n| Measure | Measured |\n|---|---|\n{}\n", self.rows);
        text += "![Seconds until 1,000 certificates are in their Secrets](performance.svg)\n\n";
        text += "| 1,000 certificates | Last Secret (range) | Last `Ready` (range) | Writes for each | Control plane's CPU for each | Own CPU for each | Peak memory |\n|---|---|---|---|---|---|---|\n";
        for Run {
            name,
            secrets,
            ready,
            writes,
            cpu,
            plane_cpu,
            peak,
            ..
        } in &self.runs
        {
            let cost = if *peak > 0.0 {
                format!("{cpu:.1} ms | {peak:.0} MiB")
            } else {
                "|".into()
            };
            text += &format!(
                "| {name} | {secrets} | {ready} | {:.1} | {plane_cpu:.1} ms | {cost} |\n",
                writes / 1000.0
            );
        }
        let path = root().join("docs/performance.md");
        let page = fs::read_to_string(&path)?;
        let [before, _, after] = page.split(MARK).collect::<Vec<_>>()[..] else {
            anyhow::bail!("the page needs two marks")
        };
        fs::write(path, format!("{before}{MARK}{text}\n{MARK}{after}"))?;
        Ok(fs::write(
            root().join("docs/performance.svg"),
            self.chart(),
        )?)
    }

    fn chart(&self) -> String {
        let (longest, height) = (
            self.runs
                .iter()
                .map(|run| run.secrets.median)
                .fold(0.0, f64::max),
            self.runs.len() * 30 + 44,
        );
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 {height}' font-family='sans-serif' font-size='13'>\n\
             <rect width='720' height='{height}' fill='white'/>\n\
             <text x='12' y='22' font-weight='bold'>Seconds until 1,000 certificates are in their Secrets</text>\n"
        );
        for (place, Run { name, secrets, .. }) in self.runs.iter().enumerate() {
            let seconds = secrets.median;
            let (top, width) = (place * 30 + 36, seconds / longest * 400.0);
            let (colour, line) = (
                if name.starts_with("gridtls") {
                    "#1b7f5c"
                } else {
                    "#9aa3ab"
                },
                top + 15,
            );
            svg += &format!(
                "<text x='262' y='{line}' text-anchor='end'>{name}</text><rect x='270' y='{top}' width='{width:.0}' height='22' fill='{colour}'/>\
                 <text x='{:.0}' y='{line}'>{seconds:.1}</text>\n",
                width + 276.0
            );
        }
        svg + "</svg>\n"
    }
}
