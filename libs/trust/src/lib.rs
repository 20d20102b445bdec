//! The rule for every change of trust. There is no I/O, and time is an argument.
//!
//! > A leaf goes into a Secret only once everyone who may meet it trusts its CA. A CA leaves a bundle only once nobody
//! > serves or presents a leaf of it.
//!
//! The rule gives way in three cases, each with a Warning Event: a person ends a stage early, a CA or a leaf is about
//! to expire, or a leaf is unusable already.
//!
//! A consumer is a workload or a webhook that loads the bundle or a leaf. It is late until it has loaded what the
//! present stage published. A set of CAs is settled when it is in `Stable` and no forced stage has left a consumer
//! late.
//!
//! - [`rotation`] moves a set of CAs through two stages. `Trusting` waits until all trust the new CA, and `Reissuing`
//!   until nobody has a leaf of the old one.
//! - A [`Gate`] lists the [`Blocker`]s that a stage still waits for.
//! - [`in_use`] adds CAs that pods already have leaves of, as when gridtls adopts an existing Secret.
//! - [`leaf`] chooses the CA of each new leaf, and [`deadline`] says how long a leaf or a stage can wait.
//! - [`group`] is about the objects that use one shared CA, or the hub's.
//! - [`retired`] keeps a site from going back to a CA that it has dropped.
//! - [`status`] turns all of that into `status.caRotation`.

pub mod deadline;
mod gate;
pub mod group;
pub mod in_use;
pub mod leaf;
pub mod retired;
pub mod rotation;
pub mod status;

pub use gate::{Blocker, Cause, Gate};
