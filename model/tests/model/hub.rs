//! The signer's GridCA `workloads` with its records, and the trust checks of this cluster, which is site `east`.
//!
//! The decisions are the signer's and renewal-controller's own. Only their calls and their writes are made here.

use std::sync::{Arc, LazyLock};

use clap::{Args, FromArgMatches};
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use issuer::{HubError, HubSigner, Request};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use pki::{Authorities, Bundle, Ca, Certificate, Chain, PrivateKey};
use protocol::wire::TrustReport;
use renewal_controller::workloads;
use shared_api::hub::{GridCA, GridCASpec, Serials, SiteEnrollment, SiteState, WORKLOADS_CA};
use shared_api::hub_offer::HubOffer;
use shared_api::names::key;
use shared_api::telemetry::CaOwner;
use shared_api::{Event, SecretData};
use signer::admit::{self, Caller};
use signer::authority::Snapshot;
use signer::revocation::{crls, recovery, restored};
use signer::rotation::Plan;
use signer::workloads::ca::{self, WorkloadCa};
use signer::{Flags, serials};
use telemetry_tls_controller::cluster::Cluster;
use tls_secrets::TlsSecret;
use trust::group::{self, Member};

use crate::outside::DAY;
use crate::store::{HUB, Reader, Store};

static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let arguments = [
        "signer",
        "--url=https://hub",
        "--workload-certificates=true",
    ];
    let command = Flags::augment_args(clap::Command::new("signer"));
    Flags::from_arg_matches(&command.get_matches_from(arguments)).unwrap()
});

/// The sites other than `East` have no cluster, and have always caught up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    East,
    South,
    North,
}

/// What a backup holds.
#[derive(Clone)]
pub struct State {
    secret: Option<Arc<Secret>>,
    pub records: [Arc<SiteEnrollment>; 3],
}

#[derive(Clone)]
pub struct Hub {
    pub object: GridCA,
    pub state: State,
    pub backup: State,
    /// As it was when this site last took its CAs.
    pub newest: State,
    /// Its CAs, as of its last reconcile.
    pub ca_set: Authorities,
    /// It answers each request for a leaf with 429.
    pub is_busy: bool,
    /// This site's Secret `grid-workloads-trust`.
    pub held: Secret,
    /// This site has refused the hub's CAs.
    pub is_behind: bool,
    /// What the store has of the two above.
    published: Option<(Secret, Ca)>,
}

struct Signer(Ca);

impl HubSigner for Signer {
    fn sign<'a>(
        &'a self,
        request: &'a Request,
        key: &'a PrivateKey,
        _: &'a Bundle,
    ) -> BoxFuture<'a, Result<Chain, HubError>> {
        let leaf = self.0.issue(&request.spec, key.public_key(), request.now);
        ready(Ok(leaf.unwrap().into())).boxed()
    }
}

impl Hub {
    pub fn new(now: Timestamp) -> Self {
        let records = ["east", "south", "north"].map(|name| {
            let mut site = SiteEnrollment::new(name, Default::default());
            site.spec.allowed_names = vec!["*.a.svc".into(), "*.b.svc".into()];
            site.metadata.uid = Some(name.into());
            restored::mark(&mut site);
            site.into()
        });
        let state = State {
            secret: None,
            records,
        };
        let mut hub = Self {
            object: GridCA::new(WORKLOADS_CA, GridCASpec {}),
            backup: state.clone(),
            newest: state.clone(),
            state,
            ca_set: Authorities::first(Default::default(), now, None, None),
            is_busy: false,
            held: Secret::default(),
            is_behind: false,
            published: None,
        };
        hub.advance(now - DAY);
        hub
    }

    pub fn signing(&self) -> &Ca {
        self.ca_set.signing.signer.as_ref().unwrap()
    }

    pub fn is_revoked(&self, site: Site) -> bool {
        self.state.records[site as usize].spec.state == SiteState::Revoked
    }

    pub fn edit(&mut self, site: Site) -> &mut SiteEnrollment {
        let record = Arc::make_mut(&mut self.state.records[site as usize]);
        record.metadata.generation = Some(2);
        record
    }

    /// Whether this site gets a leaf that it accepts.
    pub fn issues(&self, accepted: &Bundle) -> bool {
        !self.is_busy
            && !self.is_revoked(Site::East)
            && accepted.contains(self.signing().certificate())
    }

    /// Puts a leaf on the site's record, with that many serial numbers in its range.
    pub fn record(&mut self, site: Site, leaf: &Certificate, count: u16, now: Timestamp) {
        let range = Serials {
            issuer_sha256: self.signing().certificate().fingerprint().into(),
            first: Some(leaf.serial()),
            count,
            not_after: leaf.not_after(),
            revoked: None,
        };
        serials::add(&mut self.edit(site).spec.workload_serials, range, now);
    }

    /// The site, which is revoked, enrolls again.
    pub fn invite(&mut self, site: Site) {
        let record = &mut self.edit(site).spec;
        record.workload_serials = serials::carried_over(record, record.workload_serials.clone());
        record.state = SiteState::Active;
    }

    /// The hub is lost, and a new one is given that state.
    pub fn restore(&mut self, state: &State, now: Timestamp) {
        self.object = GridCA::new(WORKLOADS_CA, GridCASpec {});
        self.state = state.clone();
        self.ca_set = state.secret.as_ref().unwrap().authorities().unwrap();
        for record in &mut self.state.records {
            let metadata = &mut Arc::make_mut(record).metadata;
            metadata.uid = Some(now.to_string());
            metadata.creation_timestamp = Some(Time(now));
            metadata.generation = Some(1);
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            ca_secret: None,
            existing: None,
            previous_own_ca: None,
            workloads_secret: self.state.secret.clone(),
            records: self.state.records.to_vec(),
        }
    }

    /// Reconciles the records and the GridCA, until its stage changes. Returns its Events, and when to look again.
    pub fn advance(&mut self, now: Timestamp) -> (Vec<Event>, Option<Timestamp>) {
        for record in &mut self.state.records {
            if let Some(updated) = recovery::update(record, &Default::default(), None, now) {
                *record = updated.into();
            }
        }
        for site in [Site::South, Site::North] {
            let report = TrustReport {
                workload_stage_since: Some(self.ca_set.state.since),
                ..TrustReport::default()
            };
            self.report(site, &report, now);
        }
        match ca::decide(&FLAGS, &self.object, &self.snapshot(), now).unwrap() {
            Plan::Save(secret, events) => {
                self.ca_set = secret.authorities().unwrap();
                self.state.secret = Some(secret.into());
                (events, Some(now))
            }
            Plan::Report { requeue_at, .. } => (Vec::new(), requeue_at),
        }
    }

    /// Returns whether the hub takes the report.
    fn report(&mut self, site: Site, report: &TrustReport, now: Timestamp) -> bool {
        let before = &self.state.records[site as usize].spec;
        let caller = Caller {
            key_sha256: String::new(),
            issued_at: before.issued_at,
            leaf_sha256: String::new(),
            issuer_sha256: String::new(),
            serial: "01".into(),
            not_after: Timestamp::MAX,
        };
        let Ok(mut record) = admit::report(before, &caller, report, now) else {
            return false;
        };
        restored::note_compared(&mut record, now);
        self.edit(site).spec = record;
        true
    }

    /// This site's trust check. If `is_blind`, it reports as if it had no objects.
    pub fn check_trust(&mut self, reader: &Reader<'_>, now: Timestamp, is_blind: bool) {
        reader.note(HUB);
        let objects =
            reader.objects(|it| !is_blind && issuer::of(it).ca_owner() == Some(CaOwner::Hub));
        let members = objects.iter().filter(|it| group::is_awaited(it));
        let members: Vec<_> = members.map(|it| Member::of(it)).collect();
        let held = self.held.authorities().ok();
        let reached = held.filter(|it| group::gate(&members, it, now).is_open());
        let report = TrustReport {
            workload_stage_since: reached.map(|it| it.state.since),
            hub_behind: Vec::from_iter(self.is_behind.then(|| WORKLOADS_CA.into())),
            ..TrustReport::default()
        };
        if !self.report(Site::East, &report, now) {
            self.held = workloads::withdrawn(&self.held, "Refused.").unwrap();
            return;
        }
        let Some(ca) = WorkloadCa::read(&FLAGS, &self.snapshot(), now) else {
            return;
        };
        let allowed_names = &self.state.records[0].spec.allowed_names;
        let offered = ca.trust(
            &pki::sha256_hex(self.held.bytes(key::CA_CRL)),
            allowed_names,
        );
        let terms = HubOffer {
            site: "east".into(),
            trust_domain: "grid.internal".into(),
            ..HubOffer::default()
        };
        self.is_behind =
            workloads::put_offer(&mut self.held, &offered, terms, &Bundle::default()).unwrap();
        if workloads::put_crls(&mut self.held, &offered.crl.unwrap_or_default(), now) {
            let merged = self.learn(now);
            workloads::put_crls(&mut self.held, &merged, now);
        }
        if !self.is_behind {
            self.newest = self.state.clone();
        }
    }

    /// The site sends its CRLs, and gets the hub's.
    fn learn(&mut self, now: Timestamp) -> String {
        let secret = Arc::make_mut(self.state.secret.as_mut().unwrap());
        let held = str::from_utf8(self.held.bytes(key::CA_CRL)).unwrap();
        let learned = crls::learn(secret, &self.ca_set, &Bundle::default(), held, now).unwrap();
        for record in &mut self.state.records {
            if recovery::is_among(&record.spec, &learned) {
                recovery::revoke(Arc::make_mut(record), now);
            }
        }
        String::from_utf8(secret.bytes(key::CA_CRL).into()).unwrap()
    }

    /// Lets telemetry-tls-controller see what the site holds.
    pub fn publish(&mut self, store: &mut Store) {
        let Self {
            held, published, ..
        } = &*self;
        if published
            .iter()
            .any(|(secret, ca)| secret == held && ca == self.signing())
        {
            return;
        }
        let offer = HubOffer::read(held).unwrap();
        let signer = Arc::new(Signer(self.signing().clone()));
        let ca_set = held.authorities().unwrap();
        store.hub =
            Some(issuer::Hub::new(offer, ca_set, held.bytes(key::CA_CRL), Some(signer)).into());
        store.changed |= HUB;
        self.published = Some((held.clone(), self.signing().clone()));
    }
}
