//! A proxy wired to the simulator with no socket between, so that the clock can be paused.

use arm_simulator::Simulator;
use armcache::{Config, Proxy, Transport};

/// A proxy in front of `arm`, which must have its default origin.
pub async fn proxy_before(arm: &Simulator, mut config: Config) -> Proxy {
    config.upstream = Some("https://arm.test".parse().unwrap());
    let transport = Transport::new(arm.clone(), config.limits.read_timeout);
    Proxy::with_transport(&config, transport).await.unwrap()
}
