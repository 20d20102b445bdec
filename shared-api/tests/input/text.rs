use proptest::prelude::*;
use shared_api::GoDuration;
use shared_api::names::{MAX_NAME, derived, is_object_name};

#[test]
fn durations_are_those_of_go() {
    for (text, millis) in [
        ("90s", 90_000),
        ("1h30m", 5_400_000),
        ("30m1h", 5_400_000),
        ("1.5h", 5_400_000),
        ("250ms", 250),
        ("0s", 0),
    ] {
        assert_eq!(
            text.parse::<GoDuration>().unwrap().get().as_millis(),
            millis,
            "{text}"
        );
    }
    for text in [
        "",
        "90",
        "90d",
        "-1h",
        "1 h",
        "PT1H",
        "1H",
        "h",
        "1h ",
        "99999999999h",
    ] {
        assert!(text.parse::<GoDuration>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_duration_is_the_sum_of_its_terms(hours in 0..99_999_i64, minutes in 0..999_i64, seconds in 0..999_i64) {
        let read: GoDuration = format!("{hours}h{minutes}m{seconds}s").parse().unwrap();
        prop_assert_eq!(read.get().as_secs(), hours * 3600 + minutes * 60 + seconds);
    }

    #[test]
    fn any_text_is_refused_or_reads_back_the_same(text in "([0-9]{0,12}\\.?[0-9]{0,3}(h|m|s|ms|d|µs| |-)){0,3}") {
        if let Ok(read) = text.parse::<GoDuration>() {
            prop_assert_eq!(read.to_string().parse(), Ok(read));
        }
    }

    #[test]
    fn derived_names_are_valid_and_distinct(stem in "[a-z]([a-z]|-[a-z]|\\.[a-z]){150,220}") {
        let [one, other] = ["a", "b"].map(|end| derived(&format!("{stem}{end}"), "-ca-bundle", MAX_NAME));
        prop_assert!(is_object_name(&one) && one != other, "{}", one);
    }
}
