//! A company's CRL is read as it is saved, or the cause is named.

use std::fs;

use pki::{Crls, Error};

use crate::Outcome;
use crate::company::{Company, Folder};

#[test]
fn each_form_of_a_crl_revokes_the_same_ca_or_is_named() -> Outcome {
    let folder = Folder::new()?;
    let company = Company::default();
    folder.make(&company)?;
    let config = "[ca]\ndefault_ca=v1\n[v1]\ndatabase=index\ndefault_md=sha256\n\
                  [v2]\ndatabase=index\ndefault_md=sha256\ncrlnumber=number\n";
    for (name, text) in [("crl.cnf", config), ("index", ""), ("number", "01")] {
        fs::write(folder.path().join(name), text)?;
    }
    let ca = format!(
        "ca -config crl.cnf -cert root -keyfile {}",
        company.root.key
    );
    folder.openssl(&format!("{ca} -revoke policy"))?;
    let v1 = folder.openssl(&format!("{ca} -gencrl -crldays 7"))?;
    folder.openssl(&format!("{ca} -gencrl -crldays 7 -name v2 -out v2"))?;
    folder.openssl("crl -in v2 -outform DER -out der")?;
    let (v2, der) = (folder.read("v2")?, fs::read(folder.path().join("der"))?);
    let utf16 = format!("\u{feff}{v2}");
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();

    let cases: [(&str, Vec<u8>, Option<Error>); 9] = [
        ("version 1", v1.into(), None),
        ("version 2", v2.clone().into(), None),
        ("DER", der.clone(), None),
        ("CRLF", v2.replace('\n', "\r\n").into(), None),
        ("UTF-16", utf16, None),
        (
            "with its text",
            folder.openssl("crl -in v2 -text")?.into(),
            None,
        ),
        (
            "one line",
            v2.replace('\n', " ").into(),
            Some(Error::PemLineBreaks),
        ),
        ("two as DER", der.repeat(2), Some(Error::NoCrl)),
        (
            "a certificate",
            folder.read("root")?.into(),
            Some(Error::NoCrl),
        ),
    ];
    let (root, policy) = (folder.certificate("root")?, folder.certificate("policy")?);
    for (case, file, damage) in cases {
        let crls = Crls::newest(&root.clone().into(), &[&file]);
        assert_eq!(crls.revoke(&policy), damage.is_none(), "{case}");
        assert_eq!(Crls::damage(&file), damage, "{case}");
    }
    Ok(())
}
