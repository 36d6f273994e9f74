//! Finds the server that holds our keys, and connects to it.

use std::net::SocketAddr;

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, RedisFuture, RedisResult,
    aio::MultiplexedConnection,
    io::{AsyncDNSResolver, tcp::TcpSettings},
};

use super::{names, script};
use crate::{StartError, config::Secret};

/// No error quotes the URL, which may hold a password.
pub(super) fn client(url: &Secret) -> Result<Client, StartError> {
    let malformed = |_| {
        let form = "redis://[user][:password@]host[:port][/database], or rediss:// for TLS";
        StartError::new("redis", format!("the URL must be {form}, with its password percent-encoded"))
    };
    let info = url.expose().trim().into_connection_info().map_err(malformed)?;
    if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
        return Err(StartError::new("redis", "#insecure is not supported: name the server's CA in SSL_CERT_FILE"));
    }
    Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true))).map_err(malformed)
}

/// Gives a connection that runs our scripts. All keys share a slot, so in a cluster one node has them all.
pub(super) async fn dial(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let first = prepare(client, &config).await;
    let Some(node) = first.as_ref().err().and_then(|error| Node::at(error.redirect_node()?.0)) else { return first };
    prepare(client, &config.set_dns_resolver(node)).await
}

async fn prepare(client: &Client, config: &AsyncConnectionConfig) -> RedisResult<MultiplexedConnection> {
    let mut socket = client.get_multiplexed_async_connection_with_config(config).await?;
    script::HEARTBEAT.key(names::heartbeat()).invoke_async::<()>(&mut socket).await?;
    let mut loads = redis::pipe();
    for script in script::ALL {
        loads.load_script(script);
    }
    loads.exec_async(&mut socket).await.map(|()| socket)
}

/// Where a cluster sent us. It stands in for DNS, so that TLS still checks the name in the URL.
struct Node {
    /// Empty for the host that was asked.
    host: String,
    port: u16,
}

impl Node {
    fn at(address: &str) -> Option<Self> {
        let (host, port) = address.rsplit_once(':')?;
        Some(Self { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? })
    }
}

impl AsyncDNSResolver for Node {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        asked: &'b str,
        _: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let host = if self.host.is_empty() { asked } else { &self.host };
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, self.port)).await?) as Box<_>) })
    }
}
