//! Controllers that run in a cluster. All are written in Go, and get their files from a ConfigMap.

use serde_json::{Value, json};

use super::{
    sheet::{Sheet, literal, shell},
    way_in::WayIn,
};
use crate::{
    arm::types::{SCALE_SET, SCALE_SET_VM, TypeId, VM},
    config::TtlConfig,
};

const MOUNT: &str = "/etc/armcache";
const ENVIRONMENT_FILE: &str = "environment.json";
const LEAST_GRACE_SECONDS: u64 = 120;

/// What one controller's pod needs.
#[derive(Default)]
struct Pod<'a> {
    namespace: &'a str,
    container: &'a str,
    /// Whether it takes its endpoint from `AZURE_ENVIRONMENT_FILEPATH`.
    reads_environment_file: bool,
    variables: Vec<(&'a str, String)>,
    /// Further hosts that it calls, for `NO_PROXY`.
    direct: &'a [&'a str],
}

pub(super) fn cloud_provider(sheet: &mut Sheet, way: &WayIn, ttl: &TtlConfig) {
    azclient_pod("cloud-controller-manager").print(sheet, way);
    // A young Node is deleted if a cached list lacks its VM.
    let ttls = [VM, SCALE_SET, SCALE_SET_VM].into_iter().filter_map(TypeId::named).map(|kind| ttl.of(kind).as_secs());
    let grace = ttls.map(|seconds| seconds.saturating_mul(2)).fold(LEAST_GRACE_SECONDS, u64::max);
    cloud_config(sheet, way, &[("nodeInstanceNotFoundGracePeriodInSeconds", grace.into())]);
}

pub(super) fn autoscaler(sheet: &mut Sheet, way: &WayIn) {
    let cloud = if way.https_proxy.is_some() { way.facts.go_name } else { "AzureStackCloud" };
    // A scale-up writes an absolute capacity, so one based on an old read could shrink the set.
    let variables = vec![("ARM_CLOUD", cloud.into()), ("AZURE_ENABLE_VMSS_ETAG", "true".into())];
    Pod { variables, ..azclient_pod("cluster-autoscaler") }.print(sheet, way);
    cloud_config(sheet, way, &[]);
}

pub(super) fn disk_driver(sheet: &mut Sheet, way: &WayIn) {
    sheet.note("This is for the csi-azuredisk-controller Deployment. Leave the cloud value of its chart as it is.");
    azclient_pod("azuredisk").print(sheet, way);
    cloud_config(sheet, way, &[]);
}

pub(super) fn karpenter(sheet: &mut Sheet, way: &WayIn) {
    if way.https_proxy.is_none() {
        sheet.note("Remove ARM_CLOUD from the pod: Karpenter refuses it beside an environment file.");
        sheet.note("With any endpoint but the public one, live price updates stop. --same-name keeps them.");
    }
    Pod { direct: &["prices.azure.com"], ..azclient_pod("controller") }.print(sheet, way);
}

pub(super) fn service_operator(sheet: &mut Sheet, way: &WayIn) {
    Pod { namespace: "azureserviceoperator-system", container: "manager", ..Pod::default() }.print(sheet, way);
    sheet.block("yaml", "merge into the Secret aso-controller-settings, and restart the operator");
    sheet.code("stringData:");
    sheet.code(format!("  AZURE_RESOURCE_MANAGER_ENDPOINT: {}", literal(&way.endpoint)));
    sheet.code(format!("  AZURE_RESOURCE_MANAGER_AUDIENCE: {}", literal(classic_audience(way))));
    sheet.code(format!("  AZURE_AUTHORITY_HOST: {}", literal(way.login())));
}

pub(super) fn cluster_api(sheet: &mut Sheet, way: &WayIn) {
    sheet.note("Change both Deployments: capz-controller-manager and azureserviceoperator-controller-manager.");
    sheet.note("Add to NO_PROXY any workload cluster whose API server has a private name or address.");
    let direct = &[way.facts.public_ip_domain, way.facts.aks_domain];
    Pod { namespace: "capz-system", container: "manager", direct, ..Pod::default() }.print(sheet, way);
}

fn azclient_pod(container: &str) -> Pod<'_> {
    Pod { namespace: "kube-system", container, reads_environment_file: true, ..Pod::default() }
}

/// The environment file is read only under Azure Stack's name, whose old api-versions must be turned off again.
fn cloud_config(sheet: &mut Sheet, way: &WayIn, safety: &[(&str, Value)]) {
    let stack = [("cloud", "AzureStackCloud".into()), ("disableAzureStackCloud", true.into())];
    let keys = stack.iter().filter(|_| way.https_proxy.is_none()).chain(safety);
    let keys: serde_json::Map<_, _> = keys.map(|(key, value)| (key.to_string(), value.clone())).collect();
    if !keys.is_empty() {
        sheet.block("json", "merge into a cloud config (azure.json) that only this controller reads");
        sheet.code(format!("{:#}", Value::Object(keys)));
    }
}

/// What the file leaves out falls back to the public cloud.
fn environment(way: &WayIn) -> Value {
    json!({
        "name": way.facts.go_name,
        "resourceManagerEndpoint": format!("{}/", way.endpoint),
        "activeDirectoryEndpoint": way.login(),
        "tokenAudience": way.audience(),
        "serviceManagementEndpoint": classic_audience(way),
        "storageEndpointSuffix": way.facts.storage_domain,
        "keyVaultDNSSuffix": way.facts.vault_domain,
        "containerRegistryDNSSuffix": way.facts.registry_domain,
        "resourceManagerVMDNSSuffix": way.facts.public_ip_domain,
    })
}

fn classic_audience(way: &WayIn) -> String {
    format!("https://management.{}/", way.facts.storage_domain)
}

impl Pod<'_> {
    fn print(mut self, sheet: &mut Sheet, way: &WayIn) {
        if way.address().is_loopback() {
            sheet.note("A pod reaches this address only if the proxy is its sidecar, or both use the host network.");
        }
        let mut files = Vec::new();
        if let Some(ca) = &way.ca {
            files.push(format!("--from-file=ca.pem={}", shell(ca)));
            self.variables.push(("SSL_CERT_DIR", format!("{MOUNT}:/etc/ssl/certs")));
        }
        if let Some(proxy) = &way.https_proxy {
            let cluster = ["$(KUBERNETES_SERVICE_HOST)", ".svc", ".cluster.local"];
            let direct = way.no_proxy(cluster.iter().chain(self.direct).copied());
            self.variables.extend([("HTTPS_PROXY", proxy.to_string()), ("NO_PROXY", direct)]);
        } else if self.reads_environment_file {
            files.push(format!("--from-literal={ENVIRONMENT_FILE}={}", shell(format!("{:#}", environment(way)))));
            self.variables.push(("AZURE_ENVIRONMENT_FILEPATH", format!("{MOUNT}/{ENVIRONMENT_FILE}")));
        }

        let config_map = format!("armcache-{}", self.container);
        if !files.is_empty() {
            sheet.block("sh", "create the files that the pod mounts");
            sheet.code(format!("kubectl create configmap {config_map} --namespace {} \\", self.namespace));
            files.iter().for_each(|file| sheet.code(format!("  {file} \\")));
            sheet.code("  --dry-run=client --output yaml | kubectl apply --filename -");
        }
        if !self.variables.is_empty() {
            self.print_spec(sheet, (!files.is_empty()).then_some(&config_map));
        }
    }

    fn print_spec(&self, sheet: &mut Sheet, config_map: Option<&str>) {
        sheet.block("yaml", "merge into the pod spec");
        sheet.code(format!("containers:\n  - name: {}\n    env:", self.container));
        for (name, value) in &self.variables {
            sheet.code(format!("      - name: {name}\n        value: {}", literal(value)));
        }
        if let Some(config_map) = config_map {
            sheet.code(format!("    volumeMounts:\n      - name: armcache\n        mountPath: {MOUNT}"));
            sheet.code(format!("volumes:\n  - name: armcache\n    configMap:\n      name: {config_map}"));
        }
    }
}
