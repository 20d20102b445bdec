//! The calls that a site can make.

use pki::Csr;

use crate::error::CallError;
use crate::wire::{Crls, Issued, Trust, TrustRequest, WorkloadCertificate, WorkloadRequest};

/// A signer that has been reached and verified, good for one request.
///
/// Connecting comes first and apart, so that a caller knows whether its request can have arrived.
pub trait Signer {
    /// Redeems an invite's token for a first identity.
    fn enroll(self, token: &str, csr: &Csr) -> impl Future<Output = Result<Issued, CallError>>;

    /// Asks for the next identity, with the current one as proof.
    fn renew(self, csr: &Csr) -> impl Future<Output = Result<Issued, CallError>>;

    /// Says what the site runs, and learns which CAs to trust.
    fn check_trust(self, request: &TrustRequest) -> impl Future<Output = Result<Trust, CallError>>;

    /// Shows the hub CRLs that list more than its own.
    fn send_crls(self, held: &Crls) -> impl Future<Output = Result<Crls, CallError>>;

    /// Asks for a workload's certificate, with the identity as proof.
    fn certify(
        self,
        request: &WorkloadRequest,
    ) -> impl Future<Output = Result<WorkloadCertificate, CallError>>;
}
