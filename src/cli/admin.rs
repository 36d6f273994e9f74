//! A client of a running proxy's admin port.

use http::header;
use serde::de::DeserializeOwned;
use tower::BoxError;

use super::{
    remote::{Remote, authorization},
    terminal::{Format, printable},
};
use crate::{Origin, arm::error::ArmError};

const TOKEN_VARIABLE: &str = "ARMCACHE_ADMIN_TOKEN";

#[derive(Debug, clap::Args)]
#[command(after_help = format!("From beyond loopback, the proxy's admin_token is read from {TOKEN_VARIABLE}."))]
pub(super) struct Admin {
    /// The proxy's admin port
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:9464")]
    admin: Origin,
    /// How to print the answer
    #[arg(long, short, value_enum, default_value_t = Format::Table)]
    pub(super) output: Format,
}

impl Admin {
    pub(super) async fn get<T: DeserializeOwned>(&self, target: &str) -> Result<T, BoxError> {
        let mut remote = Remote::new(self.admin.clone(), None)?;
        // In clear if need be: the admin port has no TLS, and its token opens nothing at Azure.
        remote.headers.extend(authorization(TOKEN_VARIABLE)?.map(|token| (header::AUTHORIZATION, token)));
        let response = remote.get(target, None).await;
        let response = response.map_err(|error| format!("{error}; start the proxy, or check --admin"))?;
        let elsewhere = || format!("{} did not answer as armcache's admin port does; check --admin", self.admin);
        if response.status().is_success() {
            return Ok(serde_json::from_slice(response.body()).map_err(|_| elsewhere())?);
        }
        let ArmError { code, message, .. } = ArmError::parse(response.body());
        Err(match code.as_deref().filter(|_| !response.headers().contains_key("cache-status")) {
            Some("Forbidden") => format!("call from loopback, or set {TOKEN_VARIABLE} to the proxy's admin_token"),
            Some("NoTrial") => printable(&message.unwrap_or_default()),
            _ => elsewhere(),
        }
        .into())
    }
}
