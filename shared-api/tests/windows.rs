//! When a window is open, across both changes of daylight saving time.

#![cfg(test)]

use shared_api::windows::{InvalidWindow, Window, next_opening};

fn window(cron: &str, duration: &str, zone: &str) -> Window {
    Window {
        cron: cron.into(),
        duration: duration.parse().unwrap(),
        time_zone: Some(zone.to_owned()).filter(|zone| !zone.is_empty()),
    }
}

/// `open`, or the next opening. All times are in UTC.
fn at(windows: &[Window], time: &str) -> String {
    match next_opening(windows, format!("{time}Z").parse().unwrap()).unwrap() {
        Some(opening) => opening.strftime("%FT%R").to_string(),
        None => "open".into(),
    }
}

#[test]
fn a_window_follows_the_local_clock_and_lasts_its_real_duration() {
    // Berlin skips 02:00 to 03:00 on 28 March 2027, at 01:00 UTC, and has it twice on 31 October, from 00:00 UTC.
    // New York changes on 14 March and 7 November, and Sydney the other way on 4 April and 3 October.
    let berlin = window("0 2 * * *", "3h", "Europe/Berlin");
    let short = window("30 2 * * *", "20m", "Europe/Berlin");
    let spanning = window("0 0 * * *", "4h", "Europe/Berlin");
    let new_york = window("0 22 * * SAT", "8h", "America/New_York");
    let sydney = window("0 9 * * 0", "1h", "Australia/Sydney");
    let cases = [
        (&berlin, "2027-03-27T00:59:59", "2027-03-27T01:00"),
        (&berlin, "2027-03-27T01:00:00", "open"),
        (&berlin, "2027-03-27T03:59:59.9", "open"),
        // A time that is skipped opens when the clock has jumped.
        (&berlin, "2027-03-27T04:00:00", "2027-03-28T01:00"),
        (&berlin, "2027-03-28T03:59:59", "open"),
        (&berlin, "2027-03-28T04:00:00", "2027-03-29T00:00"),
        (&short, "2027-03-28T00:30:00", "2027-03-28T01:00"),
        (&short, "2027-03-28T01:19:00", "open"),
        (&short, "2027-03-28T01:30:00", "2027-03-29T00:30"),
        // A time that comes twice opens once.
        (&berlin, "2027-10-30T03:00:00", "2027-10-31T00:00"),
        (&berlin, "2027-10-31T02:59:59", "open"),
        (&berlin, "2027-10-31T03:00:00", "2027-11-01T01:00"),
        (&berlin, "2027-10-31T03:59:00", "2027-11-01T01:00"),
        (&short, "2027-10-31T00:40:00", "open"),
        (&short, "2027-10-31T00:50:00", "2027-11-01T01:30"),
        (&short, "2027-10-31T01:40:00", "2027-11-01T01:30"),
        // One that spans a change is no shorter and no longer.
        (&spanning, "2027-03-28T02:59:00", "open"),
        (&spanning, "2027-03-28T03:00:00", "2027-03-28T22:00"),
        (&spanning, "2027-10-31T01:59:00", "open"),
        (&spanning, "2027-10-31T02:00:00", "2027-10-31T23:00"),
        (&new_york, "2027-03-14T10:59:00", "open"),
        (&new_york, "2027-03-14T11:00:00", "2027-03-21T02:00"),
        (&new_york, "2027-11-07T09:59:00", "open"),
        (&new_york, "2027-11-07T10:00:00", "2027-11-14T03:00"),
        (&sydney, "2027-03-28T00:00:00", "2027-04-03T23:00"),
        (&sydney, "2027-09-27T00:00:00", "2027-10-02T22:00"),
    ];
    for (window, time, expected) in cases {
        let windows = std::slice::from_ref(window);
        assert_eq!(at(windows, time), expected, "{window:?} at {time}");
    }
}

#[test]
fn any_of_several_windows_will_do_and_none_means_always() {
    let both = [window("0 6 * * *", "1h", ""), window("0 3 * * *", "1h", "")];
    assert_eq!(at(&both, "2027-01-01T00:00:00"), "2027-01-01T03:00");
    assert_eq!(at(&both, "2027-01-01T06:30:00"), "open");
    assert_eq!(at(&[], "2027-01-01T00:00:00"), "open");
    let endless = [window("0 0 1 1 *", "2500000h", "")];
    assert_eq!(at(&endless, "2027-06-01T00:00:00"), "open");
}

#[test]
fn a_mistake_is_named_even_beside_a_window_that_is_open() {
    let error = |bad| {
        let windows = [window("* * * * *", "1h", ""), bad];
        next_opening(&windows, "2027-01-01T00:00:00Z".parse().unwrap()).unwrap_err()
    };
    let crons = [
        "",
        "nightly",
        "61 * * * *",
        "0 2 * *",
        "0 0 2 * * *",
        "0 0 31 2 *",
        "*/0 * * * *",
        "é * * * *",
        "0 0 * * 5#9",
        "0 0 99W * *",
        "TZ=UTC 0 2 * * *",
    ];
    for cron in crons {
        assert_eq!(
            error(window(cron, "1h", "")),
            InvalidWindow::Cron(cron.into())
        );
    }
    for zone in ["Berlin", "+02:00", "Etc/Unknown", "../etc/passwd"] {
        let expected = InvalidWindow::TimeZone(zone.into());
        assert_eq!(error(window("0 2 * * *", "1h", zone)), expected);
    }
    assert_eq!(
        error(window("0 2 * * *", "0s", "")),
        InvalidWindow::Duration
    );
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn an_opening_is_in_the_future_whatever_the_expression(cron in "([*0-7]|[-*,/#LW?+0-9é]{1,4})( ([*1-7]|[-*,/#LW?+0-9é]{1,4})){4}") {
        let now = "2027-03-28T00:59:00Z".parse().unwrap();
        let opening = next_opening(&[window(&cron, "1s", "Europe/Berlin")], now);
        assert!(opening.ok().flatten().is_none_or(|opening| opening > now));
    }
}
