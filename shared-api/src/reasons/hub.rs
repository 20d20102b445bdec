//! The reasons of the signer.

reasons! {
    /// SiteInvite: `Ready` and `Redeemed`
    pub enum Invite {
        /// The token has not been used yet.
        Unused,
        /// The site has enrolled with this invite, which can be deleted.
        Redeemed,
        /// The lifetime has passed, or the CA in its `join.yaml` no longer signs. Delete the invite and make another.
        Expired,
        /// The signer has no CA to put in the invite. See the GridCA.
        AwaitingCa,
        /// Someone else's Secret has the name `grid-invite-<site>`, and is left as it is. Rename or delete it.
        SecretForeign,
        /// The API server refuses the invite's Secret. Retried: lift what the message names.
        WriteRefused,
    }

    /// SiteEnrollment: `Ready`, `RotationOnSchedule`, `TrustCurrent`, `RevocationPublished` and `LockedOut`
    pub enum Site {
        /// An old key of this site asked to renew, so a copy of it is in use. Find the copy, then give the real site an
        /// invite with `replace: true`. Also a Warning Event.
        Frozen,
        /// An admin has revoked the site. An invite with `replace: true` admits it again.
        Revoked,
        /// The site's identity has expired. It renews by itself within `renewalGrace`, and needs an invite with
        /// `replace: true` after that.
        CertificateExpired,
        /// The site is late to renew. Describe its GridNetwork, or check that it can reach the signer.
        RotationOverdue,
        /// The CA of the site's identity was retired while the site was away, so peers and the signer refuse it. Give it
        /// an invite with `replace: true`.
        CaRetired,
        /// The site has not said yet which CAs its workloads run. One with `rotation: Disabled` never does.
        NoReport,
        /// The site's workloads don't run the grid's present CAs. If it lasts, describe its GridNetwork.
        Behind,
        /// The site has the grid's present CAs, and its workloads get them with the identity's next renewal, since the
        /// rotation is a scheduled one. Nothing to do.
        AwaitingRenewal,
        /// The site's trust checks have stopped, so it learns of no rotation and no revocation. Check that it can reach
        /// the signer.
        Silent,
        /// The site refuses the hub's CAs, because it has moved past them. See the GridCA that the message names.
        HubBehind,
        /// The CRL with the site's certificates is about to be signed. Nothing to do.
        Publishing,
        /// Some certificate of the site can't be put on a CRL, and is accepted until its CA is retired. The signer
        /// rotates that CA by itself, unless it is the `existingCaSecret`.
        NotListed,
        /// A CA of the site's certificates is still trusted, and is being rotated. That GridCA says what it waits for.
        RotatingCa,
        /// The site's identity is from a CA that the signer didn't make. Put a new one in `existingCaSecret`.
        AwaitingNewCa,
    }

    /// GridCA: `Ready`
    pub enum Authority {
        /// The CA's Secret is missing, and sites are enrolled or `existingCaSecret` names it. Restore it. To start a new
        /// grid, delete every SiteEnrollment.
        CaMissing,
        /// The CA's Secret doesn't hold a CA and its key. Restore it.
        CaUnreadable,
        /// The CA is not the one that the enrolled sites have. Restore the grid's own.
        CaMismatch,
        /// The CA, or one above it, is outside its dates. Put a new one in `existingCaSecret`; the signer's own is
        /// replaced by itself.
        CaExpired,
        /// The CA's chain rules out the sites' identities or the host of `url`: by a name constraint, an extended key
        /// usage or a path length. Put another CA in `existingCaSecret`. The CA in use goes on signing.
        CaUnusable,
        /// The CA is an intermediate, and OpenSSL needs its chain up to the root. Add that to `tls.crt` or `ca.crt` of
        /// `existingCaSecret`. The CA in use goes on signing.
        CaRootMissing,
        /// `ca.crl` of `existingCaSecret` lacks the CRL of a parent CA, or that CRL is about to expire or revokes the CA
        /// below it. Servers that read CRLs may refuse every site. Put the parents' present CRLs there.
        ParentCrlUnusable,
        /// Sites refuse these CAs because they have moved past them, as after the restore of an old backup. They keep
        /// their own. Restore a newer backup, or do as the message says.
        HubBehind,
        /// `workloadCertificates.enabled` is false, so GridCA `workloads` signs nothing. Enable it, or delete that object.
        Disabled,
    }

    /// Events of the signer
    ///
    /// The GridCA also gets the `CaRotation…` Events of a TelemetryTLS.
    pub enum HubEvent {
        /// On the GridCA: its first CA was made.
        CaCreated,
        /// The API server refuses a write of the CA's Secret, so no stage of a rotation can begin. The message gives the cause.
        CaNotStored,
        /// On the GridCA: its CA is to be replaced with no `minOverlap`, to lock out the revoked sites that are named.
        LockingOut,
        /// On the SiteEnrollment: a CRL shows that the site was revoked after the backup that the hub was restored from.
        RevokedAgain,
        /// On the SiteEnrollment: the site redeemed an invite.
        Enrolled,
        /// On the SiteEnrollment: the site got a new identity.
        Renewed,
    }
}
