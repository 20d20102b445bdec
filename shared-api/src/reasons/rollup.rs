//! The reasons of rollup-controller. `Ready` and `Available` also copy those of their gates.

reasons! {
    /// Every kind: `Ready`, `Available`, `Progressing`, `Degraded` and `WorkloadsReady`
    pub enum Summary {
        /// Nothing is under way, or nothing is wrong.
        AsExpected,
        /// A gate is not written yet, or is about an older spec. If it lasts, check the controller that the message names.
        Pending,
        /// Every controller that could report on the object is disabled. Enable one.
        NoGates,
        /// A certificate's expiry date has passed, and no controller has reported on it since. Check
        /// cert-rotation-controller.
        ExpiryPassed,
        /// The site is enrolling. Nothing to do.
        Enrolling,
        /// An enrollment, a renewal or a delivery failed and is being tried again. The message gives the cause.
        Retrying,
        /// A certificate is due and is being replaced. Nothing to do.
        Rotating,
        /// A CA is being replaced. The message gives the stage.
        RotatingCa,
        /// Workloads are moving onto new certificates. Nothing to do.
        RollingOut,
        /// A certificate is due and its renewer is disabled. Enable it, or replace the Secret.
        RotationOverdue,
        /// An enabled controller's Lease has lapsed. Check its Deployment.
        ControllerNotRunning,
        /// The API server forbids a controller to watch a namespace, so nothing is known of what is there. Restore the
        /// roles from the chart, or remove that namespace from `watchNamespaces`.
        NamespaceUnreadable,
        /// Another program keeps undoing our writes. The message names its field manager. Have it leave that object alone.
        WriterConflict,
        /// A workload did not become ready on its new certificate, can't be rolled, or is still stale after a
        /// restart. The message gives the cause.
        RolloutStuck,
        /// A Secret or bundle that the object no longer asks for is still in use. Nothing renews it, and a CA rotation waits
        /// for it. Move the workload that the message names, or ask for it again.
        OrphanInUse,
        /// A CA or a leaf was replaced without waiting for everyone, or the provided Secrets don't trust each other, so
        /// handshakes may fail. Restart or repair those that the message names.
        LeftBehind,
        /// A CA rotation has waited over an hour for a consumer, other than for a window. Restart it,
        /// or set `gridtls.dev/advanceCaRotation`.
        CaRotationWaiting,
        /// Some GridSites are not connected. `kubectl get gridsites` shows which, and why.
        PeersUnreachable,
        /// A workload that uses the certificates wants pods and has none ready. Repair that workload.
        WorkloadsNotReady,
    }
}
