//! How a client reaches a proxy that has these settings.

use std::{net::SocketAddr, path::Path};

use tower::BoxError;

use super::cloud_facts::CloudFacts;
use crate::{Cloud, Config, Origin};

const SUGGESTED_CONNECT_PORT: u16 = 8080;

pub(super) struct WayIn {
    /// The URL that the client takes for Resource Manager.
    pub(super) endpoint: Origin,
    /// The CONNECT listener, in same-name mode.
    pub(super) https_proxy: Option<Origin>,
    /// The CA to trust beside the public roots.
    pub(super) ca: Option<String>,
    pub(super) cloud: Cloud,
    pub(super) facts: CloudFacts,
    /// What the operator must still set up.
    pub(super) to_do: Vec<String>,
}

impl WayIn {
    pub(super) fn new(config: &Config, keeps_name: bool, ca: Option<&Path>) -> Result<Self, BoxError> {
        let mut to_do = Vec::new();
        let (endpoint, https_proxy) = match keeps_name {
            true => (arm_name(config), Some(connect_url(config, &mut to_do)?)),
            false => (data_url(config, &mut to_do)?, None),
        };
        let ca = if endpoint.is_tls() { trusted_ca(config, ca, &mut to_do)? } else { None };
        Ok(Self { endpoint, https_proxy, ca, cloud: config.cloud, facts: CloudFacts::of(config.cloud), to_do })
    }

    /// Where the client's connections go.
    pub(super) fn address(&self) -> &Origin {
        self.https_proxy.as_ref().unwrap_or(&self.endpoint)
    }

    /// `NO_PROXY`: `hosts`, and the cloud's other services, which the CONNECT listener would refuse.
    pub(super) fn no_proxy<'a>(&self, hosts: impl IntoIterator<Item = &'a str>) -> String {
        let CloudFacts { storage_domain, vault_domain, registry_domain, graph_host, .. } = self.facts;
        let services = [storage_domain, vault_domain, registry_domain, graph_host];
        // Each name exempts all names under it too.
        let arm = self.endpoint.host().to_ascii_lowercase();
        hosts.into_iter().chain(services).filter(|host| !arm.ends_with(host)).collect::<Vec<_>>().join(",")
    }

    /// Tokens are for Resource Manager, whatever the endpoint.
    pub(super) fn audience(&self) -> String {
        format!("https://{}/", self.cloud.arm_host())
    }

    pub(super) fn login(&self) -> String {
        format!("https://{}/", self.cloud.login_host())
    }
}

/// Go sends nothing for loopback through `HTTPS_PROXY`, so such an upstream goes by the cloud's name.
fn arm_name(config: &Config) -> Origin {
    config.upstream.clone().filter(|upstream| !upstream.is_loopback()).unwrap_or_else(|| config.cloud.origin())
}

fn data_url(config: &Config, to_do: &mut Vec<String>) -> Result<Origin, BoxError> {
    if let Some(url) = &config.public_url {
        return Ok(url.clone());
    }
    let (listen, scheme) = (config.listen, if config.plain_http { "http" } else { "https" });
    let name = config.tls_names.first().filter(|_| !listen.ip().is_loopback());
    let url = url_of("listen", scheme, listen, name.map(String::as_str), to_do)?;
    if url.is_tls() && !url.is_loopback() && name.is_none() && config.tls_cert.is_none() {
        to_do.push(format!("First start the proxy with --public-url {url}, or its certificate will lack that name."));
    }
    Ok(url)
}

fn connect_url(config: &Config, to_do: &mut Vec<String>) -> Result<Origin, BoxError> {
    let listen = config.connect_listen.unwrap_or_else(|| {
        let suggested = SocketAddr::new(config.listen.ip(), SUGGESTED_CONNECT_PORT);
        to_do.push(format!("First turn on same-name mode: start the proxy with --connect-listen {suggested}"));
        suggested
    });
    let name = config.public_url.as_ref().map(Origin::host).or(config.tls_names.first().map(String::as_str));
    url_of("connect_listen", "http", listen, name.filter(|_| listen.ip().is_unspecified()), to_do)
}

/// The URL of a listener, by `name` if it has one.
fn url_of(
    key: &str,
    scheme: &str,
    listen: SocketAddr,
    name: Option<&str>,
    to_do: &mut Vec<String>,
) -> Result<Origin, BoxError> {
    if listen.port() == 0 {
        return Err(format!("{key}: port 0 is chosen at start; give the address that `armcache serve` printed").into());
    }
    let host = match name {
        Some(name) => name.to_owned(),
        None if listen.ip().is_unspecified() => {
            to_do.push("For clients on other machines, give --public-url to both serve and connect.".into());
            "localhost".into()
        }
        None => listen.ip().to_string(),
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Ok(format!("{scheme}://{host}:{}", listen.port()).parse::<Origin>()?)
}

fn trusted_ca(config: &Config, given: Option<&Path>, to_do: &mut Vec<String>) -> Result<Option<String>, BoxError> {
    let file = match given {
        Some(file) => std::path::absolute(file).map_err(|error| format!("--ca: {error}"))?,
        None if config.tls_cert.is_some() => {
            to_do.push("If tls_cert is from a private CA, run this command again with --ca FILE.".into());
            return Ok(None);
        }
        None => {
            let file = config.ca_file()?;
            if !file.exists() {
                to_do.push("The CA does not exist yet: armcache serve makes it at its first start.".into());
            }
            file
        }
    };
    let text = file.to_str().ok_or_else(|| format!("{}: the CA's path must be UTF-8", file.display()))?;
    Ok(Some(text.to_owned()))
}
