//! The Azure clouds and their hosts.

use http::uri::{Authority, Scheme};
use serde::{Deserialize, Serialize};

use super::origin::Origin;

/// An Azure cloud. Parses from our names and the SDKs', in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", rename_all = "lowercase")]
pub enum Cloud {
    /// The global cloud.
    #[default]
    Public,
    /// Azure US Government.
    UsGov,
    /// Azure operated by 21Vianet.
    China,
}

impl Cloud {
    /// Every cloud.
    pub const ALL: [Self; 3] = [Self::Public, Self::UsGov, Self::China];

    /// The host name of this cloud's Resource Manager.
    pub fn arm_host(self) -> &'static str {
        match self {
            Self::Public => "management.azure.com",
            Self::UsGov => "management.usgovcloudapi.net",
            Self::China => "management.chinacloudapi.cn",
        }
    }

    /// Where this cloud's Resource Manager is.
    pub fn origin(self) -> Origin {
        Origin { scheme: Scheme::HTTPS, authority: Authority::from_static(self.arm_host()) }
    }

    /// The host that issues this cloud's tokens.
    pub fn login_host(self) -> &'static str {
        match self {
            Self::Public => "login.microsoftonline.com",
            Self::UsGov => "login.microsoftonline.us",
            Self::China => "login.chinacloudapi.cn",
        }
    }
}

impl std::str::FromStr for Cloud {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let spelling = name.trim().to_ascii_lowercase().replace(['_', '-'], "");
        let spelling = spelling.strip_prefix("azure").unwrap_or(&spelling);
        match spelling {
            "public" | "cloud" | "publiccloud" => Ok(Self::Public),
            "usgov" | "usgovcloud" | "usgovernment" | "usgovernmentcloud" | "government" => Ok(Self::UsGov),
            "china" | "chinacloud" => Ok(Self::China),
            _ => Err(format!("unknown cloud {name:?}, expected public, usgov or china")),
        }
    }
}

impl TryFrom<String> for Cloud {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}
