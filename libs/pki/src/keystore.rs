//! PKCS#12 files, as Java reads them: AES-256 with PBKDF2, and an HMAC with SHA-256.
//!
//! Each file has a new salt, so two that hold the same are never equal.

use p12_keystore::{KeyStore, KeyStoreEntry, PrivateKeyChain};

use crate::{Bundle, Certificate, Error, KeyPair};

/// The alias of the pair, which is also cert-manager's.
const ALIAS: &str = "certificate";

/// As in OpenSSL and cert-manager. More would protect nothing, since the same key is beside the file as PEM.
const ITERATIONS: u32 = 2048;

/// Whether Java takes it as the password of a PKCS#12 file.
pub fn is_password(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// A file with the key and its chain.
pub fn keystore(pair: &KeyPair, password: &str) -> Result<Vec<u8>, Error> {
    let key = p12_keystore::PrivateKey::from_der(&pair.key().to_pkcs8()?)?;
    let chain: Vec<_> = pair.chain().iter().map(convert).collect::<Result<_, _>>()?;
    let entry = PrivateKeyChain::new(pair.leaf().fingerprint(), key, chain);
    let mut store = KeyStore::new();
    store.add_entry(ALIAS, KeyStoreEntry::PrivateKeyChain(entry));
    write(&store, password)
}

/// A file with each CA as a trusted entry.
pub fn truststore(bundle: &Bundle, password: &str) -> Result<Vec<u8>, Error> {
    let mut store = KeyStore::new();
    for ca in bundle.iter() {
        let alias = format!("ca-{}", ca.fingerprint());
        store.add_entry(&alias, KeyStoreEntry::Certificate(convert(ca)?));
    }
    write(&store, password)
}

fn convert(certificate: &Certificate) -> Result<p12_keystore::Certificate, Error> {
    Ok(p12_keystore::Certificate::from_der(certificate.der())?)
}

fn write(store: &KeyStore, password: &str) -> Result<Vec<u8>, Error> {
    let writer = store.writer(password);
    Ok(writer
        .encryption_iterations(ITERATIONS)
        .mac_iterations(ITERATIONS)
        .write()?)
}
