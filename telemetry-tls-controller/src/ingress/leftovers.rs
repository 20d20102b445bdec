//! The Certificates and keys that an IngressTLS no longer asks for.

use std::collections::BTreeSet;

use kube::api::ObjectMeta;
use operator::ApiError;
use tls_secrets::Owner;

use crate::caches::{Caches, Readers};
use crate::children::{Child, ChildKind};
use crate::write::Write;

/// A Certificate and its Secret, which have one name. At least one of them is marked as the object's.
pub struct Leftover {
    certificate: Option<ObjectMeta>,
    secret: Option<ObjectMeta>,
}

/// What is marked as that owner's in its namespace, under another name than `wanted`.
pub async fn find(
    caches: &Caches,
    readers: &Readers<'_>,
    owner: &Owner,
    namespace: &str,
    wanted: Option<&str>,
) -> Result<Vec<Leftover>, ApiError> {
    let children = caches.owned.index().children(&owner.id).into_iter();
    let names: BTreeSet<_> = children
        .filter(|it| it.namespace == namespace)
        .map(|it| it.name)
        .collect();
    let mut found = Vec::new();
    for name in names.iter().filter(|name| Some(name.as_str()) != wanted) {
        found.push(Leftover {
            certificate: readers
                .metadata(&Child::new(ChildKind::Certificate, namespace, name))
                .await?,
            secret: readers
                .metadata(&Child::new(ChildKind::Secret, namespace, name))
                .await?,
        });
    }
    Ok(found)
}

impl Leftover {
    /// The next thing to delete. The Secret waits until its Certificate is gone, or cert-manager
    /// would write it again.
    pub fn deletion(&self, owner: &Owner) -> Option<Write> {
        let (kind, meta) = match &self.certificate {
            Some(certificate) => (ChildKind::Certificate, certificate),
            None => (ChildKind::Secret, self.secret.as_ref()?),
        };
        let is_ours = owner.wrote(meta) || self.unadopted_secret(owner).is_some();
        (is_ours && meta.deletion_timestamp.is_none())
            .then(|| Write::Delete(kind, meta.clone().into()))
    }

    /// A Secret that cert-manager wrote for a Certificate of ours that is gone, and that we never gave an owner
    /// reference. The garbage collector doesn't know of it.
    pub fn unadopted_secret(&self, owner: &Owner) -> Option<&ObjectMeta> {
        let secret = self
            .secret
            .as_ref()
            .filter(|_| self.certificate.is_none())?;
        owner.is_issued_for(secret).then_some(secret)
    }
}
