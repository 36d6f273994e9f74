//! What armcache's tests and benchmarks share.

mod caller;
mod metrics;
mod process;
mod redis;
mod simulated;

pub use self::redis::{REDIS_PASSWORD, Redis, free_port};
pub use caller::{Caller, PROXY_ORIGIN, Reply};
pub use metrics::metric;
pub use process::{Process, command};
pub use simulated::proxy_before;
