//! Controllers that run in a cluster. All are written in Go, and get their files from a ConfigMap.

use serde_json::{Value, json};

use super::{
    sheet::{Sheet, literal, shell},
    way_in::WayIn,
};

const MOUNT: &str = "/etc/armcache";
const ENVIRONMENT_FILE: &str = "environment.json";
const SHARED_SECRET: &str = "azure-cloud-provider";
const OWN_SECRET: &str = "azure-cloud-provider-armcache";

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

pub(super) fn cloud_provider(sheet: &mut Sheet, way: &WayIn) {
    azclient_pod("cloud-controller-manager").print(sheet, way);
    cloud_config(sheet, way);
}

pub(super) fn autoscaler(sheet: &mut Sheet, way: &WayIn) {
    sheet
        .note("The container has the name that its chart gives it. In its example manifests it is cluster-autoscaler.");
    let cloud = if way.https_proxy.is_some() {
        way.facts.go_name
    } else {
        sheet.note("Its chart passes no --cloud-config: mount the cloud config, and add that flag.");
        "AzureStackCloud"
    };
    // A scale-up writes an absolute capacity, so one based on an old read could shrink the set.
    let variables = vec![("ARM_CLOUD", cloud.into()), ("AZURE_ENABLE_VMSS_ETAG", "true".into())];
    Pod { variables, ..azclient_pod("azure-cluster-autoscaler") }.print(sheet, way);
    cloud_config(sheet, way);
}

pub(super) fn disk_driver(sheet: &mut Sheet, way: &WayIn) {
    sheet.note("This is for the csi-azuredisk-controller Deployment. Leave the cloud value of its chart as it is.");
    if way.https_proxy.is_none() {
        sheet.note(&format!("If the Secret kube-system/{SHARED_SECRET} exists, the driver ignores azure.json."));
        sheet.note("Its node plugins read that Secret too, so the controller gets a copy. Making it takes jq.");
        sheet.note(&format!("Set the chart's controller.cloudConfigSecretName to {OWN_SECRET}."));
        copy_secret(sheet);
    }
    azclient_pod("azuredisk").print(sheet, way);
    cloud_config(sheet, way);
}

fn copy_secret(sheet: &mut Sheet) {
    sheet.block("sh", "copy the cloud config's Secret, if there is one; again whenever it changes");
    sheet.code(format!(
        r#"armcache_config=$(kubectl get secret {SHARED_SECRET} --namespace kube-system \
  --ignore-not-found --output 'jsonpath={{.data.cloud-config}}')
if [ -n "$armcache_config" ]; then
  armcache_config=$(printf %s "$armcache_config" | base64 -d | jq {merge}) &&
    printf %s "$armcache_config" |
    kubectl create secret generic {OWN_SECRET} --namespace kube-system \
      --from-file=cloud-config=/dev/stdin --dry-run=client --output yaml | kubectl apply --filename -
fi
unset armcache_config"#,
        merge = shell(format!(". + {}", stack_keys())),
    ));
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

fn cloud_config(sheet: &mut Sheet, way: &WayIn) {
    if way.https_proxy.is_none() {
        sheet.block("json", "merge into a cloud config (azure.json) that only this controller reads");
        sheet.code(format!("{:#}", stack_keys()));
    }
}

/// The environment file is read only under Azure Stack's name, whose old api-versions must be turned off again.
fn stack_keys() -> Value {
    json!({ "cloud": "AzureStackCloud", "disableAzureStackCloud": true })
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
