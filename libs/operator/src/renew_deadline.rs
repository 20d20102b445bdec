//! The end of a leadership, which the elector moves on and the client checks before each write.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use crate::lock;

/// Until when this replica may write.
#[derive(Clone)]
pub(crate) struct RenewDeadline(pub Arc<Mutex<Instant>>);

impl RenewDeadline {
    pub fn has_passed(&self) -> bool {
        Instant::now() >= *lock(&self.0)
    }
}
