//! The CAs of cert-manager's issuers, and the objects that offer them already. There is no I/O.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use pki::{Certificate, SigningCa};
use shared_api::Name;

use super::inventory::Inventory;

/// The CA of one or more CA issuers.
pub struct Ca {
    /// A ClusterIssuer comes first.
    pub issuers: Vec<Name>,
    /// The one beside the owner, or else the first issuer's.
    pub secret: Name,
    pub signing: SigningCa,
    /// The TelemetryTLS that offers it already.
    pub owner: Option<Name>,
}

impl Ca {
    pub fn root(&self) -> &Certificate {
        self.signing.chain.top()
    }
}

/// The CAs that gridtls can sign with. Issuers with copies of one CA share it, or its rotation would split their users.
pub fn read(inventory: &Inventory, now: Timestamp) -> Vec<Ca> {
    let mut all = Vec::<Ca>::new();
    let mut issuers = Vec::from_iter(inventory.issuers.keys());
    issuers.sort_by_key(|it| {
        (
            !it.namespace.is_empty(),
            Some(&it.namespace) != inventory.namespace.as_ref(),
        )
    });
    for issuer in issuers {
        let Ok((secret, signing)) = read_ca(inventory, issuer, now) else {
            continue;
        };
        let owner = owner(inventory, &secret, signing.chain.top());
        match all
            .iter_mut()
            .find(|it| it.signing.ca.certificate() == signing.ca.certificate())
        {
            Some(same) => {
                same.issuers.push(issuer.clone());
                if same.owner.is_none() && owner.is_some() {
                    same.owner = owner;
                    same.secret = secret;
                }
            }
            None => all.push(Ca {
                issuers: vec![issuer.clone()],
                owner,
                secret,
                signing,
            }),
        }
    }
    all
}

fn read_ca(inventory: &Inventory, issuer: &Name, now: Timestamp) -> Result<(Name, SigningCa)> {
    let Some(name) = inventory.ca_secret(issuer) else {
        bail!("{issuer} is no CA or SelfSigned issuer");
    };
    let Some(secret) = inventory.secrets.get(&name) else {
        let advice = match issuer.namespace.as_str() {
            "" => ". If it is in another namespace, give --cluster-resource-namespace",
            _ => "",
        };
        bail!("{name}, the CA of {issuer}, is missing or may not be read{advice}");
    };
    match issuer::read_ca(&name.name, Some(secret), now) {
        Ok(signing) => Ok((name, signing)),
        Err(refusal) => bail!(
            "gridtls can't sign with the CA of {issuer}. {}",
            refusal.message.trim_end_matches('.')
        ),
    }
}

/// The object beside the CA's Secret that offers that CA, or is rotating away from it.
fn owner(inventory: &Inventory, secret: &Name, root: &Certificate) -> Option<Name> {
    let mut objects = inventory.objects.iter();
    let (name, _) = objects.find(|(name, it)| {
        let has_ca = match issuer::of(it).ca_secret() {
            Some(named) => named == secret.name,
            None => it
                .trusted_sha256()
                .iter()
                .any(|it| it == root.fingerprint()),
        };
        name.namespace == secret.namespace && it.spec.shared_with.is_some() && has_ca
    })?;
    Some(name.clone())
}

/// The place of the issuer's CA, or `None` for a SelfSigned one.
pub fn ca_of(
    inventory: &Inventory,
    cas: &[Ca],
    issuer: &Name,
    now: Timestamp,
) -> Result<Option<usize>> {
    if let Some(place) = cas.iter().position(|it| it.issuers.contains(issuer)) {
        return Ok(Some(place));
    }
    ensure!(
        ["Issuer", "ClusterIssuer"].contains(&issuer.kind.as_str()),
        "{issuer} is an external issuer, such as a cloud's"
    );
    let Some(found) = inventory.issuers.get(issuer) else {
        bail!("{issuer} is missing, or may not be read");
    };
    let has = |field| found.data.pointer(&format!("/spec/{field}")).is_some();
    ensure!(!has("acme"), "{issuer} is an ACME issuer");
    ensure!(!has("vault"), "{issuer} is a Vault issuer");
    match has("selfSigned") {
        true => Ok(None),
        false => read_ca(inventory, issuer, now).map(|_| None),
    }
}
