//! Reads PEM as people bring it, and writes it in one form.

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls_pki_types::pem::PemObject;
use zeroize::Zeroizing;

use crate::Error;

/// Every block of type `T`. Other blocks, and text between blocks, are skipped.
pub(crate) fn read<T: PemObject>(input: &[u8]) -> Result<Vec<T>, Error> {
    T::pem_slice_iter(tidy(input).as_bytes()).collect::<Result<_, _>>().map_err(|_| Error::BrokenPem)
}

/// Whether `input` holds a key under a passphrase, in the PKCS#8 or the older OpenSSL form.
pub(crate) fn is_encrypted(input: &[u8]) -> bool {
    let text = tidy(input);
    text.contains("-----BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED")
}

pub(crate) fn write(label: &str, der: &[u8]) -> String {
    let encoded = Zeroizing::new(STANDARD.encode(der));
    let mut out = String::with_capacity(encoded.len() + encoded.len() / 64 + 2 * label.len() + 40);
    out.extend(["-----BEGIN ", label, "-----\n"]);
    for line in encoded.as_bytes().chunks(64) {
        out.extend(line.iter().copied().map(char::from));
        out.push('\n');
    }
    out.extend(["-----END ", label, "-----\n"]);
    out
}

/// Puts each boundary at the start of a line, the only place where the parser sees it. Otherwise it would silently
/// skip a block that follows a byte order mark, an indent, or a file that was joined on without a final newline.
fn tidy(input: &[u8]) -> Zeroizing<String> {
    // PowerShell's `>` writes UTF-16, where ASCII is every other byte.
    let utf16 = input.starts_with(&[0xff, 0xfe]) || input.starts_with(&[0xfe, 0xff]);
    let text = Zeroizing::new(match utf16 {
        true => input.iter().copied().filter(|byte| (1..0x80).contains(byte)).map(char::from).collect(),
        false => String::from_utf8_lossy(input).into_owned(),
    });
    let mut out = Zeroizing::new(String::with_capacity(text.len() + 64));
    for line in text.split(['\n', '\r', '\u{feff}']) {
        match line.trim().split_once("----------BEGIN ") {
            Some((end, label)) => out.extend([end, "-----\n-----BEGIN ", label, "\n"]),
            None => out.extend([line.trim(), "\n"]),
        }
    }
    out
}
