//! The Secret with the Ed25519 pair that signs tokens.

use pki::{AuthKey, Bundle};
use shared_api::names::{annotation, key};
use shared_api::reasons::issuing::IssuingEvent;
use shared_api::{Event, MetadataExt, SecretData, new_secret};
use tls_secrets::has_same_metadata;

use super::needs::{Needs, foreign, foreign_key};
use super::other_owner::State;
use super::snapshot::{Snapshot, has_adopt_annotation};
use crate::write::Write;

pub fn keep(snapshot: &Snapshot, trust: &Bundle) -> Result<Needs, pki::Error> {
    let Some(name) = snapshot.object.auth_secret_name() else {
        return Ok(Needs::default());
    };
    let label = format!("Secret {name}");
    let existing = snapshot.auth.as_deref();
    if let Some(secret) = existing.filter(|secret| !snapshot.owner.may_write(secret)) {
        let is_handed_over = has_adopt_annotation(secret, &snapshot.object);
        match &snapshot.auth_owner {
            Some(other) if other.has_let_go() || (is_handed_over && other.state != State::Asks) => {
            }
            Some(other) => return Ok(Needs::failing(other.condition(&label, &snapshot.object))),
            None => {
                let fix = "Choose another name, or delete that Secret if nothing needs it.";
                return Ok(Needs::failing(foreign(&label, fix)));
            }
        }
    }
    let blank = || new_secret(snapshot.object.namespace_name(), &name, "Opaque");
    let mut secret = existing.cloned().unwrap_or_else(blank);
    snapshot.owner.adopt(&mut secret, snapshot.object.retains());
    secret.set_annotation(annotation::ADOPT, None);
    let mut event = None;
    let key = match AuthKey::from_pem(secret.bytes(key::PRIVATE_KEY)) {
        Ok(key) => key,
        Err(pki::Error::NotEd25519 | pki::Error::EncryptedKey) => {
            return Ok(Needs::failing(foreign_key(&label, key::PRIVATE_KEY)));
        }
        Err(_) => {
            let key = AuthKey::generate()?;
            secret.put(key::PRIVATE_KEY, key.private_pem());
            event = Some(Event::normal(
                IssuingEvent::AuthKeyCreated,
                format!("{label} has a new auth key."),
            ));
            key
        }
    };
    if !key.matches_public_pem(secret.bytes(key::PUBLIC_KEY)) {
        secret.put(key::PUBLIC_KEY, key.public_pem());
        let message = format!("The public key in {label} has been put right.");
        event.get_or_insert(Event::normal(IssuingEvent::Healed, message));
    }
    if event.is_none() && existing.is_none_or(|existing| !has_same_metadata(existing, &secret)) {
        event = snapshot.healed(&label, trust);
    }
    let mut needs = Needs::default();
    if existing != Some(&secret) {
        needs
            .writes
            .push(Write::Secret(secret.into(), Vec::from_iter(event)));
    }
    Ok(needs)
}
