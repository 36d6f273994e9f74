//! What armcache's tests and benchmarks share.

mod caller;
mod metrics;
mod simulated;

pub use caller::{Caller, PROXY_ORIGIN, Reply};
pub use metrics::metric;
pub use simulated::proxy_before;
