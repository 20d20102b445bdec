//! Workload certificates: their CA, their names, and what each site has been given.

pub mod allowance;
pub mod ca;
pub mod names;
