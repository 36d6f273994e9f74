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
    /// Keep Resource Manager's own name, and use HTTPS_PROXY (the default for cluster-autoscaler, and the only way
    /// for capz, terraform, prometheus and ansible)
    #[arg(long)]
    same_name: bool,
    /// Make the proxy the client's endpoint (the default for the others)
    #[arg(long, conflicts_with = "same_name")]
    own_endpoint: bool,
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
    Prometheus,
    Ansible,
}

impl Client {
    /// The others have no endpoint setting, or take the audience of their tokens from it.
    fn takes_an_endpoint(self) -> bool {
        !matches!(self, Self::Capz | Self::Terraform | Self::Prometheus | Self::Ansible)
    }

    /// What its recipe is known to suit.
    fn versions(self, keeps_name: bool) -> &'static str {
        match self {
            Self::CloudProviderAzure => "Written for version 1.36.",
            Self::ClusterAutoscaler if keeps_name => "Suits every version. AZURE_ENABLE_VMSS_ETAG is read from 1.35.1.",
            Self::ClusterAutoscaler => {
                "NOT for versions 1.35.0 to 1.36.1, which fall back to old api-versions and can then shrink a scale set."
            }
            Self::AzurediskCsi => "Written for the driver's source of August 2026.",
            Self::Karpenter => "Written from its source at commit 352646f.",
            Self::Aso => "Written from the manual of version 2.",
            Self::Capz => "Written from its source at commit 69ec3a4.",
            Self::Az => "Written for version 2.91.",
            Self::Terraform => "Written for azurerm 4.74.",
            Self::Python => "Written for azure-mgmt-compute 39 and azure-mgmt-network 33.",
            Self::Prometheus => "Written for version 2.42.",
            Self::Ansible => "Written for azure.azcollection 3.12.",
        }
    }
}

pub(super) fn run(args: &Args) -> Result<(), BoxError> {
    let (client, config) = (args.client, args.settings.load()?);
    if args.own_endpoint && !client.takes_an_endpoint() {
        return Err(format!("{client} works only by Resource Manager's own name; leave out --own-endpoint").into());
    }
    let prefers_name = client == Client::ClusterAutoscaler || !client.takes_an_endpoint();
    let keeps_name = args.same_name || (prefers_name && !args.own_endpoint);
    let way = WayIn::new(&config, keeps_name, args.ca.as_deref())?;
    if !way.endpoint.is_tls() && !matches!(client, Client::CloudProviderAzure | Client::AzurediskCsi) {
        return Err(format!("{client} sends tokens over TLS only; turn plain_http off, or use --same-name").into());
    }

    let mut sheet = Sheet::default();
    sheet.note(&format!("Settings for {client}, to reach Resource Manager through armcache at {}", way.address()));
    sheet.note(client.versions(keeps_name));
    way.to_do.iter().for_each(|step| sheet.note(step));
    match client {
        Client::CloudProviderAzure => kubernetes::cloud_provider(&mut sheet, &way),
        Client::ClusterAutoscaler => kubernetes::autoscaler(&mut sheet, &way),
        Client::AzurediskCsi => kubernetes::disk_driver(&mut sheet, &way),
        Client::Karpenter => kubernetes::karpenter(&mut sheet, &way),
        Client::Aso => kubernetes::service_operator(&mut sheet, &way),
        Client::Capz => kubernetes::cluster_api(&mut sheet, &way),
        Client::Az => workstation::az(&mut sheet, &way),
        Client::Terraform => workstation::terraform(&mut sheet, &way),
        Client::Python => workstation::python(&mut sheet, &way),
        Client::Prometheus => workstation::prometheus(&mut sheet, &way),
        Client::Ansible => workstation::ansible(&mut sheet, &way),
    }
    Ok(write!(io::stdout(), "{sheet}")?)
}
