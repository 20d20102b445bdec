//! The reasons of enrollment-controller and renewal-controller.

reasons! {
    /// GridNetwork: `Accepted` and `ResolvedRefs`
    pub enum Input {
        /// The operator config is refused as a whole, so the site neither enrolls nor renews. Correct the field that
        /// the message names.
        OperatorConfigInvalid,
        /// `rollout.windows` has a mistake, which the message names. The identity is still renewed.
        SpecInvalid,
        /// The identity names another site than `site.name`. Correct the name, or delete the identity Secret to enroll
        /// under the new one.
        SiteNameMismatch,
        /// Peers pin this site's leaf, so a renewal would lock it out and is held. Set `rotation: Disabled`, or
        /// `peerTrust.mode: spiffe`.
        RotationUnsupportedUnderPinTrust,
        /// A bundle Secret is missing or lacks the label `grid.praxis.fast/signer-bundle=true`, or the invite is needed
        /// and missing. Apply the invite's `join.yaml`.
        RefNotFound,
    }

    /// GridNetwork: `Enrolled`
    pub enum Enrollment {
        /// The request is on its way to the signer. Nothing to do.
        Enrolling,
        /// There is no identity, and the operator config names no site. Set `site.name`, or `tls.selfSigned` for a
        /// placeholder.
        EnrollmentOff,
        /// There is no identity yet, and no invite to get one with. Apply the invite's `join.yaml`, or have
        /// cert-manager write the identity Secret.
        AwaitingInvite,
        /// The identity Secret existed and is gone. Restore it, or apply a new invite made with `replace: true`.
        IdentityMissing,
        /// A bundle holds no certificate, the token is empty, or one Secret is named for two roles. Correct what the
        /// message names.
        Misconfigured,
        /// The invite's label `grid.praxis.fast/site` is not `site.name`. Apply this site's own invite.
        NameMismatch,
        /// Someone else's Secret has the name that enrollment keeps its progress under. Rename or delete it.
        PendingSecretForeign,
        /// Another controller writes the Secret that the identity or the grid CA is to go in, so no token is spent. Name
        /// another in `spec.tls`, or delete it.
        SecretForeign,
        /// The signer doesn't accept the token: it is wrong, expired, revoked or used. Apply a new invite.
        InviteInvalid,
        /// An answer was lost, and the signer now refuses the token, so that request probably spent it. Apply a new
        /// invite made with `replace: true`.
        InviteRefusedAfterLostAnswer,
        /// The hub has a site of this name. Choose another, or apply an invite made with `replace: true`.
        NameTaken,
        /// The hub has revoked this name. Apply an invite made with `replace: true`.
        NameDeleted,
        /// The signer refused for another cause, whose status the message gives. Check the URL and the signer's log.
        Refused,
        /// The answer was for another key, name or CA, or could not be read. Nothing was stored. Check the URL and
        /// `gridCaBundleRef`.
        InvalidResponse,
        /// The signer can't be reached or is overloaded, or the proxy refuses. Retried: check what the message names.
        SignerUnreachable,
        /// The server's certificate is not from the bundle's CA, or not for its host, so no token was sent. Retried:
        /// check the URL and the bundle.
        SignerUntrusted,
        /// The signer's certificate is outside its dates. Retried: check both clocks and the signer.
        SignerLapsed,
        /// The request was sent and no usable answer came back. Retried with the same key, which gridtls's signer
        /// accepts: keep the pending Secret.
        InviteMaybeSpent,
        /// The API server failed a read or a write. Retried: check the API server.
        StoreUnavailable,
        /// The API server refuses to store the identity. Retried: lift the quota, policy or missing right that the
        /// message names.
        IdentityNotStored,
    }

    /// GridNetwork: `RotationOnSchedule`
    pub enum Renewal {
        /// The operator config is refused, or there is no identity to renew. Correct the config before renewal is due.
        NotEvaluated,
        /// The identity is due and nothing renews it. Name a signer, repair the cert-manager Certificate, or replace
        /// the Secret.
        RotationOverdue,
        /// Another controller writes the Secret of the identity or of the grid CA, so it is left as it is. Remove that
        /// controller's owner reference or annotation.
        SecretForeign,
        /// The signer can't be reached, its answer can't be used, or the identity can't be stored. Retried, faster as
        /// expiry nears: repair what the message names.
        RenewalFailing,
        /// The signer refuses this identity: it is revoked, frozen or too long expired. Apply a new invite made with
        /// `replace: true`.
        RenewalRefused,
        /// The signer saw no client certificate, so something ends TLS before it. Give it a TLS passthrough.
        RenewalNeedsPassthrough,
        /// Three trust checks in a row have failed, so the site learns of no CA rotation and no revocation. Retried:
        /// repair what the message names.
        TrustCheckFailing,
        /// The server's certificate is not from the grid CA, or not for its host. Retried: check the URL. If the grid's
        /// CA was replaced while the site was away, apply a new invite made with `replace: true`.
        SignerUntrusted,
        /// The signer's certificate is outside its dates. Retried: check both clocks and the signer.
        SignerLapsed,
        /// The hub offers a CA that this site has retired, or a CRL that lacks a certificate which the site refuses, as
        /// after the restore of an old backup. The site keeps what it has. Describe the GridCA on the hub.
        HubBehind,
    }

    /// Events of the site identity
    pub enum IdentityEvent {
        /// The site got an identity from the signer.
        Enrolled,
        /// A self-signed placeholder identity was made.
        PlaceholderIssued,
        /// The identity was replaced by a new one, with a new key.
        Renewed,
        /// The signer changed the CAs that the grid trusts, and the site stored them.
        GridCaUpdated,
        /// The grid has revoked certificates, and the site stored the CRL.
        CrlUpdated,
        /// On the ConfigMap: a top-level key of the operator config is unknown to this release, and was skipped.
        OperatorConfigSectionIgnored,
        /// On the ConfigMap: enrollment has no GridNetwork to report on. Create one, or set `gridNetwork.create`.
        AwaitingGridNetwork,
        /// On the ConfigMap: another release of the chart looks after the GridNetwork. To move it, annotate it
        /// `gridtls.dev/releaseNamespace=<this namespace>`.
        GridNetworkOwnedElsewhere,
        /// On the ConfigMap: a cluster has one identity, so it can have one GridNetwork. Delete the others.
        MoreThanOneGridNetwork,
    }
}
