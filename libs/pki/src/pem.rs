//! Reads PEM as people bring it, and writes it in one form.
//!
//! `rustls-pki-types` decodes the blocks. It skips in silence whatever it doesn't take for a block, so the blocks are
//! found here, where the remains of a damaged one are an error.

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use x509_cert::der::{
    AnyRef, Decode, Reader, SliceReader, Tag, Tagged,
    oid::{ObjectIdentifier, db::rfc5280},
};
use zeroize::Zeroizing;

use crate::Error;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

/// Every block of type `T`. Other blocks, and text between blocks, are skipped.
pub(crate) fn read<T: PemObject>(input: &[u8]) -> Result<Vec<T>, Error> {
    let mut objects = Vec::new();
    for block in blocks(&text(input))? {
        objects.extend(block.decode_as::<T>(block.label)?);
    }
    Ok(objects)
}

/// Every certificate, under any of the labels that OpenSSL reads one from.
pub(crate) fn certificates(input: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let mut certificates = Vec::new();
    for block in blocks(&text(input))? {
        match block.label {
            "CERTIFICATE" | "X509 CERTIFICATE" => {
                certificates.extend(block.decode_as("CERTIFICATE")?)
            }
            "TRUSTED CERTIFICATE" => {
                let der = block
                    .decode_as::<CertificateDer>("CERTIFICATE")?
                    .ok_or(Error::BrokenPem)?;
                certificates.push(without_trust_settings(&der)?);
            }
            "PKCS7" | "CMS" | "PKCS #7 SIGNED DATA" => return Err(Error::Pkcs7),
            _ if block.holds_certificate() => return Err(Error::PemLabel),
            _ => {}
        }
    }
    Ok(certificates)
}

/// Whether `input` holds a key under a passphrase, in the PKCS#8 or the older OpenSSL form.
pub(crate) fn is_encrypted(input: &[u8]) -> bool {
    let text = text(input);
    text.contains("-----BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED")
}

pub(crate) fn write(label: &str, der: &[u8]) -> String {
    let mut out = String::with_capacity(der.len() * 11 / 8 + 2 * label.len() + 40);
    out.extend([BEGIN, label, "-----\n"]);
    // 48 bytes make a line of 64 characters.
    for line in der.chunks(48) {
        STANDARD.encode_string(line, &mut out);
        out.push('\n');
    }
    out.extend([END, label, "-----\n"]);
    out
}

struct Block<'a> {
    label: &'a str,
    lines: Vec<&'a str>,
}

impl Block<'_> {
    fn decode_as<T: PemObject>(&self, label: &str) -> Result<Option<T>, Error> {
        let body = Zeroizing::new(self.lines.concat());
        let pem =
            Zeroizing::new([BEGIN, label, "-----\n", &body, "\n", END, label, "-----\n"].concat());
        T::pem_slice_iter(pem.as_bytes())
            .next()
            .transpose()
            .map_err(|_| Error::BrokenPem)
    }

    fn holds_certificate(&self) -> bool {
        if self.label.contains("PRIVATE KEY") {
            return false;
        }
        let der = self
            .decode_as::<CertificateDer>("CERTIFICATE")
            .ok()
            .flatten();
        der.is_some_and(|der| x509_cert::Certificate::from_der(&der).is_ok())
    }
}

fn text(input: &[u8]) -> Zeroizing<String> {
    // PowerShell's `>` writes UTF-16, where ASCII is every other byte.
    let utf16 = input.starts_with(&[0xff, 0xfe]) || input.starts_with(&[0xfe, 0xff]);
    Zeroizing::new(match utf16 {
        true => input
            .iter()
            .copied()
            .filter(|byte| (1..0x80).contains(byte))
            .map(char::from)
            .collect(),
        false => String::from_utf8_lossy(input).into_owned(),
    })
}

fn blocks(text: &str) -> Result<Vec<Block<'_>>, Error> {
    let mut blocks = Vec::new();
    let mut open: Option<Block<'_>> = None;
    let mut last_text = "";
    for mut line in text.split(['\n', '\r', '\u{feff}']).map(str::trim) {
        if let Some(mut block) = open.take() {
            if !line.contains('-') || line.contains(": ") {
                block.lines.push(line);
                open = Some(block);
                continue;
            }
            // What follows the END line is a file that was joined on without a final newline.
            line = after_end(line, block.label)?.trim_start();
            blocks.push(block);
            last_text = "";
        }
        if let Some(label) = begin_label(line) {
            open = Some(Block {
                label,
                lines: Vec::new(),
            });
        } else if !line.is_empty() {
            check_between_blocks(line)?;
            last_text = line;
        }
    }
    // `openssl s_client` and YAML end a part with a whole line of three dashes.
    let is_separator = last_text == "---" && !text.ends_with('-');
    if open.is_some() || (!last_text.is_empty() && BEGIN.starts_with(last_text) && !is_separator) {
        return Err(Error::PemCutShort);
    }
    Ok(blocks)
}

fn begin_label(line: &str) -> Option<&str> {
    line.strip_prefix(BEGIN)?
        .strip_suffix(DASHES)
        .filter(|label| !label.contains('-'))
}

fn after_end<'a>(line: &'a str, label: &str) -> Result<&'a str, Error> {
    let end = [END, label, DASHES].concat();
    match line.strip_prefix(&end) {
        Some(rest) => Ok(rest),
        None if line.contains(BEGIN) || end.starts_with(line) => Err(Error::PemCutShort),
        None if line.contains(&end) => Err(Error::PemLineBreaks),
        None => Err(Error::BrokenPem),
    }
}

/// Fails if a line outside any block is what is left of one.
fn check_between_blocks(line: &str) -> Result<(), Error> {
    if line.starts_with('#') {
        return Ok(());
    }
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
    let has_data = line
        .as_bytes()
        .split(|byte| !is_base64(*byte))
        .any(|run| run.len() >= 60);
    if line.contains(BEGIN) && has_data {
        return Err(Error::PemLineBreaks);
    }
    if line.starts_with("-----B") && (BEGIN.starts_with(line) || line.starts_with(BEGIN)) {
        return Err(if line.ends_with(DASHES) {
            Error::BrokenPem
        } else {
            Error::PemCutShort
        });
    }
    // These are the starts of "-----BEGIN" and of a DER certificate, in base64.
    if has_data && line.starts_with("LS0tLS1CRUdJT") {
        return Err(Error::PemEncodedTwice);
    }
    if line.starts_with(END) || (has_data && line.starts_with("MII")) {
        return Err(Error::PemWithoutBegin);
    }
    if line.contains("END CERTIFICATE")
        && !line.contains("BEGIN")
        && line.ends_with(['-', '\u{2013}', '\u{2014}'])
    {
        return Err(Error::PemWithoutBegin);
    }
    Ok(())
}

/// The certificate at the start of a `TRUSTED CERTIFICATE` block. We publish it without the settings that follow it,
/// so it is refused if they withhold trust for TLS.
fn without_trust_settings(der: &[u8]) -> Result<CertificateDer<'static>, Error> {
    let mut reader = SliceReader::new(der).map_err(|_| Error::BadCertificate)?;
    let certificate = reader.tlv_bytes().map_err(|_| Error::BadCertificate)?;
    if !reader.is_finished() && !is_trusted_for_tls(&mut reader).map_err(|_| Error::BrokenPem)? {
        return Err(Error::Distrusted);
    }
    Ok(certificate.to_vec().into())
}

/// Reads OpenSSL's `X509_CERT_AUX`: a sequence of trusted uses, then the rejected ones under tag 0, both optional.
fn is_trusted_for_tls(reader: &mut SliceReader<'_>) -> x509_cert::der::Result<bool> {
    let tls = [
        rfc5280::ID_KP_SERVER_AUTH,
        rfc5280::ID_KP_CLIENT_AUTH,
        rfc5280::ANY_EXTENDED_KEY_USAGE,
    ];
    for field in Vec::<AnyRef<'_>>::decode(reader)? {
        let is_trust = field.tag() == Tag::Sequence;
        let is_reject = field.tag().is_context_specific() && field.tag().number().value() == 0;
        if !is_trust && !is_reject {
            continue;
        }
        let uses: Vec<ObjectIdentifier> = AnyRef::new(Tag::Sequence, field.value())?.decode_as()?;
        if uses.iter().any(|listed| tls.contains(listed)) != is_trust {
            return Ok(false);
        }
    }
    Ok(true)
}
