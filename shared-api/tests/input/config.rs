use proptest::prelude::*;
use shared_api::config::OperatorConfig;

const CLEAN: &str = "\
version: 1
site:
  name: east
  signerEndpoint:
    url: https://signer.example.com:8443
    caBundleRef: {name: grid-ca-bundle, key: ca.crt}
    rotation: Enabled
  inviteSecretRef: {name: grid-invite-east, key: token}
";

#[test]
fn the_way_that_a_config_is_written_makes_no_difference() {
    let clean = OperatorConfig::parse(CLEAN).unwrap();
    assert_eq!(
        clean.signer().unwrap().url.as_str(),
        "https://signer.example.com:8443"
    );
    let json = r#"{"site": {"name": "east", "inviteSecretRef": {"name": "grid-invite-east"},
        "signerEndpoint": {"url": "https:\/\/signer.example.com:8443", "caBundleRef": {"name": "grid-ca-bundle", "kind": "Secret"}}}}"#;
    let forms = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# ours\n{}", CLEAN.replace('\n', " # why\n")),
        format!("---\n{CLEAN}"),
        format!("\u{feff}---\r\n{CLEAN}...\n"),
        CLEAN
            .replace("name: east", "name: 'east'")
            .replace("version: 1", "version: \"1\"")
            .replace("Enabled", "\"Enabled\""),
        CLEAN.replace(":8443", ":8443/"),
        CLEAN.replace("signer.example", "SIGNER.Example"),
        CLEAN.trim_end().into(),
        json.into(),
        json.replace("    ", "\t"),
    ];
    for form in forms {
        assert_eq!(OperatorConfig::parse(&form).as_ref(), Ok(&clean), "{form}");
    }
}

#[test]
fn a_name_that_looks_like_something_else_stays_text() {
    for name in ["2024", "no", "007", "1e3", "true", "0x1f"] {
        for written in [name.to_owned(), format!("\"{name}\"")] {
            assert_eq!(
                OperatorConfig::parse(&format!("site: {{name: {written}}}"))
                    .unwrap()
                    .site
                    .unwrap()
                    .name,
                name
            );
        }
    }
}

#[test]
fn no_site_and_unknown_sections_are_accepted() {
    for text in ["", "# nothing\n", "---\n", "version: 1", "site:"] {
        assert_eq!(
            OperatorConfig::parse(text),
            Ok(OperatorConfig::default()),
            "{text:?}"
        );
    }
    assert_eq!(
        OperatorConfig::parse(&format!("{CLEAN}future: [1]"))
            .unwrap()
            .ignored_sections,
        ["future"]
    );
}

#[test]
fn a_refusal_names_the_field_and_the_cause() {
    let bomb: String = (1..20)
        .map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9)))
        .collect();
    let url = |url: &str| CLEAN.replace("https://signer.example.com:8443", &format!("'{url}'"));
    let cases = [
        (CLEAN.replace("version: 1", "version: 2"), "version"),
        (CLEAN.replace("rotation", "rotaton"), "rotaton"),
        (CLEAN.replace("name: east", "name: East"), "site.name"),
        (
            CLEAN.replace("    caBundleRef: {name: grid-ca-bundle, key: ca.crt}\n", ""),
            "caBundleRef",
        ),
        (
            CLEAN.replace("key: ca.crt", "kind: ConfigMap"),
            "caBundleRef.kind",
        ),
        (url("http://signer.example.com"), "https://"),
        (
            url("https://me:secret@signer.example.com"),
            "user or password",
        ),
        (url("https://signer.example.com?a"), "query"),
        (url("https://signer.example.com#a"), "fragment"),
        (url("https://signer.example.com:port"), "signerEndpoint.url"),
        (url("https://east.GRID.internal."), "trust domain"),
        (url("https://elsewhere.example.com"), "--signer-hosts"),
        (CLEAN.replace("  name: east", "\tname: east"), "tab"),
        (format!("{CLEAN}site: {{name: west}}"), "duplicate"),
        (
            CLEAN.replace("  name: east", "  name: east\n  name: west"),
            "duplicate",
        ),
        (format!("l0: &l0 x\n{bomb}"), "alias"),
        (format!("{CLEAN}#{}", "x".repeat(256 * 1024)), "256 KiB"),
    ];
    for (text, expected) in cases {
        let outcome = OperatorConfig::parse(&text)
            .and_then(|config| config.confined("grid.internal", &["signer.example.com".into()]));
        let refusal = outcome.unwrap_err().to_string();
        assert!(
            refusal.contains(expected) && !refusal.contains("secret@"),
            "{refusal} doesn't name {expected}"
        );
    }
    assert_eq!(
        OperatorConfig::parse(&url("https://[::1]:1/a/b/"))
            .unwrap()
            .signer()
            .unwrap()
            .url
            .path(),
        "/a/b"
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_damaged_config_is_refused_in_one_line_or_is_still_safe(place in 0..CLEAN.len(), length in 0..8_usize, junk in "[\\PC\t\n&*!{}:@?]{0,6}") {
        let mut text = CLEAN.to_owned();
        text.replace_range(place..(place + length).min(CLEAN.len()), &junk);
        match OperatorConfig::parse(&text) {
            Err(refusal) => prop_assert!(!refusal.field.is_empty() && !refusal.to_string().contains('\n')),
            Ok(config) => {
                prop_assert!(config.site.iter().all(|site| shared_api::names::is_dns_label(&site.name)));
                let url = config.signer().map_or("https://", |signer| signer.url.as_str());
                prop_assert!(url.starts_with("https://") && !url.contains(['?', '#', ' ']));
            }
        }
    }
}
