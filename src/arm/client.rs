//! Client families: a bounded label made from `User-Agent`.

use std::{sync::LazyLock, time::Duration};

use aho_corasick::AhoCorasick;
use serde::{Deserialize, Serialize};
use strum::{EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// The program behind a request, as far as its `User-Agent` tells.
///
/// Products come before the SDKs they are built on, and the first that matches wins.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    Serialize,
    EnumCount,
    EnumString,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[serde(try_from = "String", into = "&str")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[allow(missing_docs, reason = "each variant is a product's name")]
pub enum ClientFamily {
    ClusterAutoscaler,
    AzurediskCsi,
    AzurefileCsi,
    Karpenter,
    Capz,
    Aso,
    CloudProviderAzure,
    Terraform,
    Prometheus,
    Az,
    Ansible,
    Python,
    Go,
    Other,
}

const SIGNS: &[(&str, ClientFamily)] = &[
    ("cluster-autoscaler", ClientFamily::ClusterAutoscaler),
    ("disk.csi.azure.com", ClientFamily::AzurediskCsi),
    ("file.csi.azure.com", ClientFamily::AzurefileCsi),
    ("karpenter", ClientFamily::Karpenter),
    ("cluster-api-provider", ClientFamily::Capz),
    ("aso-controller", ClientFamily::Aso),
    ("kubernetes-cloudprovider", ClientFamily::CloudProviderAzure),
    ("cloud-provider-azure", ClientFamily::CloudProviderAzure),
    ("terraform", ClientFamily::Terraform),
    ("prometheus", ClientFamily::Prometheus),
    ("azurecli", ClientFamily::Az),
    ("ansible", ClientFamily::Ansible),
    ("azsdk-python", ClientFamily::Python),
    ("azsdk-go", ClientFamily::Go),
    ("azure-sdk-for-go", ClientFamily::Go),
];

impl ClientFamily {
    pub(crate) fn of(user_agent: &[u8]) -> Self {
        static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
            AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .build(SIGNS.iter().map(|(sign, _)| sign))
                .expect("a few short patterns fit any automaton")
        });
        let found = FINDER.find_iter(user_agent).map(|sign| SIGNS[sign.pattern()].1);
        found.min().unwrap_or(Self::Other)
    }

    /// Whether it calls ARM through cloud-provider-azure's library, whose ways are known.
    ///
    /// That library has 100 transports, and frees one as soon as an answer's head has come.
    pub(crate) fn uses_azclient(self) -> bool {
        matches!(self, Self::AzurediskCsi | Self::AzurefileCsi | Self::CloudProviderAzure)
    }

    /// Whether it waits several seconds after a 429, however short the `Retry-After`.
    pub(crate) fn retries_slowly(self) -> bool {
        self.uses_azclient() || self == Self::ClusterAutoscaler
    }

    /// How often it polls when ARM sends no `Retry-After`, if its library fixes that.
    pub(crate) fn poll_interval(self) -> Option<Duration> {
        self.uses_azclient().then_some(Duration::from_secs(5))
    }
}

impl TryFrom<String> for ClientFamily {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let known = <Self as VariantNames>::VARIANTS;
        name.trim().parse().map_err(|_| format!("unknown client {name:?}, expected one of {}", known.join(", ")))
    }
}
