//! Shows a renewal or a CA rotation until it ends. It only reads, so stopping it changes nothing.

use std::time::Instant;

use anyhow::{Result, bail};
use console::Term;
use jiff::Timestamp;
use shared_api::GoDuration;

use crate::cluster::{self, Cluster};
use crate::object::{Name, Object};
use crate::output::{Format, Line, Tone};
use crate::status;

pub const STOPPING: &str = "Ctrl-C stops only the watching.";

/// On a terminal it is drawn again in place. Elsewhere each line is printed when it appears.
pub struct Display {
    term: Term,
    shown: Vec<Line>,
    height: usize,
}

impl Display {
    /// Under `-o`, standard output is for the result alone.
    pub fn new(format: Option<Format>) -> Self {
        Self {
            term: format.map_or_else(Term::stdout, |_| Term::stderr()),
            shown: Vec::new(),
            height: 0,
        }
    }

    pub fn say(&mut self, line: &Line) -> Result<()> {
        self.height = 0;
        self.shown.clear();
        Ok(self.term.write_line(&line.to_string())?)
    }

    fn show(&mut self, lines: Vec<Line>) -> Result<()> {
        if lines == self.shown {
            return Ok(());
        }
        if self.term.is_term() {
            self.term.clear_last_lines(self.height)?;
            let (rows, columns) = self.term.size();
            self.height = 0;
            for line in &lines {
                let line = line.to_string();
                self.height += console::measure_text_width(&line)
                    .div_ceil(columns.max(1).into())
                    .max(1);
                self.term.write_line(&line)?;
            }
            // What has scrolled off the screen can't be cleared.
            self.height = self.height.min(usize::from(rows).saturating_sub(1));
        } else {
            for line in lines.iter().filter(|line| !self.shown.contains(line)) {
                self.term.write_line(&line.to_string())?;
            }
        }
        self.shown = lines;
        Ok(())
    }

    /// Reads the object until `step` says that it is done. `step` also gives the lines above the consumers.
    pub async fn follow(
        &mut self,
        cluster: &Cluster,
        name: &Name,
        timeout: Option<GoDuration>,
        step: impl Fn(&Object) -> (Vec<Line>, bool),
    ) -> Result<Object> {
        let look = async || {
            let object = name.get(cluster).await?;
            let (mut lines, is_done) = step(&object);
            let consumers = status::consumers(&object).into_iter().flatten();
            lines.extend(consumers.map(Line::indented));
            let problems = object.summary(Timestamp::now()).problems;
            lines.extend(
                problems
                    .iter()
                    .map(|it| Line::new(Tone::Bad, &it.message).indented()),
            );
            Ok((lines, is_done.then_some(object)))
        };
        self.poll(timeout, look).await
    }

    /// Shows the lines that `look` gives, until it also gives a result.
    pub async fn poll<T>(
        &mut self,
        timeout: Option<GoDuration>,
        look: impl AsyncFn() -> Result<(Vec<Line>, Option<T>)>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            match look().await {
                Ok((lines, result)) => {
                    self.show(lines)?;
                    if let Some(result) = result {
                        return Ok(result);
                    }
                }
                Err(error) if matches!(cluster::code(&error), Some(401 | 403 | 404)) => {
                    return Err(error);
                }
                Err(error) => {
                    self.show(vec![Line::new(Tone::Bad, format!("Trying again: {error}"))])?
                }
            }
            if let Some(timeout) = timeout.filter(|it| started.elapsed() > it.get().unsigned_abs())
            {
                bail!(
                    "it has not ended after {timeout}, and goes on. `kubectl gridtls status` says what it waits for."
                );
            }
            tokio::time::sleep(cluster::POLL).await;
        }
    }
}
