//! The simulator keeps the rules that other tests rely on.

mod batches;
mod buckets;
mod client;
mod logins;
mod network;
mod reads;
mod refusals;
mod writes;
