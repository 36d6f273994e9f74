//! Pacing, gates and retries, against a simulator that enforces ARM's buckets.

mod fairness;
mod gates;
mod pacing;
mod retries;
mod rig;
