//! Revoking a site. Its certificates go on the CRLs, and where that can't be done, their CA is replaced.
//!
//! - [`Revoked`] is what one site has from one GridCA that its peers must refuse.
//! - [`crls`] signs the CRLs, and [`Published`] says whether they list those certificates.
//! - [`lock_out`] says which CAs are to be retired.
//! - [`status`] says all that on the site's record, and [`parents`] passes on the CRLs of a company's CAs.
//! - [`restored`] says whether a record is from a backup, and [`recovery`] brings it up to date.

pub mod crls;
pub mod lock_out;
pub mod parents;
mod published;
pub mod recovery;
pub mod restored;
mod revoked;
pub mod status;
#[cfg(test)]
mod tests;

pub use self::published::{Listing, Published};
pub use self::revoked::{Kind, Revoked};
