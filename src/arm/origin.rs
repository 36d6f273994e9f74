//! The scheme and authority that links are matched against and rewritten to.

use std::{fmt, net::IpAddr, str::FromStr};

use http::uri::{Authority, Scheme, Uri};
use serde::{Deserialize, Serialize};

/// An `http` or `https` URL with no path, query or user.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Origin {
    pub(crate) scheme: Scheme,
    pub(crate) authority: Authority,
}

impl Origin {
    /// The host, an IPv6 address without its brackets.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    /// The port, the scheme's own if none is given.
    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_tls() { 443 } else { 80 })
    }

    /// Whether the scheme is `https`.
    pub fn is_tls(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    /// Whether the host is `localhost` or a loopback address.
    pub fn is_loopback(&self) -> bool {
        let host = self.host();
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// What follows this origin in `link`, byte for byte. `None` if it leads elsewhere.
    pub(crate) fn strip<'a>(&self, link: &'a str) -> Option<&'a str> {
        let start = link.find("://")? + "://".len();
        let length = link[start..].find(['/', '?', '#']);
        let (origin, rest) = link.split_at(length.map_or(link.len(), |length| start + length));
        self.is_same(&origin.parse().ok()?).then_some(rest)
    }

    /// Equal but for letter case and a default port.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.scheme == other.scheme && self.host().eq_ignore_ascii_case(other.host()) && self.port() == other.port()
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        if url.contains('@') {
            return Err("a URL here must not hold a user or password".into());
        }
        let wrong = || format!("{url:?} is not a URL such as https://host or https://host:port");
        let parts = url.trim().parse::<Uri>().map_err(|_| wrong())?.into_parts();
        let (scheme, authority) = parts.scheme.zip(parts.authority).ok_or_else(wrong)?;
        let bare = parts.path_and_query.is_none_or(|rest| rest == "/");
        let port_is_valid = authority.port().is_some() || authority.as_str() == authority.host();
        let known = scheme == Scheme::HTTP || scheme == Scheme::HTTPS;
        (bare && known && port_is_valid && !authority.host().is_empty())
            .then_some(Self { scheme, authority })
            .ok_or_else(wrong)
    }
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        url.parse()
    }
}

impl From<Origin> for String {
    fn from(origin: Origin) -> Self {
        origin.to_string()
    }
}

impl From<&Origin> for Uri {
    fn from(origin: &Origin) -> Self {
        origin.to_string().parse().expect("an origin is a URL")
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority)
    }
}

#[cfg(test)]
mod tests;
