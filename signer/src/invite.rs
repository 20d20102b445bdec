//! An invite's Secret and status.

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ObjectMeta;
use shared_api::ConditionType::{Ready, Redeemed};
use shared_api::hub::{SiteEnrollment, SiteInvite, SiteInviteStatus, invite_secret_name};
use shared_api::names::annotation::EXPIRES_AT;
use shared_api::names::{key, label};
use shared_api::reasons::hub::Invite as Reason;
use shared_api::status::{InviteFields, StatusPatch};
use shared_api::{
    Condition, DesiredCondition, MetadataExt, SecretData, earliest_after, new_secret,
};
use tls_secrets::{Owner, TlsSecret};

use crate::active_ca::ActiveCa;

pub struct Snapshot<'a> {
    pub invite: &'a SiteInvite,
    pub secret: Option<&'a Secret>,
    pub record: Option<&'a SiteEnrollment>,
    pub issuer: Option<&'a ActiveCa>,
}

pub enum Plan {
    /// The token is stored before its digest is, so that no invite has a token that nobody can read.
    Save(Box<Secret>),
    /// An earlier invite's Secret is not reused: the garbage collector may be about to delete it.
    Delete(Box<ObjectMeta>),
    /// With when to look again.
    Report(StatusPatch<InviteFields>, Option<Timestamp>),
}

/// Whether its token may still admit a key.
pub fn is_usable(invite: &SiteInvite, now: Timestamp) -> bool {
    let is_open = |status: &SiteInviteStatus| {
        status.expires_at.is_some_and(|end| now < end) && !is_redeemed(status)
    };
    invite.status.as_ref().is_some_and(is_open)
}

pub fn decide(snapshot: &Snapshot<'_>, now: Timestamp) -> Result<Plan, pki::Error> {
    let Snapshot {
        invite,
        secret,
        record,
        issuer,
    } = *snapshot;
    let namespace = invite.metadata.namespace.as_deref().unwrap_or_default();
    let site = invite.metadata.name.as_deref().unwrap_or_default();
    let name = invite_secret_name(site);
    let owner = Owner::of(invite);
    let mut status = invite.status.clone().unwrap_or_default();
    let waits = |reason, message: String| {
        let conditions = vec![DesiredCondition::new_false(Ready, reason, message)];
        Ok(Plan::Report(
            StatusPatch {
                conditions,
                fields: InviteFields::default(),
            },
            None,
        ))
    };

    if status.token_sha256.is_none() {
        if secret.is_some_and(|secret| !owner.owns(secret)) {
            return waits(
                Reason::SecretForeign,
                format!("Secret {name} is someone else's. Rename or delete it."),
            );
        }
        // One with another invite's UID holds a revoked token. One with none was restored from a backup.
        let owners = |secret: &Secret| secret.metadata.owner_references.clone().unwrap_or_default();
        let is_ours = |secret: &&Secret| {
            owners(secret)
                .iter()
                .all(|existing| Some(&existing.uid) == invite.metadata.uid.as_ref())
        };
        if let Some(stale) = secret.filter(|secret| !is_ours(secret)) {
            return Ok(Plan::Delete(stale.metadata.clone().into()));
        }
        let kept = secret.filter(|secret| !secret.bytes(key::TOKEN).is_empty());
        let mut wanted = secret
            .cloned()
            .unwrap_or_else(|| new_secret(namespace, &name, "Opaque"));
        wanted.metadata.owner_references = Some(invite.owner_ref(&()).into_iter().collect());
        if kept.is_none() {
            let Some(issuer) = issuer else {
                return waits(
                    Reason::AwaitingCa,
                    "The signer has no CA. Describe GridCA grid.".into(),
                );
            };
            let created = invite
                .metadata
                .creation_timestamp
                .as_ref()
                .map_or(now, |time| time.0);
            owner.claim(&mut wanted);
            fill(
                &mut wanted,
                site,
                issuer,
                created
                    .checked_add(invite.spec.lifetime.get())
                    .unwrap_or(created),
            )?;
        }
        if secret != Some(&wanted) {
            return Ok(Plan::Save(wanted.into()));
        }
        status.token_sha256 = Some(pki::sha256_hex(wanted.bytes(key::TOKEN)));
        status.expires_at = wanted
            .annotation(EXPIRES_AT)
            .and_then(|time| time.parse().ok());
        status.ca_sha256 = wanted
            .bundle()
            .iter()
            .map(|ca| ca.fingerprint().to_owned())
            .collect();
    }

    let redeemed = is_redeemed(&status)
        || record.is_some_and(|site| Some(&site.spec.token_sha256) == status.token_sha256.as_ref());
    let end = status.expires_at.unwrap_or_default();
    // The signer's certificate and the identity both come from the CA that signs.
    let is_pinned = |issuer: &ActiveCa| {
        let signing = issuer.signing.ca.certificate().fingerprint();
        status.ca_sha256.iter().any(|pin| pin == signing)
    };
    let again = "Delete the invite and make another.";
    let ready = if redeemed {
        DesiredCondition::new_false(
            Ready,
            Reason::Redeemed,
            format!("Site {site} has enrolled with this invite, which can be deleted."),
        )
    } else if now >= end {
        DesiredCondition::new_false(
            Ready,
            Reason::Expired,
            format!("The token expired at {end}. {again}"),
        )
    } else if !issuer.is_none_or(is_pinned) {
        DesiredCondition::new_false(
            Ready,
            Reason::Expired,
            format!("The CA in its join.yaml no longer signs. {again}"),
        )
    } else {
        DesiredCondition::new_true(
            Ready,
            format!("Apply key join.yaml of Secret {name} on the site, before {end}."),
        )
    };
    let used = match redeemed {
        true => DesiredCondition::new_true(Redeemed, format!("See SiteEnrollment {site}.")),
        false => DesiredCondition::new_false(
            Redeemed,
            Reason::Unused,
            "No site has enrolled with this invite.",
        ),
    };
    let fields = InviteFields {
        token_sha256: status.token_sha256,
        expires_at: status.expires_at,
        ca_sha256: status.ca_sha256,
    };
    Ok(Plan::Report(
        StatusPatch {
            conditions: vec![ready, used],
            fields,
        },
        earliest_after(now, [end]),
    ))
}

fn is_redeemed(status: &SiteInviteStatus) -> bool {
    Condition::find(&status.conditions, Redeemed).is_some_and(Condition::is_true)
}

fn fill(
    secret: &mut Secret,
    site: &str,
    issuer: &ActiveCa,
    end: Timestamp,
) -> Result<(), pki::Error> {
    let token = pki::random_token()?;
    let ca_set = issuer
        .bundle
        .to_pem_with_first(&issuer.signing.ca.certificate().clone().into());
    // A site's name is a DNS label, and quoted it stays text even if it is `2024` or `no`.
    let manifest = |name: &str, label: &str, value: &str, key: &str, data: &str| {
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\n  labels:\n    {label}: \"{value}\"\ntype: Opaque\ndata:\n  {key}: {}\n",
            STANDARD.encode(data)
        )
    };
    let join = [
        manifest(
            "grid-ca-bundle",
            label::SIGNER_BUNDLE,
            "true",
            key::CA_CRT,
            &ca_set,
        ),
        manifest(
            &invite_secret_name(site),
            label::SITE,
            site,
            key::TOKEN,
            &token,
        ),
    ];
    secret.put(key::JOIN, join.join("---\n"));
    secret.put(key::TOKEN, token);
    secret.put(key::CA_CRT, ca_set);
    secret.set_annotation(EXPIRES_AT, Some(&end.to_string()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_secret_of_this_very_invite_gives_it_its_token() {
        let now = Timestamp::now();
        let end = now + SignedDuration::from_hours(1);
        let invite = |uid: &str| -> SiteInvite {
            serde_json::from_value(
                json!({"metadata": {"name": "east", "namespace": "n", "uid": uid}, "spec": {}}),
            )
            .unwrap()
        };
        let secret_of = |invite: &SiteInvite| {
            let mut secret = new_secret("n", "grid-invite-east", "Opaque");
            Owner::of(invite).claim(&mut secret);
            secret.metadata.owner_references = Some(Vec::from_iter(invite.owner_ref(&())));
            secret.put(key::TOKEN, "token");
            secret.set_annotation(EXPIRES_AT, Some(&end.to_string()));
            secret
        };
        let current = invite("2");
        let cases = [
            (None, now, "AwaitingCa"),
            (Some(Secret::default()), now, "SecretForeign"),
            (Some(secret_of(&invite("1"))), now, "delete"),
            (Some(secret_of(&current)), now, "Ready"),
            (Some(secret_of(&current)), end, "Expired"),
        ];
        for (secret, now, expected) in cases {
            let snapshot = Snapshot {
                invite: &current,
                secret: secret.as_ref(),
                record: None,
                issuer: None,
            };
            let outcome = match decide(&snapshot, now).unwrap() {
                Plan::Report(patch, _) => patch.conditions[0].reason.to_string(),
                Plan::Delete(_) => "delete".into(),
                Plan::Save(_) => "save".into(),
            };
            assert_eq!(outcome, expected);
        }
    }
}
