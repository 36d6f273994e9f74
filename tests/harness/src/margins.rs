//! How much more than direct a job may cost through the proxy.

use std::time::Duration;

/// 1.1 times direct's, plus 2 s.
pub fn allowed_time(direct: Duration) -> Duration {
    direct.mul_f64(1.1) + Duration::from_secs(2)
}

/// 1.1 times direct's, plus 5.
pub fn allowed_calls(direct: u64) -> u64 {
    direct * 11 / 10 + 5
}
