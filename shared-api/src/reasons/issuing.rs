//! The reasons of telemetry-tls-controller.

reasons! {
    /// TelemetryTLS and IngressTLS: `Accepted` and `ResolvedRefs`
    pub enum Input {
        /// `spec.managementState` is `Unmanaged`, so nothing is issued, healed or rolled. Set it to `Managed` to go on.
        Unmanaged,
        /// The spec has a mistake that the API server can't see, such as one Secret in two roles. Edit the field that
        /// the message names.
        SpecInvalid,
        /// A Secret, ConfigMap or HostedCluster that the spec names is missing, or lacks its key. Create it. The same goes
        /// for the port of a `service`, unless it is given as a number.
        RefNotFound,
        /// The Secret in `caSecretRef`, one of `additionalCAs`, or the `ca.crt` of a provided Secret, can't be read. Put
        /// the whole CA there, as PEM.
        CaUnreadable,
        /// The CA in `builtIn.caSecretRef`, or one above it, is outside its dates. Put a current one there.
        CaExpired,
        /// Clients would refuse the leaves of the CA in `builtIn.caSecretRef`: it lacks its root, or rules out a name.
        /// The CA in use goes on signing. Correct that Secret.
        CaUnusable,
        /// The object in `issuer.shared` is missing, or doesn't offer its CA to this namespace. Under `issuer.grid`, the
        /// hub issues no workload certificates, or refuses this site. The Secrets stay, and are not renewed. Ask its owner.
        CaNotOffered,
        /// The namespace may not use `issuer.grid`. Label it `issuer.gridtls.dev/grid=true`.
        NamespaceNotAllowed,
        /// The value in `passwordSecretRef` is not printable ASCII, which Java needs. Replace it.
        PasswordInvalid,
        /// A certificate is meant for a namespace that has not opted in. Label that namespace
        /// `trust.gridtls.dev/<source namespace>=true`.
        NamespaceNotTrusting,
        /// The guest's kubeconfig would run a program, read a file, use a proxy or skip TLS. Give one with an https
        /// server and inline credentials.
        KubeconfigUnsafe,
        /// The guest's kubeconfig can't be read, or lacks a part. Replace it.
        KubeconfigInvalid,
        /// The HostedCluster has another ingress domain, which HyperShift doesn't allow to change. Set `domain` to that
        /// one, or set `setIngressDomain` to false.
        IngressDomainMismatch,
    }

    /// TelemetryTLS and IngressTLS: `Issued` and `BundlePublished`
    ///
    /// While a Certificate is not ready, `Issued` gives cert-manager's own reason.
    pub enum Issuing {
        /// The object is not accepted, so nothing was looked at. See `Accepted`.
        NotEvaluated,
        /// A Secret of that name belongs to someone else, or holds a key that gridtls didn't make, and is left as it
        /// is. Annotate it `gridtls.dev/adopt=<object>` to move its pods in stages, or choose another name. One of another
        /// TelemetryTLS in the namespace is taken over once that object no longer asks for it.
        SecretForeign,
        /// A Secret has `gridtls.dev/adopt`, but can't be taken over yet, and is left as it is. The message says what to do.
        AdoptionBlocked,
        /// The shared CA or the hub may not give a name that a certificate asks for. Remove the name, or have it granted
        /// in the owner's `sharedWith.allowedNames`, or in the `allowedNames` of the site's SiteEnrollment.
        NameNotAllowed,
        /// The shared CA or the hub's is not on offer, so nothing is issued. See `ResolvedRefs`.
        CaNotOffered,
        /// A Secret has no valid certificate, and the hub doesn't answer or is busy. It is tried again.
        HubUnreachable,
        /// The hub refuses this site or its request. The message gives the cause.
        HubRefused,
        /// The password of a PKCS#12 file can't be read, so the Secret or ConfigMap stays as it is. See `ResolvedRefs`.
        AwaitingPassword,
        /// An RSA key is being made. Nothing to do.
        GeneratingKey,
        /// A ConfigMap with the bundle's name belongs to someone else, and is left as it is. Delete it, or rename the
        /// object.
        ConfigMapForeign,
        /// One of `bundle.targets` belongs to someone else, and is left as it is. Annotate it
        /// `gridtls.dev/adopt=<object>`. If it has that, the message says what is in the way.
        TargetForeign,
        /// A Certificate of that name belongs to someone else, and is left as it is. Delete it, or choose another
        /// `secretName`.
        CertificateForeign,
        /// cert-manager's CRDs are not installed. Install it; nothing needs a restart.
        CertManagerMissing,
        /// cert-manager has not written the certificate yet. If it lasts, describe the Certificate.
        AwaitingCertManager,
        /// What the issuer returned is expired, or is for another key, name or CA, and is not used. Repair the issuer,
        /// then set `gridtls.dev/certRotationRequiredAt`.
        IssuedUnusable,
        /// A certificate is meant for a namespace that has not opted in. See `ResolvedRefs`.
        AwaitingNamespace,
        /// The outside CA is not known yet, so it can't join the bundle. Set `caSecretRef` if the issuer writes
        /// no `ca.crt`. Under a built-in issuer there is no CA that can sign: see `ResolvedRefs`.
        AwaitingCa,
        /// The API server refused a write, which is tried again. The message gives the cause, such as a quota or a
        /// missing right.
        WriteRefused,
        /// Another program keeps undoing our writes, which now come more and more slowly. The message names its field
        /// manager. Have it leave that object alone.
        WriterConflict,
        /// The controller may not read a namespace that takes a certificate or the bundle. Restore its roles from the
        /// chart, or remove the namespace's trust label.
        NamespaceUnreadable,
        /// The API server answered a read with an error, and it is tried again. The message gives the cause.
        ReadFailed,
        /// The object has more than [a limit](limits.md) allows, and is left as it is. The message names the limit.
        /// `ResolvedRefs` and `BundlePublished` give this reason too.
        OverLimit,
    }

    /// IngressTLS: `Delivered`
    pub enum Delivery {
        /// The first attempt is under way. Nothing to do.
        Delivering,
        /// There is no good certificate to deliver, and the guest keeps what it has. See `Issued`.
        AwaitingCertificate,
        /// There is no usable kubeconfig. See `ResolvedRefs`.
        AwaitingKubeconfig,
        /// The guest's API server doesn't answer, or the kubeconfig's CA doesn't verify it. It is tried again.
        GuestUnreachable,
        /// The guest refuses the kubeconfig's user, or the write. Replace the kubeconfig, or give that user the right.
        GuestRefused,
        /// The namespace in `deliverTo` is not in the guest yet. It is waited for.
        GuestNamespaceMissing,
        /// A Secret of that name in the guest belongs to someone else, and is left as it is. Delete it, or choose
        /// another `deliverTo.secretName`.
        SecretForeign,
        /// The IngressController in `deliverTo` is not in the guest yet. It is waited for.
        IngressControllerMissing,
        /// Another program in the guest keeps undoing the delivery. The message names its field manager. Have it leave
        /// that Secret alone.
        WriterConflict,
        /// The IngressController in `deliverTo` serves another domain than the certificate is for, so it keeps the
        /// certificate that it has. Correct `cluster` or `domain`, or name another IngressController.
        IngressDomainMismatch,
    }

    /// TelemetryTLS: `CaInjected`, and Events of ca-injector-controller
    ///
    /// An object has this condition while some target names it in `gridtls.dev/inject-ca-from`.
    pub enum Injection {
        /// The bundle ConfigMap doesn't hold the object's CAs yet. See `BundlePublished`.
        AwaitingBundle,
        /// A target has nowhere to put a CA, such as a CRD with no conversion webhook. Add that, or remove the annotation.
        TargetUnusable,
        /// The API server refused to read or write a target, which is tried again. The message gives the cause.
        WriteRefused,
        /// Another program writes the target's `caBundle` too. Have it leave that field alone.
        WriterConflict,
        /// An Event: the bundle was written to a target.
        Injected,
        /// An Event on a target: its annotation names no TelemetryTLS, and its `caBundle` is left as it is. Correct it.
        SourceNotFound,
    }

    /// Service, Ingress and Gateway: Events of shim-controller
    pub enum ShimEvent {
        /// The TelemetryTLS for `gridtls.dev/issuer` was made or changed. The message names it and its Secrets.
        CertificateRequested,
        /// An annotation has a mistake, or the object names no Secret or no host. Correct what the message names. A
        /// TelemetryTLS that exists stays as it is.
        AnnotationInvalid,
        /// The TelemetryTLS can't be written, or can't issue. The message gives the cause.
        CertificateNotIssued,
    }

    /// TelemetryTLS and IngressTLS: Events of telemetry-tls-controller
    pub enum IssuingEvent {
        /// A certificate was written to its Secret. The message says why.
        Issued,
        /// A Secret or ConfigMap was deleted or damaged, and has been put right.
        Healed,
        /// A Secret, or the CA of a deleted object, was taken over. It is a Warning if its certificate has names that the next one won't: add them to the entry.
        /// It is one too if two objects take over one CA.
        Adopted,
        /// The keys that `formats` asks for were written for a pair that has not changed, as after a new password.
        FormatsWritten,
        /// A Secret, ConfigMap or Certificate that is no longer asked for was deleted.
        Removed,
        /// On a Secret or ConfigMap: no object asks for it, and it is kept because it is in use. Nothing renews it. Move the
        /// users that the message names, or bring back what asked for it.
        OrphanInUse,
        /// On the CA's Secret of a deleted object: its last use has ended. The message says when it is deleted.
        CaUnused,
        /// On a Secret or ConfigMap that no object asks for: it is not deleted, because who uses it can't be known. The
        /// message gives the cause, such as a missing right. It is tried again.
        UseUnknown,
        /// A new auth key was made. If it replaced one, tokens that the old one signed no longer verify.
        AuthKeyCreated,
        /// cert-manager was asked to renew a certificate.
        RenewalRequested,
        /// The certificate was written to the guest cluster.
        Delivered,
        /// The HostedCluster's ingress domain, or the IngressController's default certificate, was set.
        Configured,
        /// A new CA has joined the bundles, and stage `Trusting` has begun.
        CaRotationStarted,
        /// The new CA now signs, and stage `Reissuing` has begun.
        CaRotationReissuing,
        /// The old CA has left the bundles.
        CaRotationFinished,
        /// A stage was ended without waiting, by `gridtls.dev/advanceCaRotation` or because an expiry was near.
        /// Restart the consumers that had not caught up.
        CaRotationForced,
        /// A rotation was asked for while one is under way, and will follow it.
        CaRotationQueued,
        /// A rotation was asked for during a scheduled one, which now waits for no routine renewal.
        CaRotationHurried,
        /// `gridtls.dev/abortCaRotation` has taken the rotation back to the old CA. The message says when a rotation that
        /// is due starts again.
        CaRotationAborted,
        /// `gridtls.dev/abortCaRotation` was set, but there is no safe way back. The message says why.
        CaAbortRefused,
        /// Secret `<object>-ca` was deleted or damaged. The leaves in use stay trusted while a new CA is brought in.
        CaLost,
        /// A certificate could not wait for a CA rotation, and comes from the new CA. Clients refuse it until they run
        /// the new bundle. It is the same if it replaces someone else's Secret that was deleted.
        IssuedEarly,
        /// `gridtls.dev/caRotationRequiredAt` was set, but gridtls doesn't make this object's CA. Replace it where it comes from.
        CaRequestIgnored,
        /// A controller could not read a Secret, a ConfigMap or a Certificate, and tries again. The message gives the cause.
        ReadFailed,
        /// An object of any of our kinds was stored under an older schema, can't be read, and is skipped. Correct the field
        /// that the message names.
        ObjectUnreadable,
    }
}
