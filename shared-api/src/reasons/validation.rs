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
        /// The object has more than [a limit](limits.md) allows, and is left as it is. The message names the limit.
        /// `RotationOnSchedule` and `WorkloadsCurrent` are then unknown, for this reason.
        OverLimit,
        /// `tls.crt` or `tls.key` is absent, or one of them or `ca.crt` is not PEM that can be read. Replace it.
        CertificateUnreadable,
        /// The certificate has expired, or its dates have not begun. Have it replaced, or correct the clock.
        CertificateExpired,
        /// The certificate is on the CRL in `ca.crl`. One from the hub is replaced as soon as the hub issues another.
        CertificateRevoked,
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
        /// or held by its PodDisruptionBudget, or another member of its StatefulSet is down. Or Prometheus Operator's
        /// copy is old, or it can't be seen what one of `rollout.consumers` has.
        AwaitingConsumers,
        /// A workload's new pods would get a Secret or bundle that is missing or fails its checks, so it is not rolled.
        /// Repair what the message names.
        MaterialInvalid,
        /// The API server refused to restart, evict or reload a workload. Retried: lift the policy, the missing right or
        /// the second PodDisruptionBudget that the message names.
        RolloutRefused,
        /// A pod, Ingress or Gateway should have the new certificate, and was seen to serve an older one. Have its program
        /// reread it, or restart it. The message says when gridtls will.
        ServingOldCertificate,
        /// A pod should have the new bundle, and was seen to ask for client certificates from other CAs. Have its
        /// program reread the CA file, or restart it. The message says when gridtls will. Or a `caBundle` lacks a CA, and
        /// the message says how to put it there.
        TrustingOldBundle,
        /// Unknown: a pod that may use a Secret or bundle has a field that gridtls can't read. It holds up a CA rotation.
        /// Delete that pod, or give its workload the policy `None`.
        PodUnreadable,
        /// A restart waits for `rollout.windows`. The message gives the next opening. Nothing to do.
        AwaitingWindow,
        /// A scheduled CA rotation has changed the bundle, and workloads get that with the next renewal of their
        /// certificate. Nothing to do.
        AwaitingRenewal,
    }

    /// TelemetryTLS: `status.verification.reasons`
    ///
    /// Why a consumer's material is inferred. None of these holds up a rotation.
    pub enum Inferred {
        /// The pod is new or has new material, and its first probe is under way.
        Probing,
        /// The pod is known to have older material, and waits for its rollout.
        AwaitingRollout,
        /// Its Secret is missing or fails its checks, so there is nothing to compare with.
        SecretInvalid,
        /// The pod has no address yet, or no running container.
        NotRunning,
        /// The last TLS handshake failed. A NetworkPolicy or a mesh may be in the way, or the port needs
        /// `service.protocol`.
        NoAnswer,
        /// The port serves a certificate that was never in the entry's Secret, as a mesh sidecar does.
        OtherCertificate,
        /// Its certificate is verified. It asks for a client certificate and names no CA, as nginx does with only
        /// `ssl_trusted_certificate`.
        NoCaNames,
        /// Its certificate is verified. The CAs that it names for client certificates are not those of the bundle.
        OtherCas,
        /// Its certificate is verified. Two CAs of the bundle have one name, so the names don't tell which it trusts.
        SameCaName,
        /// The entry's Service doesn't exist, or has no such port on this pod.
        NoServicePort,
        /// No entry's Service selects the pod, as with a client.
        NotServing,
        /// The status of the Ingress or Gateway has no address to probe.
        NoAddress,
        /// No Prometheus in a watched namespace has a copy of what the monitor names.
        NoCopy,
        /// A gateway's controller reads it through the API, and nothing shows what it has loaded.
        ReadByController,
        /// `rollout.verify` or the chart's `certRotation.verify` is false.
        VerificationOff,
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
        /// The hub has revoked the gateway's certificate. Delete the GridSite, or have that site enroll again.
        PeerRevoked,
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
        /// On the object and on the workload: it is restarted because a pod was seen to serve or trust older material.
        RestartingStalePod,
        /// On the object and on the workload: it is restarted outside its windows, because of a revocation, or because
        /// a certificate would expire before the next one.
        WindowOverridden,
    }
}
