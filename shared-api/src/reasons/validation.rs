//! The reasons of cert-rotation-controller.

reasons! {
    /// GridNetwork: `IdentityValid`. TelemetryTLS and IngressTLS: `CertificatesValid`
    pub enum Validity {
        /// There is no identity yet, and enrollment has not reported. Nothing to do.
        AwaitingFirstAttempt,
        /// The identity Secret does not exist. `Enrolled` says why.
        IdentityMissing,
        /// A certificate's Secret does not exist. `Issued` says why; a provided Secret is yours to create.
        SecretMissing,
        /// The controller may not read a namespace that takes a certificate or the bundle, so what is there is unknown.
        /// `WorkloadsCurrent` gives this reason too. Restore the roles from the chart.
        NamespaceUnreadable,
        /// The API server answered a read with an error, and it is tried again. The message gives the cause.
        ReadFailed,
        /// `tls.crt` or `tls.key` is absent, or one of them or `ca.crt` is not PEM that can be read. Replace it.
        CertificateUnreadable,
        /// The certificate has expired, or its dates have not begun. Have it replaced, or correct the clock.
        CertificateExpired,
        /// None of the trusted CAs issued the certificate, or there is no CA to check it with. Put its CA in `ca.crt`,
        /// or replace the certificate.
        CertificateUntrusted,
        /// The certificate names another site, or lacks a name that the object asks for. Replace it, or correct the
        /// name.
        CertificateNameMismatch,
        /// The certificate lacks a DNS name that it must have, which the message gives. Have it reissued with that name.
        CertificateDnsNameMissing,
        /// The identity's organization (`O`) is not the site's name. Have it reissued with that subject.
        CertificateOrganizationMismatch,
        /// `tls.key` is not the key of `tls.crt`. Write the matching pair in one update.
        CertificateKeyMismatch,
        /// The certificate is a CA, or doesn't allow the server or client use that is needed. Have it reissued as a
        /// leaf with those usages.
        CertificateUnusable,
    }

    /// TelemetryTLS and IngressTLS: `RotationOnSchedule`
    pub enum Schedule {
        /// There is no certificate yet. `CertificatesValid` says why.
        NotEvaluated,
        /// A certificate or a CA of its chain is past its due time and has not been replaced. Check
        /// telemetry-tls-controller or the cert-manager Certificate; a provided Secret is yours to replace.
        RotationOverdue,
    }

    /// GridNetwork and TelemetryTLS: `WorkloadsCurrent`
    pub enum Workloads {
        /// Workloads are moving onto new material. Nothing to do.
        RollingOut,
        /// A workload did not become ready on its new material, and holds up the rest of its namespace until a tenth of
        /// their leaf's life is left. Or one that can't be rolled runs a certificate that is about to expire. Repair it,
        /// or give it the policy `None`.
        RolloutStuck,
        /// gridtls can't replace a pod that has older material. The message gives the cause and the fix: the pod runs to
        /// completion or is not ready, its node holds an immutable Secret, or its workload is paused, updated by hand
        /// or held by its PodDisruptionBudget.
        AwaitingConsumers,
        /// A workload's new pods would get a Secret or bundle that is missing or fails its checks, so it is not rolled.
        /// Repair what the message names.
        MaterialInvalid,
        /// The API server refused to restart, evict or reload a workload. Retried: lift the policy, the missing right or
        /// the second PodDisruptionBudget that the message names.
        RolloutRefused,
    }

    /// GridSite: `Connected`
    pub enum Peer {
        /// The gateway has not answered a probe yet, and has failed fewer than three. Nothing to do.
        Probing,
        /// This cluster has no GridNetwork or no usable identity to probe with. See the GridNetwork's `IdentityValid`.
        IdentityUnavailable,
        /// The site has no `gatewayEndpoint`, so it only makes connections and is not probed. Nothing to do.
        EgressOnly,
        /// The GridSite is this cluster's own, which is not a peer. Nothing to do.
        LocalSite,
        /// The gateway's address doesn't resolve, refuses connections, doesn't answer in time or doesn't speak TLS.
        /// Check the address, the network and the gateway.
        PeerUnreachable,
        /// The gateway's certificate is not a leaf of the grid CA, or under `pin` matches no fingerprint. Have the
        /// gateway mount the site's identity, or correct `trust.fingerprints`.
        PeerUntrusted,
        /// The gateway's certificate names another site. Correct the address, or the GridSite's name.
        PeerNameMismatch,
        /// The gateway's certificate is outside its dates. Check renewal on that site, and that its gateway loads the
        /// new identity.
        PeerCertificateExpired,
        /// The gateway refuses this site's certificate. Have it trust the grid CA, or pin this site's fingerprint.
        PeerRefusedIdentity,
    }

    /// Events of expiry and rollouts
    pub enum RotationEvent {
        /// A leaf or the CA is due, and the annotation that asks for a new one was set.
        RotationRequested,
        /// On the object and on the workload: its pod template got the hash of the new material.
        Restarting,
        /// On the object and on the workload: its pods are being evicted, one at a time.
        Evicting,
        /// On the object and on the workload: its pods got the hash of the new material, which refreshes their mounts.
        Reloading,
    }
}
