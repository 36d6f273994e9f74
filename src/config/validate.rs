//! Checks what a setting's type cannot: ranges, and settings that depend on each other.

use std::time::Duration;

use bytesize::ByteSize;
use rustls::pki_types::ServerName;

use super::{Limits, Secret};
use crate::{Config, Origin, StartError};

impl Config {
    /// Refuses settings that are unsafe or cannot work.
    pub fn validate(&self) -> Result<(), StartError> {
        let upstream = self.upstream_origin();
        require(
            upstream.is_tls() || upstream.is_loopback(),
            "upstream",
            "http:// is for loopback only, since tokens would cross the network in clear",
        )?;
        require(
            !self.plain_http || self.force_plain_http || self.listen.ip().is_loopback(),
            "plain_http",
            "would take tokens in clear beyond loopback; listen on loopback, or set force_plain_http",
        )?;
        require(self.tls_cert.is_some() == self.tls_key.is_some(), "tls_cert and tls_key", "give both or neither")?;
        require(
            self.admin_token.as_ref().is_none_or(|token| !token.expose().trim().is_empty()),
            "admin_token",
            "is empty",
        )?;
        for (key, secret) in [("admin_token", &self.admin_token), ("redis", &self.redis)] {
            require(
                !secret.as_ref().is_some_and(Secret::is_placeholder),
                key,
                "is the placeholder that check-config prints for a secret; put the real value back",
            )?;
        }
        require(
            !self.shadow || self.redis.is_none(),
            "shadow",
            "cannot be used with redis: a trial must not change what other replicas serve",
        )?;
        require(
            self.log.level.parse::<tracing::Level>().is_ok(),
            "log.level",
            "expected error, warn, info, debug or trace",
        )?;
        require(
            self.cache.max_size >= ByteSize::kib(64),
            "cache.max_size",
            "must be at least 64 KiB; to store nothing, set the TTLs to \"0s\"",
        )?;
        for name in &self.tls_names {
            require(
                ServerName::try_from(name.as_str()).is_ok(),
                "tls_names",
                &format!("{name:?} is not a host name or an IP address"),
            )?;
        }
        for rule in &self.rules {
            require(
                rule.client.is_some() || rule.principal.is_some(),
                "rules",
                "each rule needs a client or a principal",
            )?;
            require(
                rule.max_ttl.is_some() || rule.min_ttl.is_some() || rule.client_rules.is_some(),
                "rules",
                "each rule needs max_ttl, min_ttl or client_rules",
            )?;
            require(
                rule.min_ttl.zip(rule.max_ttl).is_none_or(|(min, max)| min <= max),
                "rules",
                "min_ttl is above max_ttl",
            )?;
        }
        self.tunnel_origins()?;
        self.limits.validate()
    }

    /// What the CONNECT listener tunnels untouched: the login host, and `tunnel_hosts`.
    pub(crate) fn tunnel_origins(&self) -> Result<Vec<Origin>, StartError> {
        let hosts = std::iter::once(self.cloud.login_host()).chain(self.tunnel_hosts.iter().map(|host| host.trim()));
        let origin = |host: &str| {
            let origin = format!("https://{host}").parse().ok().filter(|_| !host.contains('*'));
            origin.ok_or_else(|| StartError::new("tunnel_hosts", format!("{host:?} is not a host or host:port")))
        };
        hosts.map(origin).collect()
    }
}

impl Limits {
    fn validate(&self) -> Result<(), StartError> {
        for (key, timeout) in [
            ("limits.idle_timeout", self.idle_timeout),
            ("limits.request_timeout", self.request_timeout),
            ("limits.read_timeout", self.read_timeout),
            ("limits.write_timeout", self.write_timeout),
            ("limits.list_timeout", self.list_timeout),
            ("limits.drain_timeout", self.drain_timeout),
        ] {
            require(!timeout.is_zero() && timeout <= Duration::from_hours(24), key, "must be above 0 and at most 24h")?;
        }
        for (key, count) in [("limits.connections", self.connections), ("limits.waiters", self.waiters)] {
            require((1..=10_000_000).contains(&count), key, "must be from 1 to 10000000")?;
        }
        for (key, size) in [("limits.url", self.url), ("limits.headers", self.headers)] {
            require((ByteSize::kib(1)..=ByteSize::mib(1)).contains(&size), key, "must be from 1 KiB to 1 MiB")?;
        }
        Ok(())
    }
}

fn require(holds: bool, key: &str, cause: &str) -> Result<(), StartError> {
    if holds { Ok(()) } else { Err(StartError::new(key, cause)) }
}
