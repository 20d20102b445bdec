//! Why one try at a request gave no answer.

use operator::ApiError;
use protocol::wire::code;

use crate::admit::Refusal;

pub enum Failure {
    Refused(Refusal),
    Conflict,
    Internal(anyhow::Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        if error.is_conflict() {
            Self::Conflict
        } else {
            Self::Internal(error.into())
        }
    }
}

pub fn invalid_csr(error: pki::Error) -> Refusal {
    let message = match error {
        pki::Error::CsrKeyUnsupported => {
            "the key must be P-256 or P-384, or for a workload RSA of 2048, 3072 or 4096 bits"
        }
        pki::Error::CsrSignature => "the signature is wrong",
        _ => "expected one PEM certificate request",
    };
    Refusal::new(400, code::INVALID_CSR, message)
}
