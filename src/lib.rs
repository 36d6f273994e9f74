//! A caching proxy for Azure Resource Manager (ARM) that keeps read-your-writes.
//!
//! Imports run one way: `server` → `proxy` → `layer` → `store` → `arm`.

mod arm;
mod body;
mod budget;
mod call;
pub mod cli;
pub mod config;
mod eventual;
mod failure;
mod inventory;
mod layer;
mod metrics;
mod offload;
mod outcome;
mod proxy;
mod server;
mod start_error;
mod store;
mod text_file;
mod tls;
mod token;
mod upstream;
mod wire;

pub use self::{
    arm::{client::ClientFamily, cloud::Cloud, origin::Origin},
    body::Body,
    config::Config,
    proxy::{Proxy, ResponseFuture},
    server::Server,
    start_error::StartError,
    upstream::Transport,
};
