//! Keys and certificates as people bring them, and the dates of those that we issue.

use std::process::Command;

use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P384_SHA384_ASN1_SIGNING, EcdsaKeyPair,
};
use jiff::{SignedDuration, Timestamp};
use pki::{
    Bundle, Ca, Certificate, Csr, Error, KeyAlgorithm, KeyPair, PrivateKey, Site,
    ValidationErrorKind, schedule, validate_identity,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const HOUR: SignedDuration = SignedDuration::from_hours(1);

fn east() -> Site {
    Site::new("east", "grid.internal")
}

fn issued(life: SignedDuration, now: Timestamp) -> Outcome<(Ca, KeyPair)> {
    let ca = Ca::generate("test", KeyAlgorithm::P256, HOUR * 1000, now)?;
    let pair = ca.issue_pair(&east().leaf_spec(life), KeyAlgorithm::P256, now)?;
    Ok((ca, pair))
}

fn openssl(folder: &tempfile::TempDir, arguments: &str) -> Outcome<String> {
    let ended = Command::new("openssl")
        .args(arguments.split_whitespace())
        .current_dir(folder)
        .output()?;
    if !ended.status.success() {
        return Err(format!(
            "openssl {arguments}: {}",
            String::from_utf8_lossy(&ended.stderr)
        )
        .into());
    }
    Ok(String::from_utf8(ended.stdout)?)
}

#[test]
fn every_kind_of_key_in_every_form_is_validated_alike() -> Outcome {
    let (folder, (ca, stranger)) = (tempfile::tempdir()?, issued(HOUR, Timestamp::now())?);
    std::fs::write(
        folder.path().join("ca.pem"),
        ca.certificate().to_pem() + &ca.key().to_pem(),
    )?;
    let trust = Bundle::from(ca.certificate().clone());
    let recipes = [
        ("ecparam -genkey -name prime256v1", "BEGIN EC PRIVATE"),
        ("ecparam -genkey -name secp384r1 -noout", "BEGIN EC PRIVATE"),
        (
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -text",
            "BEGIN PRIVATE",
        ),
        (
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521",
            "BEGIN PRIVATE",
        ),
        ("genpkey -algorithm ED25519", "BEGIN PRIVATE"),
        ("genpkey -algorithm RSA", "BEGIN PRIVATE"),
        ("genrsa -traditional 2048", "BEGIN RSA PRIVATE"),
    ];
    let forms: [fn(&str) -> String; 5] = [
        |text| text.into(),
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace("-----BEGIN", "Bag Attributes: none\n\n-----BEGIN"),
        |text| text.trim_end().into(),
    ];
    for (recipe, label) in recipes {
        let key = openssl(&folder, recipe)?;
        assert!(key.contains(label), "{recipe}");
        std::fs::write(folder.path().join("leaf.key"), &key)?;
        let names = "-subj /O=east -addext subjectAltName=DNS:east.grid.internal,URI:spiffe://grid.internal/site/east";
        let leaf = openssl(
            &folder,
            &format!(
                "req -new -x509 -key leaf.key -CA ca.pem -text {names} -addext basicConstraints=CA:FALSE"
            ),
        )?;
        let chain = leaf + &ca.certificate().to_pem();
        let validate = |crt: &str, key: &str| {
            validate_identity(
                crt.as_bytes(),
                key.as_bytes(),
                &trust,
                &east(),
                Timestamp::now(),
            )
        };
        let clean = validate(&chain, &key).map_err(|error| format!("{recipe}: {error}"))?;
        for form in forms {
            assert_eq!(
                validate(&form(&chain), &form(&key)).as_ref(),
                Ok(&clean),
                "{recipe}"
            );
            let mismatched = [
                validate(&form(&chain), &form(&stranger.key().to_pem())),
                validate(&stranger.chain().to_pem(), &form(&key)),
            ];
            assert!(mismatched.iter().all(|outcome| {
                outcome
                    .as_ref()
                    .is_err_and(|error| error.kind == ValidationErrorKind::KeyMismatch)
            }));
        }
    }
    let locked = openssl(&folder, "pkey -in leaf.key -aes128 -passout pass:word")?;
    assert_eq!(PrivateKey::from_pem(locked), Err(Error::EncryptedKey));
    Ok(())
}

#[test]
fn a_ca_key_of_every_kind_and_form_signs_what_openssl_verifies() -> Outcome {
    let folder = tempfile::tempdir()?;
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text);
    let mut keys = Vec::new();
    for recipe in [
        "ecparam -genkey -name prime256v1",
        "ecparam -genkey -name secp384r1",
        "ecparam -genkey -name secp521r1",
        "genpkey -algorithm ED25519",
        "genpkey -algorithm RSA",
    ] {
        keys.push(openssl(&folder, recipe)?);
    }
    // As release 0.1.0 made them.
    for scheme in [
        &ECDSA_P256_SHA256_ASN1_SIGNING,
        &ECDSA_P384_SHA384_ASN1_SIGNING,
    ] {
        let der = EcdsaKeyPair::generate(scheme)?.to_pkcs8v1()?;
        std::fs::write(folder.path().join("old.der"), der.as_ref())?;
        let body = openssl(&folder, "base64 -in old.der")?;
        keys.push(format!(
            "-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n"
        ));
    }
    for algorithm in [KeyAlgorithm::P256, KeyAlgorithm::P384] {
        let key = PrivateKey::generate(algorithm)?;
        assert_eq!(key.key_algorithm(), Some(algorithm));
        write("new.key", &key.to_pem())?;
        // OpenSSL finds it sound, and would write the same bytes.
        openssl(&folder, "pkey -check -in new.key")?;
        assert_eq!(openssl(&folder, "pkey -in new.key")?, key.to_pem());
        keys.push(key.to_pem());
        keys.push(openssl(&folder, "ec -in new.key -no_public")?);
    }

    for (index, key) in keys.iter().enumerate() {
        write("ca.key", key)?;
        let certificate = openssl(&folder, "req -x509 -key ca.key -subj /CN=ca")?;
        let ca =
            Ca::from_pem(&certificate, key).map_err(|error| format!("key {index}: {error}"))?;
        let pair = ca.issue_pair(
            &east().leaf_spec(HOUR),
            KeyAlgorithm::P384,
            Timestamp::now(),
        )?;
        assert!(pair.leaf().issued_by(ca.certificate()), "key {index}");
        write("ca.crt", &certificate)?;
        write("leaf.crt", &pair.chain().to_pem())?;
        openssl(&folder, "verify -trusted ca.crt leaf.crt")?;
    }
    Ok(())
}

#[test]
fn a_leaf_is_issued_by_one_key_however_often_and_in_whatever_order_it_is_asked() -> Outcome {
    let now = Timestamp::now();
    let (ca, pair) = issued(HOUR, now)?;
    let key = PrivateKey::generate(KeyAlgorithm::P256)?;
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("other.key"), key.to_pem())?;
    std::fs::write(folder.path().join("ca.crt"), ca.certificate().to_pem())?;
    let namesake = Certificate::from_pem(openssl(&folder, "x509 -in ca.crt -signkey other.key")?)?;
    assert_eq!(namesake.subject(), ca.certificate().subject());

    let leaf = Certificate::from_der(pair.leaf().der())?;
    for _ in 0..2 {
        assert!(!leaf.issued_by(&namesake));
        assert!(leaf.issued_by(ca.certificate()));
    }
    Ok(())
}

#[test]
fn a_key_with_explicit_curve_parameters_signs() -> Outcome {
    let folder = tempfile::tempdir()?;
    let pem = openssl(
        &folder,
        "ecparam -genkey -name prime256v1 -param_enc explicit -noout",
    )?;
    let key = PrivateKey::from_pem(pem)?;
    assert_eq!(Csr::new(&key, "east")?.public_key(), key.public_key());
    Ok(())
}

#[test]
fn a_leaf_is_backdated_and_never_outlives_its_ca() -> Outcome {
    let now = Timestamp::from_second(1_800_000_000)?;
    let (ca, pair) = issued(HOUR * 5000, now)?;
    assert_eq!(pair.leaf().not_after(), ca.certificate().not_after());
    // A peer whose clock is a minute behind.
    pki::check_peer(
        pair.chain(),
        &ca.certificate().clone().into(),
        &east(),
        now - SignedDuration::from_mins(1),
    )?;
    assert_eq!(now.duration_since(pair.leaf().not_before()).as_secs(), 300);
    assert_eq!(
        now.duration_since(
            issued(SignedDuration::from_secs(20), now)?
                .1
                .leaf()
                .not_before()
        )
        .as_secs(),
        2
    );
    Ok(())
}

#[test]
fn cas_that_are_made_together_are_due_at_spread_times_and_an_older_one_keeps_its_time() -> Outcome {
    let now = Timestamp::now();
    let renewal = schedule::Renewal {
        validity: HOUR * 10_000,
        refresh: None,
    };
    let hours = |ca: &Certificate| renewal.ca_due(ca).duration_since(now).as_secs_f64() / 3600.0;
    let mut due = Vec::new();
    for _ in 0..50 {
        let ca = Ca::generate("ca", KeyAlgorithm::P256, renewal.validity, now)?;
        due.push(hours(ca.certificate()));

        // The serial number of an older CA has only random bytes after its time.
        let mut der = ca.certificate().der().to_vec();
        let serial = hex::decode(ca.certificate().serial())?;
        let start = der
            .windows(20)
            .position(|it| it == serial)
            .ok_or("no serial")?;
        der[start + 8] ^= 1;
        assert_eq!(hours(&Certificate::from_der(der)?).round(), 8000.0);
    }
    due.sort_by(f64::total_cmp);
    assert!(
        7599.0 < due[0] && due[49] < 8001.0 && due[49] - due[0] > 200.0,
        "{due:?}"
    );
    Ok(())
}

#[test]
fn identities_of_the_same_minute_are_due_at_different_times() -> Outcome {
    let now = Timestamp::now();
    let (ca, pair) = issued(HOUR * 900, now)?;
    let due = |_| {
        Ok(schedule::identity_due(&ca.issue(
            &east().leaf_spec(HOUR * 900),
            pair.key().public_key(),
            now,
        )?)
        .duration_since(now)
        .as_hours())
    };
    let hours: Vec<i64> = (0..500).map(due).collect::<Outcome<_>>()?;
    assert!(hours.iter().all(|hour| (569..600).contains(hour)));
    assert!(
        hours
            .iter()
            .all(|hour| hours.iter().filter(|other| *other == hour).count() < 60)
    );
    Ok(())
}

#[test]
fn a_bundle_has_the_same_bytes_in_any_order_and_holds_no_key() -> Outcome {
    let [a, b] = [
        issued(HOUR, Timestamp::now())?.0,
        issued(HOUR, Timestamp::now())?.0,
    ];
    let [first, second] = [&a, &b].map(|ca| ca.certificate().to_pem());
    let mixed = Bundle::from_pem(format!(
        "{second}{}{}{second}",
        a.key().to_pem(),
        first.trim_end()
    ))?;
    assert_eq!(
        (mixed.len(), mixed.to_pem()),
        (2, Bundle::from_pem(first + &second)?.to_pem())
    );
    assert!(!format!("{a:?}").contains(a.key().to_pem().lines().nth(1).ok_or("no key")?));
    Ok(())
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_pem_never_passes_as_another_identity(place: prop::sample::Index, junk in prop::collection::vec(any::<u8>(), 0..4), letter in b'A'..=b'Z') {
        let now = Timestamp::now();
        let (ca, pair) = issued(HOUR, now).unwrap();
        let request = Csr::new(pair.key(), "east").unwrap().to_pem();
        for junk in [junk, vec![letter]] {
            let [crt, key, csr] = [pair.chain().to_pem(), pair.key().to_pem(), request.clone()].map(|text| {
                let (mut bytes, at) = (text.clone().into_bytes(), place.index(text.len()));
                bytes.splice(at..=at, junk.clone());
                bytes
            });
            for (crt, key) in [(crt, pair.key().to_pem().into_bytes()), (pair.chain().to_pem().into_bytes(), key)] {
                let validated = validate_identity(&crt, &key, &ca.certificate().clone().into(), &east(), now);
                prop_assert!(validated.is_err() || validated.is_ok_and(|read| read.key() == pair.key() && read.leaf().not_after() == pair.leaf().not_after()));
            }
            prop_assert!(Csr::from_pem(csr).iter().all(|csr| csr.public_key() == pair.key().public_key()));
        }
    }

    #[test]
    fn text_between_the_blocks_changes_nothing(text in "[^-]{0,80}") {
        let (ca, pair) = issued(HOUR, Timestamp::now()).unwrap();
        let [leaf, root] = [pair.leaf(), ca.certificate()].map(pki::Certificate::to_pem);
        prop_assert_eq!(Bundle::from_pem(format!("{text}\n{leaf}{text}\n{root}{text}")), Bundle::from_pem(leaf + &root));
    }
}
