//! The serial numbers of our certificates. As text they are in hex, as `openssl x509 -serial` prints them.
//!
//! Most hold their time of issue, since X.509 dates have whole seconds, too coarse to tell which of two leaves is the
//! newer. Others are numbered from a random start, so that a whole range can be recorded, and revoked, as one.
//!
//! A leaf's also holds its expiry. A CRL has nothing but the number, and its entry is needed only until then.

use jiff::{SignedDuration, Timestamp};
use x509_cert::serial_number::SerialNumber;

use crate::Error;
use crate::digest::random;

/// The most that a certificate is backdated by, for peers whose clocks are behind.
pub const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// Seven bytes of issue time and twelve random ones follow.
const TIMED: u8 = 0x47;
/// In place of the first four of those twelve, in a CA whose due time has a jitter. A CA from before there was one
/// keeps its due time, so that an upgrade starts no rotation.
const JITTER: [u8; 4] = [0x6a, 0x17, 0x7e, 0x52];
/// Seven bytes of issue time, four of expiry and eight random ones follow.
const TIMED_WITH_EXPIRY: u8 = 0x49;
/// Four bytes of expiry, eight random ones and a counter of two follow. One of 20 bytes has no expiry.
const NUMBERED: [u8; 4] = [0x48, 0x9c, 0x3e, 0xd1];

/// The first number of a new range, for leaves that have all expired at `end`.
pub fn new_range(end: Timestamp) -> Result<String, Error> {
    Ok(hex::encode_upper(
        [&NUMBERED[..], &minutes(end), &random::<8>()?, &[0, 0]].concat(),
    ))
}

/// When the leaf of ours with that serial number has expired, if the number says.
pub fn expiry(serial: &str) -> Option<Timestamp> {
    let bytes = hex::decode(serial).ok()?;
    let minutes = match (bytes.as_slice(), bytes.len()) {
        ([TIMED_WITH_EXPIRY, rest @ ..], 20) => rest.get(7..)?.first_chunk(),
        (all, 18) => all.strip_prefix(&NUMBERED)?.first_chunk(),
        _ => None,
    };
    Timestamp::from_second(i64::from(u32::from_be_bytes(*minutes?)) * 60).ok()
}

/// The minutes since the epoch, rounded up.
fn minutes(time: Timestamp) -> [u8; 4] {
    let minutes = u32::try_from(time.as_second() / 60 + 1);
    minutes.unwrap_or(u32::MAX).to_be_bytes()
}

/// The number that comes `offset` after `first`, unless that is no serial number or its range has ended.
pub fn nth(first: &str, offset: u16) -> Option<String> {
    let mut bytes = hex::decode(first).ok()?;
    if offset > 0 {
        let counter = bytes.last_chunk_mut()?;
        *counter = u16::from_be_bytes(*counter)
            .checked_add(offset)?
            .to_be_bytes();
    }
    Some(text(&SerialNumber::new(&bytes).ok()?))
}

pub(crate) fn of_ca(now: Timestamp) -> Result<SerialNumber, Error> {
    let [_, time @ ..] = now.as_microsecond().to_be_bytes();
    let bytes = [&[TIMED][..], &time, &JITTER, &random::<8>()?].concat();
    Ok(SerialNumber::new(&bytes)?)
}

pub(crate) fn has_jitter(serial: &[u8]) -> bool {
    serial.get(8..12) == Some(&JITTER)
}

pub(crate) fn of_leaf(now: Timestamp, end: Timestamp) -> Result<SerialNumber, Error> {
    let [_, time @ ..] = now.as_microsecond().to_be_bytes();
    let parts = [
        &[TIMED_WITH_EXPIRY][..],
        &time,
        &minutes(end),
        &random::<8>()?,
    ];
    Ok(SerialNumber::new(&parts.concat())?)
}

/// When a certificate of ours was made.
pub(crate) fn issue_time(
    serial: &[u8],
    not_before: Timestamp,
    not_after: Timestamp,
) -> Option<Timestamp> {
    let start = not_before.as_second();
    if serial.starts_with(&NUMBERED) {
        // It was backdated by a tenth of its life, which is an eleventh of the time between its dates.
        let backdated = BACKDATE.as_secs().min((not_after.as_second() - start) / 11);
        return Timestamp::from_second(start + backdated).ok();
    }
    let bytes = <[u8; 20]>::try_from(serial).ok()?;
    let [TIMED | TIMED_WITH_EXPIRY, a, b, c, d, e, f, g, ..] = bytes else {
        return None;
    };
    let time = Timestamp::from_microsecond(i64::from_be_bytes([0, a, b, c, d, e, f, g])).ok()?;
    // Another issuer's random serial may start with the mark too, but won't fall in this window.
    (0..=BACKDATE.as_secs())
        .contains(&(time.as_second() - start))
        .then_some(time)
}

pub(crate) fn parse(text: &str) -> Result<SerialNumber, Error> {
    let bytes = hex::decode(text).map_err(|error| Error::Encoding(error.to_string()))?;
    Ok(SerialNumber::new(&bytes)?)
}

pub(crate) fn text(serial: &SerialNumber) -> String {
    // DER puts a zero before a first byte that would read as a sign.
    hex::encode_upper(match serial.as_bytes() {
        [0, rest @ ..] if !rest.is_empty() => rest,
        all => all,
    })
}
