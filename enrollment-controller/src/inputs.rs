//! Reads the invite and the bundles, and says what keeps them from being used.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use pki::Bundle;
use shared_api::config::{SecretKeyRef, SignerUrl, Site};
use shared_api::names::label;
use shared_api::reasons::identity::Enrollment as Reason;
use shared_api::{MetadataExt, SecretData};
use tls_secrets::TlsSecret;

use crate::pending;
use crate::snapshot::Snapshot;

const APPLY: &str = "Apply the invite's join.yaml.";

/// All that a request needs. It has no `Debug`, for the token's sake.
pub struct Inputs {
    pub url: SignerUrl,
    pub site: pki::Site,
    pub token: String,
    pub token_sha256: String,
    /// Vouches for the signer's serving certificate.
    pub trust: Bundle,
    /// The CAs that may issue the identity.
    pub pinned: Bundle,
    /// Changes with any edit to `site`, the invite or a bundle.
    pub input_hash: String,
}

/// Why there are no inputs.
#[derive(Debug)]
pub enum InputError {
    /// The config names no signer, or no invite.
    NotConfigured,
    /// A Secret is missing or unlabelled.
    Missing(String),
    Wrong(Reason, String),
}

pub fn read(snapshot: &Snapshot, site: &Site) -> Result<Inputs, InputError> {
    let (Some(signer), Some(invite_ref)) = (&site.signer, &site.invite) else {
        return Err(InputError::NotConfigured);
    };
    let (Some(trust_ref), Some(pinned_ref)) = (&signer.ca_bundle, &signer.grid_ca_bundle) else {
        return Err(InputError::NotConfigured);
    };
    distinct_roles(
        snapshot,
        [
            ("the invite", invite_ref),
            ("a bundle", trust_ref),
            ("a bundle", pinned_ref),
        ],
    )?;

    let name = &invite_ref.name;
    let invite = snapshot.invite.as_ref().ok_or_else(|| {
        InputError::Missing(format!("Secret {name}, the invite, is missing. {APPLY}"))
    })?;
    if invite.label(label::SITE) != Some(&site.name) {
        let message = format!(
            "Secret {name} lacks the label {}={}. Apply this site's own invite, or correct site.name.",
            label::SITE,
            site.name
        );
        return Err(InputError::Wrong(Reason::NameMismatch, message));
    }
    let (trust, pinned) = (
        bundle(trust_ref, &snapshot.ca_bundle)?,
        bundle(pinned_ref, &snapshot.pinned_bundle)?,
    );
    let token = String::from_utf8_lossy(invite.bytes(&invite_ref.key));
    let token = token.trim_start_matches('\u{feff}').trim().to_owned();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = format!(
            "Secret {name} holds no token under key {}. {APPLY}",
            invite_ref.key
        );
        return Err(InputError::Wrong(Reason::Misconfigured, message));
    }

    let trust_domain = &snapshot.network.spec.trust_domain;
    let secrets = [
        &snapshot.invite,
        &snapshot.ca_bundle,
        &snapshot.pinned_bundle,
    ];
    let versions = secrets.map(|secret| {
        secret
            .as_ref()
            .and_then(|secret| secret.metadata.resource_version.as_deref())
    });
    Ok(Inputs {
        url: signer.url.clone(),
        site: pki::Site::new(&site.name, trust_domain),
        token_sha256: pki::sha256_hex(&token),
        input_hash: pki::sha256_hex(format!("{site:?} {trust_domain} {versions:?}")),
        token,
        trust,
        pinned,
    })
}

/// The first bundle that the config names and that is missing or unlabelled.
pub fn missing_bundle(snapshot: &Snapshot, site: &Site) -> Option<String> {
    let signer = site.signer.as_ref()?;
    let bundles = [
        (&signer.ca_bundle, &snapshot.ca_bundle),
        (&signer.grid_ca_bundle, &snapshot.pinned_bundle),
    ];
    bundles
        .into_iter()
        .find_map(|(reference, secret)| labelled(reference.as_ref()?, secret).err())
}

fn labelled<'a>(
    reference: &SecretKeyRef,
    secret: &'a Option<Arc<Secret>>,
) -> Result<&'a Secret, String> {
    let name = &reference.name;
    match secret {
        Some(secret) if secret.is_signer_bundle() => Ok(secret),
        Some(_) => Err(format!(
            "Secret {name} is no bundle without the label {}=true. Add it.",
            label::SIGNER_BUNDLE
        )),
        None => Err(format!(
            "Secret {name}, the signer's bundle, is missing. {APPLY}"
        )),
    }
}

fn bundle(reference: &SecretKeyRef, secret: &Option<Arc<Secret>>) -> Result<Bundle, InputError> {
    let SecretKeyRef { name, key } = reference;
    Bundle::from_pem(
        labelled(reference, secret)
            .map_err(InputError::Missing)?
            .bytes(key),
    )
    .map_err(|error| {
        InputError::Wrong(
            Reason::Misconfigured,
            format!("Key {key} of Secret {name} is no bundle: {error}. {APPLY}"),
        )
    })
}

/// What enrollment writes must not land on anything else that it writes or reads.
fn distinct_roles(snapshot: &Snapshot, read: [(&str, &SecretKeyRef); 3]) -> Result<(), InputError> {
    let (tls, pending) = (&snapshot.network.spec.tls, pending::name(&snapshot.network));
    let written = [
        ("the identity", &tls.site_secret_ref.name),
        ("the grid CA", &tls.ca_secret_ref.name),
        ("the pending Secret", &pending),
    ];
    let all: Vec<_> = written
        .into_iter()
        .chain(read.map(|(role, reference)| (role, &reference.name)))
        .collect();
    for (place, (role, name)) in written.into_iter().enumerate() {
        if let Some((other, _)) = all.iter().skip(place + 1).find(|(_, other)| *other == name) {
            let message = format!(
                "Secret {name} is named as both {role} and {other}. Give each its own name."
            );
            return Err(InputError::Wrong(Reason::Misconfigured, message));
        }
    }
    Ok(())
}
