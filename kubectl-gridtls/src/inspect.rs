//! `inspect`: the certificates in one Secret, checked as the controllers check them.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, Certificate, Chain, Crls, Expected, PrivateKey};
use serde::Serialize;
use shared_api::SecretData;
use shared_api::names::key;

use crate::Outcome;
use crate::cluster::{self, Cluster};
use crate::output::{self, Format, Line, Tone};

#[derive(clap::Args)]
pub struct Options {
    /// The Secret's name
    secret: String,
}

#[derive(Default, Serialize)]
struct Report {
    chain: Vec<Details>,
    cas: Vec<Details>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    subject: String,
    issuer: String,
    names: Vec<String>,
    usages: Vec<&'static str>,
    key_algorithm: Option<pki::KeyAlgorithm>,
    not_before: Timestamp,
    not_after: Timestamp,
    serial: String,
    sha256: String,
}

#[derive(Serialize)]
struct Check {
    /// `None` if it could not be made.
    passed: Option<bool>,
    message: String,
}

pub async fn run(cluster: &Cluster, options: Options, format: Option<Format>) -> Result<Outcome> {
    let name = options.secret.trim_start_matches("secret/");
    let secret: Secret = cluster.get(&cluster::kind::<Secret>(), name).await?;
    let has = |key| !secret.bytes(key).is_empty();
    ensure!(
        has(key::TLS_CRT) || has(key::CA_CRT),
        "Secret {name} has nothing in tls.crt or ca.crt"
    );
    let now = Timestamp::now();
    let mut report = Report::default();
    let mut cas = None;
    if has(key::CA_CRT) {
        // A `Bundle` is sorted, and the order in the file tells which CA signs.
        let in_order = report.read(key::CA_CRT, Chain::from_pem(secret.bytes(key::CA_CRT)));
        report.cas = in_order.iter().flat_map(Chain::iter).map(details).collect();
        cas = in_order.map(|cas| cas.iter().cloned().collect::<Bundle>());
    }
    if has(key::TLS_CRT) {
        if let Some(chain) = report.read(key::TLS_CRT, Chain::from_pem(secret.bytes(key::TLS_CRT)))
        {
            report.chain = chain.iter().map(details).collect();
            report.check_pair(&secret, &chain, cas.as_ref(), now);
        }
    } else if has(key::TLS_KEY) {
        report.add(Some(false), "tls.key has no certificate in tls.crt.");
    } else if secret.data.iter().any(|it| it.contains_key(key::TLS_CRT)) {
        report.add(Some(false), "tls.crt is empty.");
    } else if cas
        .as_ref()
        .is_some_and(|cas| !cas.iter().any(|ca| ca.is_current(now)))
    {
        report.add(Some(false), "Every CA in ca.crt is outside its dates.");
    }
    let heading = Line::new(
        Tone::Heading,
        format!("Secret {}/{name}", cluster.namespace),
    );
    output::print(format, &report, &heading.tree(report.branches(now)))?;
    Ok(Outcome::fine_if(
        report
            .checks
            .iter()
            .all(|check| check.passed != Some(false)),
    ))
}

/// When the first certificate of the chain expires, or the CA that issued it.
pub fn expiry(chain: &Chain, cas: &Bundle) -> Timestamp {
    let top = chain.iter().last().unwrap_or(chain.leaf());
    // A signature is checked only where it could change the answer, since a scan has many.
    let end = chain
        .iter()
        .map(Certificate::not_after)
        .min()
        .unwrap_or(top.not_after());
    if cas.iter().all(|ca| end <= ca.not_after()) {
        return end;
    }
    let issuers = cas.iter().filter(|ca| top.issued_by(ca));
    issuers
        .map(Certificate::not_after)
        .max()
        .map_or(end, |ca_end| end.min(ca_end))
}

/// Its DNS names, addresses and URIs.
pub fn names(certificate: &Certificate) -> Vec<String> {
    let addresses = Vec::from_iter(certificate.ip_addresses().iter().map(ToString::to_string));
    [certificate.dns_names(), &addresses, certificate.uris()].concat()
}

fn details(certificate: &Certificate) -> Details {
    let usages = certificate.usages();
    let is_ca = certificate.is_ca();
    let usages = [
        (is_ca, "CA"),
        (usages.server && !is_ca, "server"),
        (usages.client && !is_ca, "client"),
    ];
    Details {
        subject: certificate.subject_name(),
        issuer: certificate.issuer_name(),
        names: names(certificate),
        usages: usages
            .into_iter()
            .filter_map(|(has, name)| has.then_some(name))
            .collect(),
        key_algorithm: certificate.key_algorithm(),
        not_before: certificate.not_before(),
        not_after: certificate.not_after(),
        serial: certificate.serial(),
        sha256: certificate.fingerprint().into(),
    }
}

impl Report {
    fn add(&mut self, passed: Option<bool>, message: impl Into<String>) {
        self.checks.push(Check {
            passed,
            message: message.into(),
        });
    }

    fn read<T>(&mut self, key: &str, parsed: Result<T, pki::Error>) -> Option<T> {
        parsed
            .map_err(|error| self.add(Some(false), format!("{key} can't be read: {error}.")))
            .ok()
    }

    fn check_pair(&mut self, secret: &Secret, chain: &Chain, cas: Option<&Bundle>, now: Timestamp) {
        match self.read(
            key::TLS_KEY,
            PrivateKey::from_pem(secret.bytes(key::TLS_KEY)),
        ) {
            Some(key) if chain.leaf().matches_key(&key) => {
                self.add(Some(true), "tls.key is the certificate's key.")
            }
            Some(_) => self.add(
                Some(false),
                "tls.key is not the key of the first certificate in tls.crt.",
            ),
            None => {}
        }
        let valid = pki::check_leaf(
            chain,
            &Expected {
                trust: cas,
                ..Expected::default()
            },
            now,
        );
        match (valid, cas) {
            (Err(error), _) => self.add(
                Some(false),
                format!("The chain is not valid: {}.", error.message),
            ),
            (Ok(()), None) => self.add(
                None,
                "The chain is within its dates. There is no ca.crt to check it against.",
            ),
            (Ok(()), Some(cas)) => match pki::check_root(chain, cas, now) {
                Ok(()) => self.add(
                    Some(true),
                    "The chain leads to a CA in ca.crt, and is within its dates.",
                ),
                Err(error) => self.add(
                    Some(false),
                    format!("OpenSSL would refuse the chain: {}.", error.message),
                ),
            },
        }
        if cas
            .is_some_and(|cas| Crls::newest(cas, &[secret.bytes(key::CA_CRL)]).revoke(chain.leaf()))
        {
            self.add(Some(false), "The certificate is revoked by ca.crl.");
        }
    }

    fn branches(&self, now: Timestamp) -> Vec<Vec<Line>> {
        let mut branches = Vec::new();
        for (key, certificates) in [(key::TLS_CRT, &self.chain), (key::CA_CRT, &self.cas)] {
            if !certificates.is_empty() {
                branches.push(
                    Line::new(Tone::Heading, key)
                        .tree(certificates.iter().map(|it| it.lines(now)).collect()),
                );
            }
        }
        for check in &self.checks {
            let (tone, mark) = match check.passed {
                Some(true) => (Tone::Good, '✓'),
                Some(false) => (Tone::Bad, '✗'),
                None => (Tone::Waiting, '?'),
            };
            branches.push(vec![Line::new(tone, format!("{mark} {}", check.message))]);
        }
        branches
    }
}

impl Details {
    fn lines(&self, now: Timestamp) -> Vec<Line> {
        let dates = format!(
            "{} to {} ({})",
            self.not_before,
            self.not_after,
            output::expiry(self.not_after, now)
        );
        let rows = [
            ("Subject", self.subject.clone()),
            ("Issuer", self.issuer.clone()),
            ("Names", self.names.join(", ")),
            ("Usages", self.usages.join(", ")),
            (
                "Key",
                self.key_algorithm
                    .map(|it| format!("{it:?}"))
                    .unwrap_or_default(),
            ),
            ("Valid", dates),
            ("Serial", self.serial.clone()),
        ];
        let rows = rows.into_iter().filter(|(_, value)| !value.is_empty());
        rows.map(|(label, value)| Line::plain(format!("{label:<8} {value}")))
            .collect()
    }
}
