//! The inventory API and its commands.

mod callers;
mod cluster;
mod commands;
mod groups;
mod instances;
mod lists;
mod nodes;
mod recorded;
mod replicas;
#[path = "../replicas/server.rs"]
#[expect(dead_code, reason = "the replica tests use the rest")]
mod store;
