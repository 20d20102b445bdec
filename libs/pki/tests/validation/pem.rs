//! A file of two CAs gives both, or an error that names the damage.

use base64::{Engine, engine::general_purpose::STANDARD};
use pki::{Bundle, Error};

use crate::Outcome;
use crate::company::{Company, Folder};

fn two_cas() -> Outcome<(Folder, String, String)> {
    let folder = Folder::new()?;
    folder.make(&Company::default())?;
    let (first, second) = (folder.read("root")?, folder.read("policy")?);
    Ok((folder, first, second))
}

#[test]
fn another_form_of_the_second_is_read_or_named() -> Outcome {
    let (folder, first, second) = two_cas()?;
    let both = Bundle::from_pem(format!("{first}{second}"));
    let trusted = |options: &str| folder.openssl(&format!("x509 -in policy -trustout {options}"));
    let headless = second.replace("-----BEGIN CERTIFICATE-----\n", "");
    let cases = [
        (trusted("")?, both.clone()),
        (
            trusted("-addtrust serverAuth -addreject emailProtection -setalias company")?,
            both.clone(),
        ),
        (trusted("-addreject serverAuth")?, Err(Error::Distrusted)),
        (
            trusted("-addtrust emailProtection")?,
            Err(Error::Distrusted),
        ),
        (
            second.replace("CERTIFICATE", "X509 CERTIFICATE"),
            both.clone(),
        ),
        (format!("---\n{second}---\n"), both.clone()),
        (
            format!("Paste from -----BEGIN CERTIFICATE----- on:\n{second}"),
            both,
        ),
        (
            second.lines().map(|line| format!("# {line}\n")).collect(),
            Bundle::from_pem(&first),
        ),
        (second.replace("CERTIFICATE", "CA"), Err(Error::PemLabel)),
        (second.replace('\n', " "), Err(Error::PemLineBreaks)),
        (second.replace('\n', ""), Err(Error::PemLineBreaks)),
        (second.replace('\n', "\\n"), Err(Error::PemLineBreaks)),
        (
            second.replace("\n-----END", "-----END"),
            Err(Error::PemLineBreaks),
        ),
        (
            second.replace("-----", "\u{2014}\u{2013}"),
            Err(Error::PemWithoutBegin),
        ),
        (
            second.replacen("-----", "----", 1),
            Err(Error::PemWithoutBegin),
        ),
        (
            headless.replace("-----END CERTIFICATE-----\n", ""),
            Err(Error::PemWithoutBegin),
        ),
        (headless, Err(Error::PemWithoutBegin)),
        (
            second.replace("-----END CERTIFICATE-----\n", &first),
            Err(Error::PemCutShort),
        ),
        (STANDARD.encode(&second), Err(Error::PemEncodedTwice)),
        (
            folder.openssl("crl2pkcs7 -nocrl -certfile policy")?,
            Err(Error::Pkcs7),
        ),
    ];
    for (form, expected) in cases {
        assert_eq!(
            Bundle::from_pem(format!("{first}{form}")),
            expected,
            "{form}"
        );
    }
    assert_eq!(
        Bundle::from_pem((first + &second).replace('\n', " ")),
        Err(Error::PemLineBreaks)
    );
    Ok(())
}

#[test]
fn a_file_that_is_cut_anywhere_in_a_block_is_an_error() -> Outcome {
    let (_, first, second) = two_cas()?;
    for length in 1..second.trim_end().len() {
        let (start, end) = second.split_at(length);
        assert_eq!(
            Bundle::from_pem(format!("{first}{start}")),
            Err(Error::PemCutShort),
            "{start}"
        );
        assert_eq!(
            Bundle::from_pem(format!("{}{start}", first.trim_end())),
            Err(Error::PemCutShort),
            "{start}"
        );
        if end.contains("END") {
            assert!(Bundle::from_pem(format!("{end}{first}")).is_err(), "{end}");
        }
    }
    Ok(())
}

#[test]
fn either_ca_can_come_first_and_the_digest_stays() -> Outcome {
    let (_, first, second) = two_cas()?;
    let bundle = Bundle::from_pem(format!("{first}{second}"))?;
    for (front, back) in [(&first, &second), (&second, &first)] {
        let pem = bundle.to_pem_with_first(&Bundle::from_pem(front)?);
        assert_eq!(pem, format!("{front}{back}"));
        assert_eq!(
            Bundle::from_pem(pem)?.sha256(),
            pki::sha256_hex(bundle.to_pem())
        );
    }
    Ok(())
}
