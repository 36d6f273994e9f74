//! A caching proxy for Azure Resource Manager (ARM) that keeps read-your-writes.
//!
//! `proxy.rs` shows the way of a request. A module imports only from those declared before it.

mod arm;

mod task;

pub mod config;

mod message;

mod metrics;

mod store;

mod quota;
mod tombstones;
mod upstream;
mod usage;

mod trial;

mod polls;

mod inventory;
mod layer;

mod proxy;

mod server;

pub mod cli;

pub use self::{
    arm::{client::ClientFamily, cloud::Cloud, origin::Origin},
    config::{Config, StartError},
    message::Body,
    proxy::Proxy,
    server::Server,
    upstream::Transport,
};
