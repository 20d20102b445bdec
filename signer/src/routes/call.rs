//! A request, and its line in the log.

use std::sync::Mutex;

use operator::lock;
use pki::Certificate;

/// A request that has been read whole.
pub struct Call<'a> {
    pub route: &'static str,
    pub token: Option<&'a str>,
    /// The certificate whose key the client has proved to hold.
    pub leaf: Option<&'a Certificate>,
    pub body: &'a [u8],
    pub log: &'a Mutex<LogFields>,
}

/// What is known of a request, for its line in the log.
#[derive(Default)]
pub struct LogFields {
    /// Only once a token or an identity has shown it.
    pub site: String,
    /// Of a certificate that was issued.
    pub serial: Option<String>,
    /// Those that it has, or that were asked for.
    pub names: Vec<String>,
}

impl Call<'_> {
    pub fn log_issued(&self, leaf: &Certificate) {
        let mut log = lock(self.log);
        log.serial = Some(leaf.serial());
        log.names = [leaf.dns_names(), leaf.uris()].concat();
        log.names
            .extend(leaf.ip_addresses().iter().map(ToString::to_string));
    }
}
