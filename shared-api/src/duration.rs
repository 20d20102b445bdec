//! Durations as Go writes them, which is the form that CEL can compare.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const PATTERN: &str = "^([0-9]+([.][0-9]{1,9})?(h|m|s|ms))+$";
const ADVICE: &str =
    "write a duration in h, m, s or ms, such as 1h30m. For days write hours: 2160h is 90 days";

/// A length of time such as `90s`, `1h30m` or `2160h`. It is never negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration(SignedDuration);

/// The text is no duration.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{ADVICE}, and less than 292 years")]
pub struct InvalidDuration;

impl GoDuration {
    /// The shortest lifetime of a certificate.
    pub const SHORTEST_LIFETIME: Self = Self::from_secs(10);

    /// That many seconds.
    pub const fn from_secs(seconds: u32) -> Self {
        Self(SignedDuration::from_secs(seconds as i64))
    }

    /// That many hours.
    pub const fn from_hours(hours: u32) -> Self {
        Self(SignedDuration::from_hours(hours as i64))
    }

    /// The whole seconds of that length, and at least one.
    pub fn whole_seconds(length: SignedDuration) -> Self {
        Self(SignedDuration::from_secs(length.as_secs().max(1)))
    }

    /// The length, to calculate with.
    pub const fn get(self) -> SignedDuration {
        self.0
    }
}

impl FromStr for GoDuration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, InvalidDuration> {
        let is_number = |c: char| c.is_ascii_digit() || c == '.';
        let mut total = SignedDuration::ZERO;
        let mut rest = text;
        // jiff reads each term. It would also read "1 hour" and "PT1H", which CEL can't, and refuse "30m1h".
        loop {
            let unit_onward = rest.trim_start_matches(is_number);
            let after = unit_onward.trim_start_matches(|c| !is_number(c));
            if !matches!(
                unit_onward.strip_suffix(after),
                Some("h" | "m" | "s" | "ms")
            ) {
                return Err(InvalidDuration);
            }
            let term = rest
                .strip_suffix(after)
                .and_then(|term| term.parse().ok())
                .ok_or(InvalidDuration)?;
            total = total.checked_add(term).ok_or(InvalidDuration)?;
            rest = after;
            if rest.is_empty() {
                return i64::try_from(total.as_nanos())
                    .map(|_| Self(total))
                    .map_err(|_| InvalidDuration);
            }
        }
    }
}

/// `{}` leaves out units that are zero, as in `2h`. `{:#}` is what Go prints: `2h0m0s`.
impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hours, minutes, seconds) = (
            self.0.as_hours(),
            self.0.as_mins() % 60,
            self.0.as_secs() % 60,
        );
        if hours > 0 {
            write!(f, "{hours}h")?;
        }
        if minutes > 0 || (hours > 0 && f.alternate()) {
            write!(f, "{minutes}m")?;
        }
        match self.0.subsec_nanos() {
            0 if seconds == 0 && !self.0.is_zero() && !f.alternate() => Ok(()),
            0 => write!(f, "{seconds}s"),
            nanos => write!(
                f,
                "{seconds}.{}s",
                format!("{nanos:09}").trim_end_matches('0')
            ),
        }
    }
}

impl TryFrom<String> for GoDuration {
    type Error = InvalidDuration;

    fn try_from(text: String) -> Result<Self, InvalidDuration> {
        text.parse()
    }
}

impl From<GoDuration> for String {
    fn from(duration: GoDuration) -> Self {
        duration.to_string()
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // The API server would answer a `pattern` with the regular expression.
        let rule = format!("self.matches('{PATTERN}')");
        json_schema!({"type": "string", "maxLength": 32, "x-kubernetes-validations": [{"rule": rule, "message": ADVICE}]})
    }
}

/// A CEL rule on these fields. It holds while one is no duration, since that field's own rule then says so.
pub(crate) fn rule_on(fields: &[&str], rule: &str) -> String {
    let unless = |field: &&str| format!("!self.{field}.matches('{PATTERN}') || ");
    fields.iter().map(unless).collect::<String>() + rule
}

/// A time as Kubernetes stores it, so that it compares equal once it is read back.
pub fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// The first of these times that is after `now`.
pub fn earliest_after(
    now: Timestamp,
    times: impl IntoIterator<Item = Timestamp>,
) -> Option<Timestamp> {
    times.into_iter().filter(|time| *time > now).min()
}
