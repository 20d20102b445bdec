//! The times at which workloads may be restarted.

use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::GoDuration;

/// A recurring time in which restarts and evictions may begin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When it opens: minute, hour, day of the month, month and day of the week, as in `0 2 * * *`.
    #[schemars(length(max = 200))]
    pub cron: String,
    /// How long it stays open.
    pub duration: GoDuration,
    /// The time zone of `cron`, such as `Europe/Berlin`. By default `UTC`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100))]
    pub time_zone: Option<String>,
}

/// A window that can't be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidWindow {
    #[error("cron {0:?} is no expression of five fields that ever comes true")]
    Cron(String),
    #[error("timeZone {0:?} is no IANA time zone, such as Europe/Berlin")]
    TimeZone(String),
    #[error("a duration of zero leaves no time to restart in")]
    Duration,
}

/// When the first of the windows opens, or `None` if one is open now. With no windows, any time will do.
pub fn next_opening(
    windows: &[Window],
    now: Timestamp,
) -> Result<Option<Timestamp>, InvalidWindow> {
    let openings = windows
        .iter()
        .map(|window| window.opening(now))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(openings.into_iter().min().filter(|opening| now < *opening))
}

impl Window {
    /// Its first opening that has not ended by `now`.
    fn opening(&self, now: Timestamp) -> Result<Timestamp, InvalidWindow> {
        let name = self.time_zone.as_deref().unwrap_or("UTC");
        let zone = TimeZone::get(name)
            .ok()
            .filter(|zone| !zone.is_unknown())
            .ok_or_else(|| InvalidWindow::TimeZone(name.into()))?;
        if self.duration.get().is_zero() {
            return Err(InvalidWindow::Duration);
        }
        let earliest = now
            .checked_sub(self.duration.get())
            .unwrap_or_default()
            .max(Timestamp::UNIX_EPOCH);
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .build();
        let start = crate::whole_second(earliest).to_zoned(zone);
        parser
            .parse(&self.cron)
            .and_then(|cron| cron.find_next_occurrence(&start, false))
            .map(|opening| opening.timestamp())
            .map_err(|_| InvalidWindow::Cron(self.cron.clone()))
    }
}
