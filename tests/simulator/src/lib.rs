//! A stateful stand-in for Azure Resource Manager.
//!
//! A [`Simulator`] is a [`tower::Service`], and can also [listen](Simulator::serve) on loopback. It
//! keeps time with `tokio::time` alone, so in process it works with a paused clock.
//!
//! ```
//! use arm_simulator::{Config, Latency, Role, ScaleSet, Simulator, revision_of};
//! use http_body_util::{BodyExt, Full};
//! use tower::ServiceExt;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let arm = Simulator::new(Config { member_latency: Latency::millis(40, 20), ..Config::default() });
//! let pool = arm.group().add_scale_set(ScaleSet::uniform("pool", 3));
//! let token = arm.token("controller", Role::Contributor);
//!
//! let vm = format!("{pool}/virtualMachines/0");
//! let request = http::Request::get(format!("{vm}?api-version=2024-11-01"))
//!     .header("authorization", format!("Bearer {token}"))
//!     .body(Full::default())?;
//! let body = arm.clone().oneshot(request).await?.into_body().collect().await?.to_bytes();
//!
//! let seen = revision_of(&serde_json::from_slice(&body)?);
//! assert_eq!(seen, arm.history(&vm).last().map(|version| version.revision));
//! assert_eq!(arm.counters().members, 1);
//! # Ok(())
//! # }
//! ```
//!
//! # The model
//!
//! - A request meets the state at one seeded random moment within its latency, so overlapping
//!   requests can be reordered. Each page of a list has its own moment.
//! - A write shows at once, as `Creating`, `Updating` or `Deleting`. The rest comes when its
//!   operation ends, polled or not: removal, a new VM's computer name and NIC, a power state, a
//!   disk's `managedBy`. Tags, resource groups, availability sets and DNS need none.
//! - Any type can be PUT into a resource group and read back. A PUT replaces, but that of a scale set
//!   or its VM merges, and a plain VM keeps the profiles that it cannot be without.
//! - Before api-version 2023-09-01, Compute shows no etags and ignores `If-Match`.
//! - Compute's buckets refill steadily, or [in lumps](Config::lump_phase) as the stand-alone server's
//!   do. Those of disks, Network and DNS fill up when their window ends. A refused call takes nothing
//!   from the provider's buckets.
//! - Disks, NICs and availability sets point back at their VMs, and backend pools
//!   [can](Config::pool_members) at their NICs. Subnets and NSGs do not list their users, and OS disks
//!   are not resources.
//! - Each part of a `POST /batch` is a call of its own, with its own latency, charge and count.
//!
//! # Scripts
//!
//! `cargo run --example simulator -- --help` lists the flags of the stand-alone server.
//!
#![doc = include_str!("../controls.md")]

mod batch;
mod bodies;
mod call;
mod cli;
mod cluster;
mod config;
mod control;
mod fault;
mod identity;
mod journal;
mod login;
mod operation;
mod path;
mod pools;
mod quota;
mod random;
mod read;
mod reply;
mod scale_set;
mod server;
mod service;
mod simulator;
mod store;
mod tls;
mod wire;
mod world;
mod write;

pub use call::CallKind;
pub use cli::main;
pub use cluster::{Group, ScaleSet};
pub use config::{Config, Latency};
pub use fault::{Fault, Matcher};
pub use identity::{Role, TokenOptions, forge};
pub use journal::{Counters, LoggedRequest};
pub use operation::Outcome;
pub use server::Server;
pub use simulator::Simulator;
pub use store::{Version, revision_of};
pub use tls::Tls;
pub use wire::Body;

/// The tenant of every principal.
pub const TENANT: &str = "7e4a47a0-0000-4000-a000-000000000001";
/// The subscription that every simulator starts with.
pub const SUBSCRIPTION: &str = "5ab5c41b-0000-4000-a000-000000000001";
/// The resource group that every simulator starts with.
pub const GROUP: &str = "cluster";
/// The region of every ready-made resource.
pub const LOCATION: &str = "eastus";
