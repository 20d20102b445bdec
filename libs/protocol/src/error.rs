//! Why a call to the signer failed.

use jiff::SignedDuration;

/// Why there is no connection. Nothing was sent.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The text is for the log: it changes from try to try.
    #[error("it can't be reached: {0}")]
    Unreachable(String),
    /// The text stays the same from try to try.
    #[error("the proxy in HTTPS_PROXY {0}")]
    Proxy(String),
    #[error("its certificate is from another CA, or for another host")]
    Untrusted,
    #[error("its certificate is outside its dates")]
    Lapsed,
}

/// Why a request gave nothing to use. It may have taken effect.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The text is for the log: it changes from try to try.
    #[error("no whole answer came: {0}")]
    NoAnswer(String),
    /// Any 4xx or 5xx. `code` is empty unless the answer gave one that is a plain word.
    #[error("it answered {}", format!("{status} {code}").trim_end())]
    Refused {
        status: u16,
        code: String,
        retry_after: Option<SignedDuration>,
    },
    /// The text stays the same from try to try.
    #[error("{0}")]
    Invalid(String),
}

impl CallError {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::NoAnswer(_)
                | Self::Refused {
                    status: 408 | 429 | 500..,
                    ..
                }
        )
    }

    /// How long the signer asked us to wait.
    pub fn retry_after(&self) -> Option<SignedDuration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}
