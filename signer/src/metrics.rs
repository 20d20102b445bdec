//! The metric of requests.

use operator::Manager;
use prometheus_client::metrics::{counter::Counter, family::Family};

/// Counts answers by route and result.
pub struct Requests(Family<[(&'static str, &'static str); 2], Counter>);

impl Requests {
    pub fn register(manager: &Manager) -> Self {
        Self(manager.metric(
            "gridtls_signer_requests",
            "Requests, by route and by `ok` or error code",
            Family::default(),
        ))
    }

    pub fn count(&self, route: &'static str, result: &'static str) {
        self.0
            .get_or_create(&[("route", route), ("result", result)])
            .inc();
    }
}
