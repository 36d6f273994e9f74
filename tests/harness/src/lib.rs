//! What armcache's tests and benchmarks share.

mod caller;
mod metrics;
mod process;
mod simulated;

pub use caller::{Caller, PROXY_ORIGIN, Reply};
pub use metrics::metric;
pub use process::{Process, command};
pub use simulated::proxy_before;
