//! ARM's quota: which buckets a read draws on, and what answers say about them.

pub(crate) mod gate;
pub(crate) mod levels;
pub(crate) mod policy;
#[cfg(test)]
mod properties;
pub(crate) mod refusal;
