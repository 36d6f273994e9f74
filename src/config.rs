//! The proxy's settings and their defaults.

mod inventory;
mod load;
mod quota;
mod secret;
mod start_error;
pub(crate) mod text_file;
mod ttl;
mod validate;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::{Cloud, Origin};

pub use self::{
    inventory::*,
    load::Override,
    quota::*,
    secret::Secret,
    start_error::StartError,
    ttl::{ExtraType, Rule, TtlConfig, TypeName},
};

const REPLICAS_IF_SHARED: u32 = 3;

/// The certificate of our own CA, in the state folder.
pub(crate) const CA_FILE: &str = "ca.pem";

/// Everything that can be set in a config file.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The data port.
    pub listen: SocketAddr,
    /// The port for metrics, probes and the admin API.
    pub admin_listen: SocketAddr,
    /// Lets callers that are not on loopback list and purge entries.
    pub admin_token: Option<Secret>,
    /// The CONNECT listener of same-name mode.
    pub connect_listen: Option<SocketAddr>,
    /// What the CONNECT listener tunnels untouched beside the login host, as `host` or `host:port`.
    pub tunnel_hosts: Vec<String>,
    /// The cloud whose Resource Manager is the upstream.
    pub cloud: Cloud,
    /// Overrides the cloud's Resource Manager.
    pub upstream: Option<Origin>,
    /// An extra root certificate for the upstream.
    pub upstream_ca: Option<PathBuf>,
    /// Where links lead, if not to the scheme and authority of each request.
    pub public_url: Option<Origin>,
    /// A certificate chain to serve, in place of one from our own CA.
    pub tls_cert: Option<PathBuf>,
    /// The key of `tls_cert`.
    pub tls_key: Option<PathBuf>,
    /// More host names and addresses for the certificate from our own CA.
    pub tls_names: Vec<String>,
    /// Where our own CA is kept.
    pub state_dir: Option<PathBuf>,
    /// Serves the data port without TLS.
    pub plain_http: bool,
    /// Allows `plain_http` beyond loopback.
    pub force_plain_http: bool,
    /// Forwards everything, and reports what the cache would have answered.
    pub shadow: bool,
    /// The Valkey or Redis server that replicas share.
    pub redis: Option<Secret>,
    /// How long answers live.
    pub ttl: TtlConfig,
    /// How much is kept.
    pub cache: CacheConfig,
    /// How reads are paced.
    pub quota: QuotaConfig,
    /// How failed reads are retried.
    pub retry: RetryConfig,
    /// What is refused, and when waiting ends.
    pub limits: Limits,
    /// The inventory API's defaults.
    pub inventory: InventoryConfig,
    /// What is logged.
    pub log: LogConfig,
    /// Other TTLs for some callers.
    pub rules: Vec<Rule>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8443).into(),
            admin_listen: ([127, 0, 0, 1], 9464).into(),
            admin_token: None,
            connect_listen: None,
            tunnel_hosts: Vec::new(),
            cloud: Cloud::default(),
            upstream: None,
            upstream_ca: None,
            public_url: None,
            tls_cert: None,
            tls_key: None,
            tls_names: Vec::new(),
            state_dir: None,
            plain_http: false,
            force_plain_http: false,
            shadow: false,
            redis: None,
            ttl: TtlConfig::default(),
            cache: CacheConfig::default(),
            quota: QuotaConfig::default(),
            retry: RetryConfig::default(),
            limits: Limits::default(),
            inventory: InventoryConfig::default(),
            log: LogConfig::default(),
            rules: Vec::new(),
        }
    }
}

impl Config {
    /// Where requests are forwarded to.
    pub fn upstream_origin(&self) -> Origin {
        self.upstream.clone().unwrap_or_else(|| self.cloud.origin())
    }

    /// How many processes are taken to share the callers.
    pub(crate) fn replicas(&self) -> u32 {
        self.quota.replicas.map_or(if self.redis.is_some() { REPLICAS_IF_SHARED } else { 1 }, Into::into)
    }

    /// `state_dir`, or else `armcache` in the user's XDG state folder.
    pub fn state_folder(&self) -> Result<PathBuf, StartError> {
        let of_user = || {
            let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
            Some(given.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("armcache"))
        };
        let folder = self.state_dir.clone().or_else(of_user);
        let folder =
            folder.ok_or_else(|| StartError::new("state_dir", "must be set, since there is no home folder"))?;
        std::path::absolute(folder).map_err(|error| StartError::new("state_dir", error))
    }

    /// Where the certificate of our own CA is, or will be.
    pub fn ca_file(&self) -> Result<PathBuf, StartError> {
        Ok(self.state_folder()?.join(CA_FILE))
    }
}

/// The `[cache]` section.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheConfig {
    /// The bytes that entries, and what is remembered beside them, may hold.
    pub max_size: ByteSize,
    /// Larger answers are streamed, not stored.
    pub max_entry_size: ByteSize,
    /// Types that, like the catalog, are served past their TTL when ARM fails.
    pub stale_on_error: Vec<TypeName>,
    /// How long past its TTL such an entry may be served.
    #[serde(with = "humantime_serde")]
    pub max_stale: Duration,
    /// Fetches a list in place of a run of its members.
    pub prefetch: bool,
}

impl Default for CacheConfig {
    fn default() -> Self {
        Self {
            max_size: ByteSize::mib(512),
            max_entry_size: ByteSize::mib(128),
            stale_on_error: Vec::new(),
            max_stale: Duration::from_hours(24),
            prefetch: true,
        }
    }
}

/// How `max_size` is shared out.
impl CacheConfig {
    /// The rest is for answers that are being read, and evicted ones that callers have yet to read.
    pub(crate) fn store_bytes(&self) -> u64 {
        self.max_size.as_u64() / 4 * 3
    }

    /// For the answers that are being read.
    pub(crate) fn fill_bytes(&self) -> u64 {
        self.max_size.as_u64() / 4
    }

    /// For the answers that pass through, until their callers have read them.
    pub(crate) fn delivery_bytes(&self) -> u64 {
        (self.max_size.as_u64() / 4).max(32 << 20)
    }

    pub(crate) fn entry_bytes(&self) -> usize {
        usize::try_from(self.max_entry_size.as_u64().min(self.fill_bytes())).unwrap_or(usize::MAX)
    }

    /// For what the check before a write remembers.
    pub(crate) fn record_bytes(&self) -> u64 {
        (self.max_size.as_u64() / 8).max(1 << 20)
    }

    pub(crate) fn route_bytes(&self) -> u64 {
        self.max_size.as_u64() / 32
    }

    pub(crate) fn tombstone_bytes(&self) -> u64 {
        (self.max_size.as_u64() / 16).max(1 << 20)
    }

    pub(crate) fn token_bytes(&self) -> u64 {
        (self.max_size.as_u64() / 64).max(1 << 20)
    }
}

/// The `[limits]` section.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// A larger request body gets 413. ARM's own limit is 4 MB.
    pub request_body: ByteSize,
    /// A longer path and query get 414.
    pub url: ByteSize,
    /// Larger request headers get 431.
    pub headers: ByteSize,
    /// Further connections get 503.
    pub connections: usize,
    /// Further requests that would have to wait for ARM get 503.
    pub waiters: usize,
    /// A connection on which nothing was sent for this long is closed, within twice the time.
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    /// How long a caller may take over a TLS handshake, its first request's head or a body.
    #[serde(with = "humantime_serde")]
    pub request_timeout: Duration,
    /// How long a read may take, waits and retries included. Clients give up at 60 s.
    #[serde(with = "humantime_serde")]
    pub read_timeout: Duration,
    /// How long ARM may take to answer a write. It gives providers 60 s.
    #[serde(with = "humantime_serde")]
    pub write_timeout: Duration,
    /// How long fetching all pages of a list may take before they pass through one by one.
    #[serde(with = "humantime_serde")]
    pub list_timeout: Duration,
    /// How long requests in flight get to finish after SIGTERM.
    #[serde(with = "humantime_serde")]
    pub drain_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_body: ByteSize::mib(8),
            url: ByteSize::kib(16),
            headers: ByteSize::kib(64),
            connections: 10_000,
            waiters: 10_000,
            idle_timeout: Duration::from_secs(120),
            request_timeout: Duration::from_secs(30),
            read_timeout: Duration::from_secs(55),
            write_timeout: Duration::from_secs(100),
            list_timeout: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(100),
        }
    }
}

/// The `[log]` section.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogConfig {
    /// How a line is written.
    pub format: LogFormat,
    /// `error`, `warn`, `info`, `debug` (a line for each request) or `trace`.
    pub level: String,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { format: LogFormat::Text, level: "info".into() }
    }
}

/// How a log line is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", rename_all = "lowercase")]
pub enum LogFormat {
    /// For people.
    Text,
    /// One JSON object a line.
    Json,
}

impl TryFrom<String> for LogFormat {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(format!("unknown log format {name:?}, expected text or json")),
        }
    }
}
