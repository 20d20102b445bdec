//! What is printed. Text from the cluster passes through [`Line`] or [`Table`], so it can't control a terminal.

use std::io::{self, BufWriter, Stdout, Write};

use anyhow::{Result, ensure};
use console::Style;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;
use tabwriter::TabWriter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    /// A character that could control a terminal is written as an escape, which reads back as the same text.
    pub fn write(self, mut to: impl Write, value: &impl Serialize) -> Result<()> {
        let needs_escape = |c| c != '\n' && is_unsafe(c);
        let mut text = match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_saphyr::to_string(value)?,
        };
        if matches!(self, Self::Yaml) && text.contains(needs_escape) {
            text = serde_saphyr::to_string(&Quoted(&serde_json::to_value(value)?))?;
        }
        let mut safe = String::with_capacity(text.len());
        for c in text.chars() {
            match needs_escape(c) {
                true => safe += &format!("\\u{:04x}", u32::from(c)),
                false => safe.push(c),
            }
        }
        to.write_all(safe.as_bytes())?;
        Ok(to.flush()?)
    }
}

/// Has each unsafe string in double quotes, since YAML takes escapes only there.
struct Quoted<'a>(&'a Value);

impl Serialize for Quoted<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains(is_unsafe) => DoubleQuoted(text).serialize(to),
            Value::Array(items) => to.collect_seq(items.iter().map(Quoted)),
            Value::Object(fields) => {
                to.collect_map(fields.iter().map(|(key, it)| (key, Quoted(it))))
            }
            other => other.serialize(to),
        }
    }
}

/// Whether it would move the cursor or reorder what follows.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Prints `value` in the format that was asked for, or else the lines.
pub fn print(format: Option<Format>, value: &impl Serialize, lines: &[Line]) -> Result<()> {
    match format {
        Some(format) => format.write(io::stdout(), value),
        None => Ok(lines
            .iter()
            .try_for_each(|line| writeln!(io::stdout(), "{line}"))?),
    }
}

/// Prints a line that is no part of the result.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escaped(text));
}

/// Fails unless the answer is yes.
pub fn confirm(question: &str) -> Result<()> {
    write!(io::stderr(), "{} [y/N] ", escaped(question))?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        note("");
    }
    let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(is_yes, "nothing was changed. Answer y, or give --yes.");
    Ok(())
}

/// The text with each unsafe character escaped.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Shown as a colour, on a terminal without `NO_COLOR`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Good,
    Waiting,
    Bad,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    prefix: String,
    text: String,
    tone: Tone,
}

impl Line {
    pub fn new(tone: Tone, text: impl AsRef<str>) -> Self {
        Self {
            prefix: String::new(),
            text: escaped(text.as_ref()),
            tone,
        }
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::new(Tone::Plain, text)
    }

    pub fn indented(mut self) -> Self {
        self.prefix.insert_str(0, "  ");
        self
    }

    /// This line, with each branch drawn below it.
    pub fn tree(self, branches: Vec<Vec<Line>>) -> Vec<Line> {
        let mut lines = vec![self];
        let count = branches.len();
        for (index, branch) in branches.into_iter().enumerate() {
            let (mut prefix, below) = match index + 1 == count {
                true => ("└─ ", "   "),
                false => ("├─ ", "│  "),
            };
            for mut line in branch {
                line.prefix.insert_str(0, prefix);
                lines.push(line);
                prefix = below;
            }
        }
        lines
    }
}

impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let style = match self.tone {
            Tone::Plain => Style::new(),
            Tone::Heading => Style::new().bold(),
            Tone::Good => Style::new().green(),
            Tone::Waiting => Style::new().yellow(),
            Tone::Bad => Style::new().red(),
        };
        write!(f, "{}{}", self.prefix, style.apply_to(&self.text))
    }
}

/// Columns as `kubectl get` prints them.
pub struct Table(TabWriter<BufWriter<Stdout>>);

impl Table {
    pub fn new(headings: &[&str]) -> Result<Self> {
        let mut table = Self(TabWriter::new(BufWriter::new(io::stdout())).padding(3));
        table.row(headings)?;
        Ok(table)
    }

    pub fn row(&mut self, cells: &[&str]) -> Result<()> {
        let cells: Vec<_> = cells
            .iter()
            .map(|cell| escaped(if cell.is_empty() { "-" } else { cell }))
            .collect();
        Ok(writeln!(self.0, "{}", cells.join("\t"))?)
    }

    pub fn finish(self) -> Result<()> {
        let mut table = self.0;
        table.flush()?;
        Ok(table
            .into_inner()
            .map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))?
            .flush()?)
    }
}

/// Such as `in 29d` or `5m ago`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let seconds = time.duration_since(now).as_secs();
    let length = match seconds.unsigned_abs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    };
    if time > now {
        format!("in {length}")
    } else {
        format!("{length} ago")
    }
}

/// Such as `expires in 29d` or `expired 5m ago`.
pub fn expiry(time: Timestamp, now: Timestamp) -> String {
    let verb = if time > now { "expires" } else { "expired" };
    format!("{verb} {}", relative(time, now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_can_not_control_a_terminal() {
        assert_eq!(
            escaped("a\u{1b}[2J\n\t\u{9b}\u{202e}é\""),
            "a\\u{1b}[2J\\n\\t\\u{9b}\\u{202e}é\""
        );
    }

    #[test]
    fn json_and_yaml_can_not_either_and_read_back_the_same() {
        for text in [
            "a\u{9b}2J",
            "a\u{202e}b",
            "a\n\u{202e}\u{7f}\t'\\u",
            "é\u{2028}",
        ] {
            let value = serde_json::json!([{"name": text, "count": 1}]);
            for format in [Format::Json, Format::Yaml] {
                let mut out = Vec::new();
                format.write(&mut out, &value).unwrap();
                let out = String::from_utf8(out).unwrap();
                assert!(
                    out.chars().all(|c| matches!(c, '\n' | ' '..='~' | 'é')),
                    "{out:?}"
                );
                assert_eq!(serde_saphyr::from_str::<Value>(&out).unwrap(), value);
            }
        }
    }

    #[test]
    fn a_time_is_given_in_the_largest_unit_that_fits_twice() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let said = [119, 120, 7200, 172_800, 0, -300].map(|second| expiry(at(second), at(0)));
        let expected = [
            "expires in 119s",
            "expires in 2m",
            "expires in 2h",
            "expires in 2d",
            "expired 0s ago",
            "expired 5m ago",
        ];
        assert_eq!(said, expected);
    }
}
