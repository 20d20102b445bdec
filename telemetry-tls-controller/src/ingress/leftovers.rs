//! The Certificates and keys that an IngressTLS no longer asks for.

use std::collections::BTreeSet;

use kube::api::ObjectMeta;
use scaffold::{Key, StoreError};
use shared_api::names::annotation;

use crate::watch::Watches;
use crate::write::{Kind, Readers, Write, is_written_for};

/// A Certificate and its Secret, which have one name. At least one of them is marked as the object's.
pub struct Leftover {
    certificate: Option<ObjectMeta>,
    secret: Option<ObjectMeta>,
}

/// What is marked as that owner's in its namespace, under another name than `wanted`.
pub async fn find(
    watches: &Watches,
    readers: &Readers<'_>,
    owner: &str,
    namespace: &str,
    wanted: Option<&str>,
) -> Result<Vec<Leftover>, StoreError> {
    let keys: BTreeSet<Key> = watches
        .owned(owner)
        .into_iter()
        .map(|(_, key)| key)
        .collect();
    let mut found = Vec::new();
    for key in keys
        .iter()
        .filter(|key| key.namespace() == namespace && Some(key.name()) != wanted)
    {
        let certificate = readers.metadata(Kind::Certificate, key).await?;
        let secret = readers.metadata(Kind::Secret, key).await?;
        found.push(Leftover {
            certificate,
            secret,
        });
    }
    Ok(found)
}

impl Leftover {
    /// The next thing to delete. The Secret waits until its Certificate is gone, or cert-manager would write it again.
    pub fn deletion(&self, owner: &str) -> Option<Write> {
        if let Some(certificate) = &self.certificate {
            return is_written_for(owner, certificate)
                .then(|| Write::delete(Kind::Certificate, certificate.clone()));
        }
        let secret = self.secret.as_ref()?;
        let is_ours = is_written_for(owner, secret) || self.unadopted_secret(owner).is_some();
        is_ours.then(|| Write::delete(Kind::Secret, secret.clone()))
    }

    /// A Secret that cert-manager wrote for a Certificate of ours that is gone, and that we never gave an owner
    /// reference. The garbage collector doesn't know of it. A copy has another name than its Certificate.
    pub fn unadopted_secret(&self, owner: &str) -> Option<&ObjectMeta> {
        let secret = self
            .secret
            .as_ref()
            .filter(|_| self.certificate.is_none())?;
        let annotations = secret.annotations.as_ref()?;
        let is_issued_for_us = annotations
            .get(annotation::OWNER)
            .is_some_and(|value| value == owner)
            && annotations.get(annotation::CERT_MANAGER_CERTIFICATE) == secret.name.as_ref();
        (is_issued_for_us && !annotations.contains_key(annotation::WRITTEN_AS)).then_some(secret)
    }
}
