//! What the exit code says.

/// How a command ended that could be carried out.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Fine,
    NeedsAttention,
}

impl Outcome {
    pub fn fine_if(is_fine: bool) -> Self {
        if is_fine {
            Self::Fine
        } else {
            Self::NeedsAttention
        }
    }
}
