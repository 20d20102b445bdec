//! Every reason that a condition or an Event can give.
//!
//! `docs/conditions.md` is generated from the doc comments here, so each is written for users: the cause, then the fix.

/// One word that says why, in a condition or an Event.
pub trait Reason: Copy {
    /// The word as it is written.
    fn as_str(self) -> &'static str;
}

/// The reasons of one enum, with their documentation.
#[derive(Debug)]
pub struct Table {
    /// The enum's doc comment: a heading on its first line, then any introduction.
    pub doc: &'static [&'static str],
    /// Each reason, and the lines of its doc comment.
    pub rows: &'static [(&'static str, &'static [&'static str])],
}

/// Declares a module's reason enums, and `TABLES`, which lists them. A reason can't be added without its docs.
macro_rules! reasons {
    ($($(#[doc = $doc:literal])+ pub enum $name:ident { $($(#[doc = $why:literal])+ $reason:ident,)+ })+) => {
        $(
            $(#[doc = $doc])+
            #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
            pub enum $name {
                $($(#[doc = $why])+ $reason,)+
            }

            impl $crate::reasons::Reason for $name {
                fn as_str(self) -> &'static str {
                    match self {
                        $(Self::$reason => stringify!($reason),)+
                    }
                }
            }
        )+

        pub(super) const TABLES: &[$crate::reasons::Table] = &[
            $($crate::reasons::Table { doc: &[$($doc),+], rows: &[$((stringify!($reason), &[$($why),+])),+] },)+
        ];
    };
}

pub mod hub;
pub mod identity;
pub mod issuing;
pub mod rollup;
pub mod validation;

/// Every table, in the order of the docs.
pub fn tables() -> impl Iterator<Item = &'static Table> {
    let modules = [
        rollup::TABLES,
        identity::TABLES,
        issuing::TABLES,
        validation::TABLES,
        hub::TABLES,
    ];
    modules.into_iter().flatten()
}
