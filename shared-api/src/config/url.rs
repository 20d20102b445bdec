//! The signer's URL.

use std::fmt;
use std::str::FromStr;

use http::Uri;

/// An https URL with a lower-case host, and no credentials, query, fragment or trailing slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignerUrl {
    text: String,
    host: String,
}

impl SignerUrl {
    /// The URL, which routes are appended to.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The prefix of every route: empty, or a path with no final slash.
    pub fn path(&self) -> &str {
        let rest = self.text.trim_start_matches("https://");
        rest.find('/')
            .and_then(|start| rest.get(start..))
            .unwrap_or_default()
    }

    /// The host name or address, without brackets or a final dot.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Refuses a host that any site could pose as, or that is not listed. An empty list allows any.
    pub fn confine(&self, trust_domain: &str, signer_hosts: &[String]) -> Result<(), String> {
        let host = self.host();
        if host
            .strip_suffix(trust_domain)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        {
            return Err(format!(
                "{host} lies in the trust domain {trust_domain}, where any site could pose as the signer; use another name"
            ));
        }
        if !signer_hosts.is_empty() && !signer_hosts.iter().any(|listed| bare(listed) == host) {
            return Err(format!(
                "{host} is not in --signer-hosts; correct it, or add it to enrollment.signerHosts"
            ));
        }
        Ok(())
    }
}

impl FromStr for SignerUrl {
    /// It never quotes the URL, which may hold a password.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MALFORMED: &str = "it is not a URL such as https://signer.example.com:8443";
        if text.contains(['?', '#']) {
            return Err("it may have no query (?) or fragment (#)");
        }
        let uri: Uri = text.trim().parse().map_err(|_| MALFORMED)?;
        if !uri
            .scheme_str()
            .is_some_and(|scheme| scheme.eq_ignore_ascii_case("https"))
        {
            return Err("it must start with https://");
        }
        let authority = uri.authority().ok_or(MALFORMED)?;
        if authority.as_str().contains('@') {
            return Err("it may have no user or password");
        }
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") => String::new(),
            Some(rest) => match rest
                .strip_prefix(':')
                .filter(|p| !p.starts_with('+'))
                .map(str::parse::<u16>)
            {
                Some(Ok(port @ 1..)) => format!(":{port}"),
                _ => return Err("its port must be a number from 1 to 65535"),
            },
            None => return Err(MALFORMED),
        };
        let host = bare(authority.host());
        let is_name = host.split('.').all(|label| {
            !label.is_empty()
                && label
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        });
        let written = match host.parse::<std::net::Ipv6Addr>() {
            Ok(_) => format!("[{host}]"),
            Err(_) if is_name => host.clone(),
            Err(_) => return Err(MALFORMED),
        };
        Ok(Self {
            text: format!(
                "https://{written}{port}{}",
                uri.path().trim_end_matches('/')
            ),
            host,
        })
    }
}

impl fmt::Display for SignerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn bare(host: &str) -> String {
    host.trim()
        .trim_matches(['[', ']'])
        .trim_end_matches('.')
        .to_ascii_lowercase()
}
