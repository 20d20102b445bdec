//! Our results on certificates and PEM files, beside those of `openssl`.

mod chains;
mod company;
mod expiry;
mod names;
mod pem;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
