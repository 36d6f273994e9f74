//! Several replicas on one Redis or Valkey server keep the promises of one process.

mod contents;
mod fleet;
mod leases;
mod outages;
mod savings;
mod server;
mod sharing;
mod start_up;
