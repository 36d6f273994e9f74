//! A node's IP addresses, from the lists of NICs and public IPs.

use ahash::AHashMap;
use serde::{Deserialize, Serialize};

use super::{
    indexes::Index,
    machines::{Machine, Reference},
    problem::Problem,
    reader::Reader,
    resource_group::Target,
};
use crate::arm::digest::Digest;

/// The primary address comes first.
#[derive(Default, Serialize)]
pub(super) struct Addresses {
    #[serde(rename = "privateIPs")]
    private: Vec<String>,
    #[serde(rename = "publicIPs")]
    public: Vec<String>,
}

/// A list of NICs or of public IPs, by id.
struct Holders(AHashMap<Digest, Held>);

#[derive(Clone, Default)]
struct Held {
    addresses: Vec<String>,
    /// The ids of a NIC's public IPs.
    public_ips: Vec<String>,
}

/// A NIC or a public IP.
#[derive(Deserialize)]
struct Holder {
    id: String,
    properties: Option<Properties>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    ip_address: Option<String>,
    ip_configurations: Option<Vec<Configuration>>,
}

#[derive(Deserialize)]
struct Configuration {
    properties: Option<ConfigurationProperties>,
}

#[derive(Deserialize)]
struct ConfigurationProperties {
    primary: Option<bool>,
    #[serde(rename = "privateIPAddress")]
    private: Option<String>,
    #[serde(rename = "publicIPAddress")]
    public: Option<Reference>,
}

impl From<Holder> for Held {
    fn from(holder: Holder) -> Self {
        let Properties { ip_address, ip_configurations } = holder.properties.unwrap_or_default();
        let mut configurations: Vec<_> =
            ip_configurations.into_iter().flatten().filter_map(|it| it.properties).collect();
        configurations.sort_by_key(|configuration| configuration.primary != Some(true));
        let mut held = Self { addresses: Vec::from_iter(ip_address), public_ips: Vec::new() };
        for configuration in configurations {
            held.addresses.extend(configuration.private);
            held.public_ips.extend(configuration.public.and_then(|public| public.id));
        }
        held
    }
}

impl Index for Holders {
    type Member = Holder;

    fn new(members: Vec<Holder>) -> Self {
        Self(members.into_iter().map(|holder| (Digest::of_id(&holder.id), holder.into())).collect())
    }

    fn weight(&self) -> usize {
        let texts = self.0.values().flat_map(|held| held.addresses.iter().chain(&held.public_ips));
        self.0.capacity() * size_of::<(Digest, Held)>() + texts.map(|text| text.len() + 96).sum::<usize>()
    }
}

impl Addresses {
    pub(super) async fn of(reader: &Reader, machine: &Machine) -> Result<Self, Problem> {
        let mut addresses = Self::default();
        for interface in &machine.interfaces {
            let held = held_by(reader, interface, "networkInterfaces").await?;
            addresses.private.extend(held.addresses);
            for public_ip in &held.public_ips {
                addresses.public.extend(held_by(reader, public_ip, "publicIPAddresses").await?.addresses);
            }
        }
        Ok(addresses)
    }
}

async fn held_by(reader: &Reader, id: &str, kind: &str) -> Result<Held, Problem> {
    let targets = Target::of_network_resource(id, kind);
    let (list, own) = targets.ok_or_else(|| Problem::malformed(id, "it is not a resource id"))?;
    match reader.list::<Holders>(&list).await?.0.get(&Digest::of_id(id)) {
        Some(held) => Ok(held.clone()),
        // The list may be older than the VM.
        None => Ok(reader.member::<Holder>(&own).await?.map(Held::from).unwrap_or_default()),
    }
}
