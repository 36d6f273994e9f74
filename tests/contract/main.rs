//! What callers and ARM see of the proxy, rule by rule.

mod bad_input;
mod batches;
mod caching;
mod field_reports;
mod forwarding;
mod identity;
mod invalidation;
mod lifetimes;
mod links;
mod miss_causes;
mod paging;
mod rig;
mod rules;
mod shadow;
mod sharing;
mod types;
