//! What armcache's tests and benchmarks share.

mod caller;
mod margins;
mod metrics;
mod process;
mod redis;
mod seeds;
mod simulated;

pub use self::redis::{REDIS_PASSWORD, Redis, free_port};
pub use caller::{Caller, PROXY_ORIGIN, Reply};
pub use margins::{allowed_calls, allowed_time};
pub use metrics::metric;
pub use process::{Process, command};
pub use seeds::{on_paused_time, seeds};
pub use simulated::proxy_before;
