//! The flags that set up a proxy.

use std::path::PathBuf;

use crate::{Config, StartError, config::Override};

/// Flags override `ARMCACHE_*` variables, and those override the file.
#[derive(Debug, clap::Args)]
pub(super) struct Settings {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "ARMCACHE_CONFIG")]
    config: Option<PathBuf>,
    /// The data port [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The port for /metrics, /healthz and /readyz [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,
    /// A CONNECT listener for clients' HTTPS_PROXY (same-name mode)
    #[arg(long, value_name = "ADDR")]
    connect_listen: Option<String>,
    /// public, usgov or china [default: public]
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// Overrides the cloud's Resource Manager; http:// for loopback only
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// An extra root certificate for the upstream
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<String>,
    /// Where links lead [default: the scheme and host of each request]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// A certificate chain to serve [default: one from a CA in the state folder]
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// Where the CA is kept [default: ~/.local/state/armcache]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
    /// Serve without TLS, on loopback only
    #[arg(long)]
    plain_http: bool,
    /// Allow --plain-http beyond loopback
    #[arg(long)]
    force_plain_http: bool,
    /// One TTL for the compute and network classes, such as 600s
    #[arg(long, value_name = "DURATION")]
    ttl: Option<String>,
    /// Share state among replicas through Valkey or Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Forward everything, and report what the cache would have answered
    #[arg(long)]
    shadow: bool,
    /// text or json [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    /// error, warn, info, debug or trace [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

impl Settings {
    pub(super) fn load(&self) -> Result<Config, StartError> {
        let switch = |is_on: bool| is_on.then_some("true");
        let flags = [
            ("listen", self.listen.as_deref()),
            ("admin_listen", self.admin_listen.as_deref()),
            ("connect_listen", self.connect_listen.as_deref()),
            ("cloud", self.cloud.as_deref()),
            ("upstream", self.upstream.as_deref()),
            ("upstream_ca", self.upstream_ca.as_deref()),
            ("public_url", self.public_url.as_deref()),
            ("tls_cert", self.tls_cert.as_deref()),
            ("tls_key", self.tls_key.as_deref()),
            ("state_dir", self.state_dir.as_deref()),
            ("plain_http", switch(self.plain_http)),
            ("force_plain_http", switch(self.force_plain_http)),
            ("ttl", self.ttl.as_deref()),
            ("redis", self.redis.as_deref()),
            ("shadow", switch(self.shadow)),
            ("log.format", self.log_format.as_deref()),
            ("log.level", self.log_level.as_deref()),
        ];
        let variables = std::env::vars_os()
            .map(|(name, text)| (name.to_string_lossy().into_owned(), text.to_string_lossy().into_owned()));
        let mut overrides = Override::from_variables(variables)?;
        let flag = |key: &str| format!("--{}", key.replace(['_', '.'], "-"));
        overrides.extend(flags.into_iter().filter_map(|(key, text)| Some(Override::new(flag(key), key, text?))));
        Config::load(self.config.as_deref(), &overrides)
    }
}
