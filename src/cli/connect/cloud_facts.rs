//! What clients call each cloud, and its hosts beside Resource Manager and login.

use crate::Cloud;

pub(super) struct CloudFacts {
    pub(super) go_name: &'static str,
    pub(super) az_name: &'static str,
    pub(super) terraform_name: &'static str,
    pub(super) graph_host: &'static str,
    pub(super) storage_domain: &'static str,
    pub(super) vault_domain: &'static str,
    pub(super) registry_domain: &'static str,
    pub(super) public_ip_domain: &'static str,
    pub(super) aks_domain: &'static str,
}

impl CloudFacts {
    pub(super) fn of(cloud: Cloud) -> Self {
        match cloud {
            Cloud::Public => Self {
                go_name: "AzurePublicCloud",
                az_name: "AzureCloud",
                terraform_name: "public",
                graph_host: "graph.microsoft.com",
                storage_domain: "core.windows.net",
                vault_domain: "vault.azure.net",
                registry_domain: "azurecr.io",
                public_ip_domain: "cloudapp.azure.com",
                aks_domain: "azmk8s.io",
            },
            Cloud::UsGov => Self {
                go_name: "AzureUSGovernmentCloud",
                az_name: "AzureUSGovernment",
                terraform_name: "usgovernment",
                graph_host: "graph.microsoft.us",
                storage_domain: "core.usgovcloudapi.net",
                vault_domain: "vault.usgovcloudapi.net",
                registry_domain: "azurecr.us",
                public_ip_domain: "cloudapp.usgovcloudapi.net",
                aks_domain: "cx.aks.containerservice.azure.us",
            },
            Cloud::China => Self {
                go_name: "AzureChinaCloud",
                az_name: "AzureChinaCloud",
                terraform_name: "china",
                graph_host: "microsoftgraph.chinacloudapi.cn",
                storage_domain: "core.chinacloudapi.cn",
                vault_domain: "vault.azure.cn",
                registry_domain: "azurecr.cn",
                public_ip_domain: "cloudapp.chinacloudapi.cn",
                aks_domain: "cx.prod.service.azk8s.cn",
            },
        }
    }
}
