//! The rule for every change of trust. There is no I/O, and time is an argument.
//!
//! > A leaf goes into a Secret only once everyone who may meet it trusts its CA. A CA leaves a bundle only once nobody
//! > serves or presents a leaf of it.
//!
//! - [`rotation`] moves a set of CAs through the stages `Trusting` and `Reissuing`, one for each half of the rule.
//! - A [`Gate`] lists the [`Blocker`]s that a stage still waits for.
//! - [`group`] is about the objects that use one shared CA, or the hub's.
//! - [`status`] words all of that for people.

mod gate;
pub mod group;
pub mod rotation;
pub mod status;

pub use gate::{Blocker, Cause, Gate};
