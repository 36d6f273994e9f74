//! Pacing, gates and retries, against a simulator that enforces ARM's buckets.

mod fairness;
mod gates;
mod lists;
mod pacing;
mod queries;
mod reach;
mod retries;
mod rig;
