//! Several replicas on one Redis or Valkey server keep the promises of one process.

#[path = "../promises/checker.rs"]
mod checker;
mod clustered;
mod contents;
mod deletions;
#[path = "../promises/driver.rs"]
mod driver;
#[path = "../promises/evidence.rs"]
mod evidence;
mod fleet;
mod leases;
mod outages;
mod promises;
mod quota;
mod savings;
#[path = "../promises/scenario.rs"]
mod scenario;
mod sharing;
mod start_up;
