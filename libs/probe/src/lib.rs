//! TLS handshakes that show what a server presents. No application data is sent.

pub mod gateway;
pub mod pod;
