//! `armcache connect`: the settings that point one client at the proxy.

mod cloud_facts;
mod kubernetes;
mod sheet;
mod way_in;
mod workstation;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use clap::ValueEnum;
use tower::BoxError;

use self::{sheet::Sheet, way_in::WayIn};
use super::settings::Settings;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The program to point at the proxy
    #[arg(ignore_case = true)]
    client: Client,
    /// Keep Resource Manager's own name, and use HTTPS_PROXY (terraform and capz always do)
    #[arg(long)]
    same_name: bool,
    /// The CA for the client to trust [default: the proxy's own, or none with --tls-cert]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten, next_help_heading = "The proxy's settings, as for `serve`")]
    settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Client {
    CloudProviderAzure,
    ClusterAutoscaler,
    AzurediskCsi,
    Karpenter,
    Aso,
    Capz,
    Az,
    #[value(aliases = ["tofu", "opentofu"])]
    Terraform,
    Python,
}

pub(super) fn run(args: &Args) -> Result<(), BoxError> {
    let (client, config) = (args.client, args.settings.load()?);
    let keeps_name = args.same_name || matches!(client, Client::Terraform | Client::Capz);
    let way = WayIn::new(&config, keeps_name, args.ca.as_deref())?;
    if !way.endpoint.is_tls() && !matches!(client, Client::CloudProviderAzure | Client::AzurediskCsi) {
        return Err(format!("{client} sends tokens over TLS only; turn plain_http off, or use --same-name").into());
    }

    let mut sheet = Sheet::default();
    sheet.note(&format!("Settings for {client}, to reach Resource Manager through armcache at {}", way.address()));
    way.to_do.iter().for_each(|step| sheet.note(step));
    match client {
        Client::CloudProviderAzure => kubernetes::cloud_provider(&mut sheet, &way, &config.ttl),
        Client::ClusterAutoscaler => kubernetes::autoscaler(&mut sheet, &way),
        Client::AzurediskCsi => kubernetes::disk_driver(&mut sheet, &way),
        Client::Karpenter => kubernetes::karpenter(&mut sheet, &way),
        Client::Aso => kubernetes::service_operator(&mut sheet, &way),
        Client::Capz => kubernetes::cluster_api(&mut sheet, &way),
        Client::Az => workstation::az(&mut sheet, &way),
        Client::Terraform => workstation::terraform(&mut sheet, &way),
        Client::Python => workstation::python(&mut sheet, &way),
    }
    Ok(write!(io::stdout(), "{sheet}")?)
}
