//! The proxy under a broken upstream, callers that leave, and more load than its bounds allow.

mod bounds;
mod callers;
mod connections;
mod memory;
mod shares;
mod slow;
mod upstream;
mod wire;
