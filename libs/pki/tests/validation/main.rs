//! Our results on certificates and PEM files, beside those of `openssl`.

mod chains;
mod company;
mod crls;
mod expiry;
mod names;
mod openssl_verify;
mod pem;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
