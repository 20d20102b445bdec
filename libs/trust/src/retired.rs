//! A site never goes back to a CA that it has retired. A hub that was restored from an old backup offers one.

use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, Certificate};
use shared_api::MetadataExt;
use shared_api::hub::{GRID_CA_NAME, WORKLOADS_CA_NAME};
use shared_api::names::annotation::RETIRED_CAS;

/// How many fingerprints a Secret keeps.
const MAX_RETIRED: usize = 32;

/// The CAs of one GridCA, as a site holds them or is offered them.
#[derive(Clone, Copy)]
pub struct Cas<'a> {
    pub bundle: &'a Bundle,
    pub signing: Option<&'a Certificate>,
    /// In an offer: the fingerprint of the last CA whose rotation the hub has aborted in `Reissuing`.
    pub aborted: Option<&'a str>,
}

/// Whether the offer would have a site trust a retired CA again, or take its leaves from an older CA
/// without an abort.
///
/// Each CA that the hub makes is newer than the last. Any other CA may be of any age, so the site notes in `secret`
/// those that have stopped signing.
pub fn goes_back(secret: &Secret, held: Cas<'_>, offered: Cas<'_>) -> bool {
    let is_older = |ca: &Certificate| {
        let mut signing = held.signing.iter();
        signing
            .any(|it| is_made_by_hub(it) && is_made_by_hub(ca) && ca.issued_at() < it.issued_at())
    };
    let mut added = offered.bundle.iter().filter(|ca| !held.bundle.contains(ca));
    let is_aborted = |ca: &Certificate| Some(ca.fingerprint()) == offered.aborted;
    // After an abort the hub may try a company's CA again. One that it made never returns.
    let is_retired =
        |ca: &Certificate| is_noted(secret, ca) && (is_made_by_hub(ca) || !is_aborted(ca));
    (offered.signing.is_some_and(is_older) && !held.signing.is_some_and(is_aborted))
        || added.any(|ca| is_older(ca) || is_retired(ca))
}

/// Whether a signer made the CA, and so can replace it.
pub fn is_made_by_hub(ca: &Certificate) -> bool {
    let name = ca.common_name().unwrap_or_default();
    ca.is_root() && (name.starts_with(GRID_CA_NAME) || name.starts_with(WORKLOADS_CA_NAME))
}

/// Whether [`note`] has put the CA on the Secret.
pub fn is_noted(secret: &Secret, ca: &Certificate) -> bool {
    noted(secret).any(|it| it == ca.fingerprint())
}

/// The fingerprints that [`note`] has put on the Secret.
pub fn noted(secret: &Secret) -> impl Iterator<Item = &str> {
    secret
        .annotation(RETIRED_CAS)
        .unwrap_or_default()
        .split_whitespace()
}

/// Notes CAs as retired, by their fingerprints.
pub fn note<'a>(secret: &mut Secret, retired: impl IntoIterator<Item = &'a str>) {
    let mut all = Vec::from_iter(retired.into_iter().map(String::from));
    all.extend(noted(secret).map(String::from));
    all.truncate(MAX_RETIRED);
    let all = all.join(" ");
    secret.set_annotation(RETIRED_CAS, Some(all.as_str()).filter(|it| !it.is_empty()));
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use pki::{Ca, KeyAlgorithm};

    use super::*;

    #[test]
    fn an_offer_goes_back_if_it_adds_a_retired_ca_or_an_older_one_of_the_hubs_signs() {
        let hour = SignedDuration::from_hours(1);
        let names = [
            GRID_CA_NAME,
            GRID_CA_NAME,
            GRID_CA_NAME,
            "company",
            "company",
        ];
        let cas = Vec::from_iter((1..).zip(names).map(|(age, name)| {
            let ca = Ca::generate(
                name,
                KeyAlgorithm::P256,
                hour * 99,
                Timestamp::UNIX_EPOCH + hour * age,
            );
            ca.unwrap().certificate().clone()
        }));
        let mut secret = Secret::default();
        note(&mut secret, [cas[4].fingerprint()]);
        // The first of each signs.
        let cases: [(&[usize], &[usize], bool); 12] = [
            (&[2, 1], &[1, 2], false),
            (&[2, 1], &[1], false),
            (&[2], &[1, 2], true),
            (&[1], &[1, 2], false),
            (&[1, 0], &[1], false),
            (&[1], &[2], false),
            (&[1], &[0], true),
            (&[1], &[1, 0], true),
            (&[1, 0], &[0, 2], true),
            (&[1], &[1, 3], false),
            (&[3], &[3, 4], true),
            (&[3, 4], &[4, 3], false),
        ];
        for (held, offered, expected) in cases {
            let bundle =
                |places: &[usize]| Bundle::from_iter(places.iter().map(|it| cas[*it].clone()));
            let bundles = [bundle(held), bundle(offered)];
            let of = |places: &[usize], bundle| Cas {
                bundle,
                signing: Some(&cas[places[0]]),
                // The hub has aborted the rotation to the third CA.
                aborted: Some(cas[2].fingerprint()),
            };
            let found = goes_back(&secret, of(held, &bundles[0]), of(offered, &bundles[1]));
            assert_eq!(found, expected, "{held:?} is offered {offered:?}");
        }

        // A company's CA may be tried again after an abort, and one of the hub's may not.
        note(&mut secret, [cas[2].fingerprint()]);
        for (aborted, expected) in [(&cas[4], false), (&cas[2], true)] {
            let bundles = [
                cas[1].clone().into(),
                Bundle::from_iter([cas[1].clone(), aborted.clone()]),
            ];
            let [held, offered] = bundles.each_ref().map(|bundle| Cas {
                bundle,
                signing: Some(&cas[1]),
                aborted: Some(aborted.fingerprint()),
            });
            assert_eq!(goes_back(&secret, held, offered), expected);
        }
    }
}
