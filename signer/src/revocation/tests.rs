use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use pki::rotation::Stage;
use pki::{Authorities, Bundle, Ca, Crl, Crls, KeyAlgorithm, serial};
use shared_api::SecretData;
use shared_api::hub::{Serials, SiteEnrollment, SiteEnrollmentSpec as Record, SiteState};
use tls_secrets::TlsSecret;

use super::*;
use crate::admit::Caller;
use crate::serials;
use crate::workloads::allowance::{Allowance, Leaf};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const HOUR: SignedDuration = SignedDuration::from_hours(1);
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// A GridCA's Secret in stage `Reissuing`.
#[derive(Clone)]
struct Hub {
    old: Ca,
    new: Ca,
    ca_set: Authorities,
    secret: Secret,
}

impl Hub {
    fn new() -> Self {
        let [old, new] = ["old", "new"]
            .map(|name| Ca::generate(name, KeyAlgorithm::P256, DAY * 900, NOW).unwrap());
        let mut ca_set = Authorities::first(new.clone().into(), NOW, None, None);
        ca_set.state.stage = Stage::Reissuing;
        ca_set.previous.push(old.clone().into());
        let mut secret = Secret::default();
        secret.put_authorities(&ca_set);
        crls::put(&mut secret, &ca_set, &[], &Crls::default(), NOW).unwrap();
        let ca_set = secret.authorities().unwrap();
        Self {
            old,
            new,
            ca_set,
            secret,
        }
    }

    fn published(&self) -> Published {
        Published::read(&self.secret, &self.ca_set, Bundle::default())
    }

    fn crl(&self) -> Crl {
        self.published()
            .crls
            .of(self.new.certificate())
            .unwrap()
            .clone()
    }

    fn pem(&self) -> String {
        self.published().crls.to_pem()
    }

    /// Revokes a site with those ranges, all of one CA, and says whether they are listed.
    fn revoke(&mut self, ranges: &[Serials], now: Timestamp) -> Listing {
        let sites = [Revoked {
            site: "east".into(),
            ranges: ranges.into(),
            listed: Vec::new(),
            lock_out: Vec::new(),
        }];
        crls::put(
            &mut self.secret,
            &self.ca_set,
            &sites,
            &Crls::default(),
            now,
        )
        .unwrap();
        let published = self.published();
        let ca = ranges
            .first()
            .and_then(|it| published.ca(&it.issuer_sha256));
        published.listing(&sites[0], ca.unwrap_or(self.new.certificate()), now)
    }
}

fn range(ca: &Ca, count: u16, not_after: Timestamp) -> Serials {
    Serials {
        issuer_sha256: ca.certificate().fingerprint().into(),
        first: serial::new_range(not_after).ok(),
        count,
        not_after,
        revoked: None,
    }
}

#[test]
fn a_crl_changes_only_with_its_entries_and_says_what_it_cannot_list() {
    let mut hub = Hub::new();
    let Hub { old, new, .. } = &hub.clone();
    for ca in [old, new] {
        assert_eq!(hub.revoke(&[range(ca, 3, NOW + DAY)], NOW), Listing::Listed);
    }
    // The site's record is deleted, and its certificates expire.
    let before = hub.pem();
    hub.revoke(&[], NOW + DAY * 2);
    assert_eq!(hub.pem(), before);

    hub.secret.remove(&crls::key_name(old.certificate()));
    hub.ca_set.previous[0].signer = None;
    let unknown = Serials {
        first: None,
        ..range(new, 0, NOW + DAY)
    };
    let cases = [
        (range(old, 1, NOW + DAY), "its CA's key is gone"),
        (unknown, "its serial number is not on record"),
    ];
    for (range, cause) in cases {
        assert_eq!(hub.revoke(&[range], NOW), Listing::Impossible(cause));
    }
}

#[test]
fn no_site_takes_the_room_of_a_small_one() {
    let mut hub = Hub::new();
    let ca = hub.new.clone();
    let mut revoke = |count| hub.revoke(&[range(&ca, count, NOW + DAY)], NOW);
    let too_many = "the site has more than 1,000 serial numbers";
    assert_eq!(revoke(4900), Listing::Impossible(too_many));
    for _ in 0..4 {
        assert_eq!(revoke(1000), Listing::Listed);
    }
    assert_eq!(revoke(101), Listing::Impossible("the CRL is full"));
    assert_eq!(revoke(1), Listing::Listed);
    assert_eq!(hub.crl().revoked().len(), 4001);
    assert!(hub.pem().len() < 4001 * 52);
}

#[test]
fn an_entry_goes_once_its_certificate_has_expired_and_a_site_lets_no_other_go() {
    let mut hub = Hub::new();
    let (ca, cas) = (hub.new.clone(), hub.ca_set.bundle());
    let backup = hub.clone();
    // A serial number of this length has no expiry in it.
    let undated = Serials {
        first: Some(format!("489C3ED1{}0000", "00".repeat(14))),
        ..range(&ca, 2, NOW + DAY)
    };
    hub.revoke(
        &[
            range(&ca, 300, NOW + DAY),
            range(&ca, 5, NOW + DAY * 90),
            undated,
        ],
        NOW,
    );
    let mut site = Secret::default();
    assert!(!site.put_crls(&cas, &hub.pem(), NOW));
    let whole = site.clone();

    let shrinks_at = crls::shrinks_at(&hub.crl()).unwrap();
    assert!((NOW + DAY..NOW + DAY + HOUR).contains(&shrinks_at));
    hub.revoke(&[], shrinks_at);
    assert_eq!(hub.crl().revoked().len(), 7);
    assert!(site.put_crls(&cas, &hub.pem(), NOW + HOUR) && site == whole);
    assert!(!site.put_crls(&cas, &hub.pem(), shrinks_at) && site != whole);

    // A restored hub revokes another site before it has heard of these.
    let later = NOW + DAY * 2;
    let mut restored = backup;
    restored.revoke(&[range(&ca, 1, NOW + DAY * 90)], later);
    let held = hub.pem();
    assert!(site.put_crls(&cas, &restored.pem(), later) && site.crls(&cas).to_pem() == held);
    let learned = crls::learn(
        &mut restored.secret,
        &restored.ca_set,
        &Bundle::default(),
        &held,
        later,
    );
    assert_eq!(learned.unwrap().len(), 7);
    assert!(!site.put_crls(&cas, &restored.pem(), later));
    assert_eq!(
        site.crls(&cas)
            .of(ca.certificate())
            .unwrap()
            .revoked()
            .len(),
        8
    );
}

#[test]
fn every_leaf_is_listed_whatever_the_order_and_the_pace_of_the_requests() {
    let cases = [
        (SignedDuration::ZERO, 1),
        (HOUR, 1),
        (HOUR * 5, 1),
        (SignedDuration::ZERO, 3),
    ];
    for (pace, replicas) in cases {
        let mut hub = Hub::new();
        let published = hub.published();
        let mut allowances = Vec::from_iter((0..replicas).map(|_| Allowance::default()));
        let mut record = Record::default();
        let mut issued = Vec::new();
        let mut now = NOW;
        for turn in 0..400 {
            now += pace;
            let leaf = Leaf {
                ca: hub.new.certificate(),
                crls: &published,
                end: now + if turn % 5 == 0 { DAY * 90 } else { DAY },
                now,
            };
            let allowance = &mut allowances[turn % replicas];
            let number = allowance.take(&record, leaf).or_else(|| {
                let range = allowance.next_range(&record, leaf).unwrap();
                serials::add(&mut record.workload_serials, range.clone(), now);
                allowance.begin(range, &record);
                allowance.take(&record, leaf)
            });
            issued.push((number.unwrap(), leaf.end));
        }
        issued.retain(|(_, end)| now < *end);
        record.workload_serials.retain(|it| now < it.not_after);
        assert_eq!(hub.revoke(&record.workload_serials, now), Listing::Listed);
        let crl = hub.crl();
        for (number, end) in &issued {
            assert!(crl.revoked().contains_key(number) && serial::expiry(number) > Some(*end));
        }
        let entries = crl.revoked().len();
        assert!(
            entries <= issued.len() * 3 / 2,
            "{entries} entries for {} leaves",
            issued.len()
        );
    }
}

#[test]
fn a_record_from_a_backup_is_revoked_again_or_known_to_lack_certificates() {
    let mut hub = Hub::new();
    let [listed, unlisted] = [(); 2].map(|()| range(&hub.new, 1, NOW + DAY));
    hub.revoke(std::slice::from_ref(&listed), NOW);
    let published = hub.published();
    let (then, now) = (NOW + HOUR, NOW + HOUR * 2);
    // Whether the record is a copy, its state, its identity, and a newer identity that calls.
    let cases = [
        (false, SiteState::Active, &listed, None, "Active"),
        (
            true,
            SiteState::Active,
            &listed,
            None,
            "Revoked, and listed",
        ),
        (
            true,
            SiteState::Active,
            &unlisted,
            None,
            "Active, and lacks some",
        ),
        (true, SiteState::Revoked, &listed, None, "Revoked"),
        (
            false,
            SiteState::Active,
            &unlisted,
            Some(&listed),
            "Revoked, and listed",
        ),
        (
            false,
            SiteState::Active,
            &listed,
            Some(&unlisted),
            "Active, and lacks some",
        ),
    ];
    for (is_copy, state, identity, newer, expected) in cases {
        let mut site = SiteEnrollment::new(
            "east",
            Record {
                state,
                serials: vec![identity.clone()],
                ..Record::default()
            },
        );
        site.metadata.uid = Some("first".into());
        restored::mark(&mut site);
        if is_copy {
            site.metadata.uid = Some("second".into());
            site.metadata.creation_timestamp = Some(Time(then));
        }
        let caller = newer.map(|it| Caller {
            key_sha256: String::new(),
            issued_at: NOW,
            leaf_sha256: String::new(),
            issuer_sha256: it.issuer_sha256.clone(),
            serial: it.first.clone().unwrap(),
            not_after: it.not_after,
        });
        let update = |site: &_| recovery::update(site, &published, caller.as_ref(), now);
        let site = update(&site).unwrap_or(site);
        let rest = match restored::at(&site) {
            Some(_) if restored::is_listed(&site) => ", and listed",
            Some(_) => ", and lacks some",
            None => "",
        };
        assert_eq!(format!("{}{rest}", site.spec.state), expected);
        assert_eq!(update(&site), None, "{expected}");
    }
}

#[test]
fn a_record_with_no_uid_on_it_is_a_copy_if_it_was_made_after_its_enrollment() {
    for (created, expected) in [
        (NOW - DAY, None),
        (NOW, None),
        (NOW + HOUR, Some(NOW + HOUR)),
    ] {
        let mut site = SiteEnrollment::new("east", Record::default());
        site.spec.enrolled_at = NOW;
        site.metadata.creation_timestamp = Some(Time(created));
        assert_eq!(restored::at(&site), expected);
    }
}
