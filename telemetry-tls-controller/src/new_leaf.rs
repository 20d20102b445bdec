//! A leaf that `decide` has planned and that is yet to be issued, with the Secret that it goes into.

use issuer::{Request, SignError, Signer};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use pki::{Bundle, KeyPair};
use shared_api::Event;
use shared_api::reasons::issuing::IssuingEvent;
use tls_secrets::TlsSecret;
use tls_secrets::formats::{self, Keystores};

use crate::children::{Child, ChildKind};

pub struct NewLeaf {
    /// Complete, but for its certificates and its key.
    pub secret: Secret,
    pub signer: Signer,
    pub request: Request,
    pub cause: Cause,
    /// Set if some consumers may refuse the leaf.
    pub warning: Option<Event>,
    pub trust: Bundle,
    /// The CAs in `trust` that sign.
    pub signing: Bundle,
    pub combined_pem: bool,
    pub keystores: Keystores,
}

/// Why the leaf is issued.
pub enum Cause {
    First,
    Deleted,
    /// The last leaf was invalid. The clause says why.
    Invalid(String),
    Renewal(&'static str),
}

impl NewLeaf {
    /// Whether it replaces a leaf that still works.
    pub fn is_renewal(&self) -> bool {
        matches!(self.cause, Cause::Renewal(_))
    }

    /// Has the leaf issued. Returns the Secret to save, and the Events to publish after that.
    pub async fn issue(self) -> Result<(Secret, Vec<Event>), SignError> {
        let Self {
            mut secret,
            signer,
            request,
            cause,
            warning,
            trust,
            signing,
            combined_pem,
            keystores,
        } = self;
        let pair = signer.issue(&request).await?;
        secret.put_pair(&pair, request.now);
        put_trust(&mut secret, Some(&pair), &trust, &signing, request.now);
        formats::put_in_secret(&mut secret, combined_pem, &keystores)?;

        let name = Child::of(ChildKind::Secret, &secret.metadata);
        let until = pair.leaf().not_after();
        let (reason, message) = match cause {
            Cause::First => (
                IssuingEvent::Issued,
                format!("{name} has its first certificate, until {until}."),
            ),
            Cause::Deleted => (
                IssuingEvent::Healed,
                format!("{name} was deleted, and has a new certificate, until {until}."),
            ),
            Cause::Invalid(error) => (
                IssuingEvent::Healed,
                format!("{name} has a new certificate, until {until}: {error}."),
            ),
            Cause::Renewal(why) => (
                IssuingEvent::Issued,
                format!("{name} has a new certificate, until {until}: {why}."),
            ),
        };
        let mut events = vec![Event::normal(reason, message)];
        events.extend(warning);
        Ok((secret, events))
    }
}

/// Sets `ca.crt`, and puts the CA that signs first. In `Reissuing` that is the new CA, even if this Secret's leaf is
/// still from the old one.
pub fn put_trust(
    secret: &mut Secret,
    pair: Option<&KeyPair>,
    trust: &Bundle,
    signing: &Bundle,
    now: Timestamp,
) {
    let anchor = pair
        .filter(|_| trust.len() > 1)
        .and_then(|pair| trust.anchor_of(pair.chain(), now));
    let first = anchor
        .filter(|ca| signing.contains(ca))
        .cloned()
        .map(Bundle::from);
    secret.put_bundle_with_first(trust, first.as_ref().unwrap_or(signing), now);
}
