use aws_lc_rs::digest::{SHA256, digest};

use crate::Error;

/// The SHA-256 of `bytes`, as lower-case hex.
pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

/// 32 random bytes, as lower-case hex.
pub fn random_token() -> Result<String, Error> {
    random::<32>().map(hex::encode)
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(bytes)
}
