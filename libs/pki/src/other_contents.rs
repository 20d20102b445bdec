//! What someone else's leaf has that no [`LeafSpec`](crate::LeafSpec) can ask for.

use x509_cert::der::oid::db::{DB, rfc4519, rfc5280};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectAltName};

use crate::Certificate;

impl Certificate {
    /// Its other subject attributes, kinds of name and usages, each in a few words.
    pub fn other_contents(&self) -> Vec<String> {
        let tbs = self.tbs();
        let mut found = Vec::new();
        for attribute in tbs.subject().iter() {
            if ![rfc4519::COMMON_NAME, rfc4519::ORGANIZATION_NAME].contains(&attribute.oid) {
                found.push(format!("{:?} in its subject", attribute.to_string()));
            }
        }
        let names = tbs.get_extension::<SubjectAltName>().ok().flatten();
        for name in names.into_iter().flat_map(|(_, names)| names.0) {
            match name {
                GeneralName::DnsName(_)
                | GeneralName::IpAddress(_)
                | GeneralName::UniformResourceIdentifier(_) => {}
                GeneralName::Rfc822Name(address) => {
                    found.push(format!("the email address {:?}", address.as_str()));
                }
                _ => found.push("an alternative name of another type".into()),
            }
        }
        let usages = tbs.get_extension::<ExtendedKeyUsage>().ok().flatten();
        for usage in usages.into_iter().flat_map(|(_, usages)| usages.0) {
            if ![rfc5280::ID_KP_SERVER_AUTH, rfc5280::ID_KP_CLIENT_AUTH].contains(&usage) {
                let name = DB.by_oid(&usage).map_or(usage.to_string(), Into::into);
                found.push(format!("the usage {name}"));
            }
        }
        if self.is_ca() {
            found.push("its right to sign certificates".into());
        }
        found
    }
}
