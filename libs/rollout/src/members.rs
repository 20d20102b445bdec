//! Keeps a rollout from taking a second member of a StatefulSet down, which may cost it its quorum.

use crate::action::{Blocker, Operation};
use crate::model::{Consumer, Members};

/// What the operation must wait for. A Deployment or DaemonSet keeps to its own `maxUnavailable`.
pub fn blocker(consumer: &Consumer, operation: &Operation) -> Option<Blocker> {
    let workload = consumer.workload.as_deref()?;
    let pods = || consumer.pods.iter();
    let is_at_rest = match (operation, workload.members?) {
        // While an update runs, the StatefulSet may be about to end its next pod, even if all are ready.
        (Operation::Restart { .. }, Members::Parallel { is_at_rest }) => is_at_rest,
        (Operation::Evict { uid, .. }, _) if pods().any(|it| it.uid == *uid && it.is_ready) => {
            let count = i32::try_from(pods().len()).unwrap_or(i32::MAX);
            count.max(workload.ready) >= workload.wanted
        }
        (Operation::Restart { .. } | Operation::Evict { .. } | Operation::Reload { .. }, _) => {
            return None;
        }
    };
    // There is no quorum left to keep, and new material may be what the pods need.
    if !pods().any(|it| it.is_ready) {
        return None;
    }
    let down = pods().find(|it| !it.is_ready || it.is_terminating);
    (down.is_some() || !is_at_rest).then(|| Blocker::MemberDown(down.map(|it| it.name.clone())))
}
