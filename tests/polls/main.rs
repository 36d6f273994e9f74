//! Storms of operations, direct and through held polls, against a simulator that enforces ARM's buckets.

mod bounds;
mod clients;
mod storms;
