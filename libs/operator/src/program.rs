//! The names of a binary.

/// What a binary is called.
#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    pub about: &'static str,
    /// Also the name of its Lease.
    pub field_manager: &'static str,
    /// The crates that a bare `--log-level` is for.
    pub crates: &'static [&'static str],
}

#[cfg(test)]
impl Program {
    pub(crate) const TEST: Self = Self {
        name: "test",
        about: "",
        field_manager: "test",
        crates: &[],
    };
}
