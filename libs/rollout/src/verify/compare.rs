//! How what a server shows differs from its Secret.

use std::collections::BTreeSet;

use shared_api::names;
use shared_api::reasons::validation::Inferred;
use shared_api::verification::Staleness;
use shared_api::workloads::MaterialRecord;

use super::endpoint::Endpoint;
use super::served::Served;

/// One pod on one endpoint.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Stale(Staleness),
    Inferred(Inferred),
    Verified,
}

impl Verdict {
    /// Of a pod's endpoints, the one with the lowest rank counts.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Stale(_) => 0,
            Self::Inferred(Inferred::NotServing) => 3,
            Self::Inferred(_) => 1,
            Self::Verified => 2,
        }
    }

    pub fn has_present_leaf(&self) -> bool {
        use Inferred::{NoCaNames, OtherCas, SameCaName};
        matches!(
            self,
            Self::Verified | Self::Inferred(NoCaNames | OtherCas | SameCaName)
        )
    }
}

enum Trust {
    Current,
    NotAsked,
    Unknown(Inferred),
    Old,
}

impl Served {
    /// Any other leaf than the expected one is stale. `who` is the server, as `pod <name>` or the like.
    pub(crate) fn compare(
        &self,
        expected: &Self,
        who: &str,
        endpoint: &Endpoint,
        record: Option<&MaterialRecord>,
    ) -> Verdict {
        let leaf = record.and_then(|record| record.leaf.as_deref());
        let bundle_changed = record.and_then(|record| record.bundle.as_ref()?.changed_at);
        let trust = self.trust(expected, endpoint, bundle_changed.is_some());
        let source = &endpoint.source;
        let stale = |message: String| Staleness {
            source: source.to_string(),
            message: format!("Its {who} {message}."),
            lacks_ca: true,
            not_after: None,
            urgent_at: None,
        };

        // A server may add to its chain, as OpenSSL does from its CA file.
        let has_old_chain = leaf
            .is_some_and(|it| it.earlier.contains(&names::digest(&self.sha256)))
            && !expected
                .intermediates
                .iter()
                .all(|it| self.intermediates.contains(it));
        if self.sha256 != expected.sha256 || has_old_chain {
            let lacks_ca = match trust {
                _ if self.issuer != expected.issuer => true,
                Trust::Old => true,
                Trust::Current => false,
                // It has not reread its files since before the bundle changed.
                _ => bundle_changed >= leaf.and_then(|leaf| leaf.changed_at),
            };
            let chain = if self.sha256 == expected.sha256 {
                " with an older chain"
            } else {
                ""
            };
            return Verdict::Stale(Staleness {
                lacks_ca: lacks_ca && bundle_changed.is_some(),
                not_after: Some(self.not_after),
                urgent_at: Some(self.urgent_at),
                ..stale(format!(
                    "serves serial {}{chain}, which expires at {}, and {source} has serial {}",
                    self.serial, self.not_after, expected.serial
                ))
            });
        }
        match trust {
            Trust::Current | Trust::NotAsked => Verdict::Verified,
            Trust::Unknown(reason) => Verdict::Inferred(reason),
            Trust::Old => Verdict::Stale(stale(format!(
                "trusts {}, and the bundle has {}",
                names::listed(&self.known_names(expected, endpoint)),
                names::listed(expected.ca_names.as_deref().unwrap_or_default())
            ))),
        }
    }

    /// The CAs that it names which are in the bundle, or are built-in ones that were.
    fn known_names(&self, expected: &Self, endpoint: &Endpoint) -> Vec<String> {
        let wanted = expected.ca_names.as_deref().unwrap_or_default();
        let known: BTreeSet<_> = self
            .ca_names
            .iter()
            .flatten()
            .filter(|name| wanted.contains(name) || endpoint.is_own_ca(name))
            .cloned()
            .collect();
        known.into_iter().collect()
    }

    fn trust(&self, expected: &Self, endpoint: &Endpoint, has_bundle_changed: bool) -> Trust {
        let Some(named) = &self.ca_names else {
            return Trust::NotAsked;
        };
        if named.is_empty() {
            return Trust::Unknown(Inferred::NoCaNames);
        }
        let all = expected.ca_names.as_deref().unwrap_or_default();
        let wanted: BTreeSet<_> = all.iter().collect();
        let known = self.known_names(expected, endpoint);
        if known.is_empty() {
            return Trust::Unknown(Inferred::OtherCas);
        }
        if known.iter().eq(wanted.iter().copied()) {
            return match wanted.len() == all.len() {
                true => Trust::Current,
                false => Trust::Unknown(Inferred::SameCaName),
            };
        }
        // A server may have a file of its own, with only some of a company's CAs.
        if has_bundle_changed || known.iter().any(|name| endpoint.is_own_ca(name)) {
            Trust::Old
        } else {
            Trust::Unknown(Inferred::OtherCas)
        }
    }
}
