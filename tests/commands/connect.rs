//! What `connect` prints. tests/clients runs real clients with it.

use std::{collections::HashMap, fs};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BINARY, Ended, assert_has};

const CLIENTS: [&str; 11] = [
    "cloud-provider-azure",
    "cluster-autoscaler",
    "azuredisk-csi",
    "karpenter",
    "aso",
    "capz",
    "az",
    "terraform",
    "python",
    "prometheus",
    "ansible",
];
const BY_NAME_ONLY: [&str; 4] = ["capz", "terraform", "prometheus", "ansible"];

fn connect(args: &[&str], variables: &[(&str, &str)]) -> Ended {
    let mut command = harness::command(BINARY);
    Ended::of(command.arg("connect").args(args).env("HOME", "/nowhere").envs(variables.iter().copied()))
}

fn sheet(args: &[&str]) -> String {
    connect(args, &[]).success()
}

/// The blocks in one language, joined.
fn blocks(sheet: &str, language: &str) -> String {
    let blocks = sheet.split("\n## ").filter(|block| block.starts_with(&format!("{language}: ")));
    blocks.map(|block| block.split_once('\n').unwrap().1).collect()
}

fn pod_variables(sheet: &str) -> HashMap<String, String> {
    let yaml = blocks(sheet, "yaml");
    let lines: Vec<_> = yaml.lines().map(str::trim).collect();
    let variable = |pair: &[&str]| {
        Some((
            pair[0].strip_prefix("- name: ")?.into(),
            serde_json::from_str(pair[1].strip_prefix("value: ")?).unwrap(),
        ))
    };
    lines.windows(2).filter_map(variable).collect()
}

fn cloud_config(sheet: &str) -> Value {
    serde_json::from_str(&blocks(sheet, "json")).unwrap()
}

fn shell(script: &str, home: &TempDir) -> String {
    let mut sh = harness::command("/bin/sh");
    sh.args(["-euc", script]).env("HOME", home.path()).env("PATH", std::env::var_os("PATH").unwrap());
    Ended::of(sh.current_dir(home)).success()
}

/// The environment file, as a shell hands it to kubectl.
fn environment_file(sheet: &str) -> Value {
    let kubectl = r#"kubectl() { [ "$1" = create ] && printf '%s\0' "$@" || cat; }"#;
    let words = shell(&format!("{kubectl}\n{}", blocks(sheet, "sh")), &TempDir::new().unwrap());
    let file = words.split('\0').find_map(|word| word.strip_prefix("--from-literal=environment.json="));
    serde_json::from_str(file.unwrap()).unwrap()
}

#[test]
fn every_client_gets_settings_for_every_cloud_with_no_config_or_ca() {
    for (client, mode) in CLIENTS.into_iter().flat_map(|client| [(client, None), (client, Some("--same-name"))]) {
        for cloud in ["public", "usgov", "china"] {
            let sheet = sheet(&[client, "--cloud", cloud].into_iter().chain(mode).collect::<Vec<_>>());
            let keeps_name = mode.is_some() || client == "cluster-autoscaler" || BY_NAME_ONLY.contains(&client);
            let code: String = ["sh", "yaml", "python"].map(|language| blocks(&sheet, language)).concat();
            assert_has(&code, if keeps_name { "http://127.0.0.1:8080" } else { "https://127.0.0.1:8443" });
            assert_has(&code, "/nowhere/.local/state/armcache/ca.pem");
            assert_has(&sheet, "# The CA does not exist yet");
            assert_eq!(sheet.contains("--connect-listen 127.0.0.1:8080"), keeps_name, "{sheet}");
            for public in ["management.azure.com", "microsoftonline.com", "windows.net", "AzurePublicCloud"] {
                assert!(cloud == "public" || !sheet.contains(public), "{public} in:\n{sheet}");
            }
            Ended::of(harness::command("/bin/sh").args(["-nc", &blocks(&sheet, "sh")])).success();
        }
    }
}

#[test]
fn unknown_client_lists_the_known_ones() {
    let ended = connect(&["pulumi"], &[]);
    assert_eq!(ended.code, Some(2));
    assert_has(&ended.stderr, &CLIENTS.join(", "));
}

#[test]
fn controllers_get_the_proxy_as_endpoint_and_keep_the_audience_of_their_cloud() {
    for client in ["cloud-provider-azure", "cluster-autoscaler", "azuredisk-csi", "karpenter"] {
        let sheet = sheet(&[client, "--own-endpoint", "--cloud", "china", "--public-url", "https://arm.corp.test"]);
        let file = environment_file(&sheet);
        assert_eq!(file["name"], "AzureChinaCloud");
        assert_eq!(file["resourceManagerEndpoint"], "https://arm.corp.test/");
        assert_eq!(file["tokenAudience"], "https://management.chinacloudapi.cn/");
        assert_eq!(file["activeDirectoryEndpoint"], "https://login.chinacloudapi.cn/");
        assert_eq!(pod_variables(&sheet)["AZURE_ENVIRONMENT_FILEPATH"], "/etc/armcache/environment.json");
        if client != "karpenter" {
            let config = cloud_config(&sheet);
            assert_eq!(
                (&config["cloud"], &config["disableAzureStackCloud"]),
                (&json!("AzureStackCloud"), &json!(true))
            );
        }
    }
}

#[test]
fn autoscaler_sends_etags_and_is_warned_off_the_endpoint_recipe() {
    let (usual, own) = (sheet(&["cluster-autoscaler"]), sheet(&["cluster-autoscaler", "--own-endpoint"]));
    assert_eq!(pod_variables(&usual)["ARM_CLOUD"], "AzurePublicCloud");
    assert_eq!(blocks(&usual, "json"), "");
    assert_has(&own, "# NOT for versions 1.35.0 to 1.36.1");
    for sheet in [usual, own] {
        assert_eq!(pod_variables(&sheet)["AZURE_ENABLE_VMSS_ETAG"], "true");
    }
}

#[test]
fn controller_manager_needs_only_the_keys_that_set_its_endpoint() {
    let keys = cloud_config(&sheet(&["cloud-provider-azure", "--ttl", "600s"]));
    assert_eq!(keys, json!({ "cloud": "AzureStackCloud", "disableAzureStackCloud": true }));
    assert_eq!(blocks(&sheet(&["cloud-provider-azure", "--same-name"]), "json"), "");
}

#[test]
fn disk_driver_gets_a_copy_of_its_secret_only_if_that_is_there_and_readable() {
    let script = blocks(&sheet(&["azuredisk-csi"]), "sh");
    let copy_of = |config: &str| {
        let kubectl = r#"kubectl() {
            case "$1 $2" in
                "get secret") printf %s "$config" | base64 ;;
                "create secret") cat > "$4" ;;
            esac
        }"#;
        let home = TempDir::new().unwrap();
        shell(&format!("config='{config}'\n{kubectl}\n{script}"), &home);
        let copy = fs::read(home.path().join("azure-cloud-provider-armcache")).ok();
        copy.map(|copy| serde_json::from_slice::<Value>(&copy).unwrap())
    };
    assert_eq!(
        copy_of(r#"{"cloud": "AzurePublicCloud", "tenantId": "t"}"#),
        Some(json!({ "cloud": "AzureStackCloud", "disableAzureStackCloud": true, "tenantId": "t" }))
    );
    assert_eq!((copy_of(""), copy_of("cloud: in YAML")), (None, None));
}

#[test]
fn no_proxy_never_exempts_resource_manager() {
    for cloud in armcache::Cloud::ALL {
        for client in ["capz", "karpenter"] {
            let variables = pod_variables(&sheet(&[client, "--same-name", "--cloud", &format!("{cloud:?}")]));
            assert_has(&variables["NO_PROXY"], "$(KUBERNETES_SERVICE_HOST)");
            assert!(
                variables["NO_PROXY"].split(',').all(|exempt| !cloud.arm_host().ends_with(exempt)),
                "{variables:?}"
            );
        }
    }
}

#[test]
fn upstream_of_another_name_is_the_name_that_terraform_keeps() {
    let sheet = sheet(&["terraform", "--upstream", "https://arm.localhost:444"]);
    let variables =
        shell(&format!("exec 2>&-\n{sheet}\necho $ARM_METADATA_HOSTNAME $NO_PROXY"), &TempDir::new().unwrap());
    assert!(variables.starts_with("arm.localhost:444 127.0.0.1,"), "{variables}");
}

#[test]
fn wildcard_address_is_never_given_to_a_client() {
    for listen in ["0.0.0.0:443", "[::]:443"] {
        let sheet = sheet(&["python", "--listen", listen]);
        assert_has(&sheet, r#""base_url": "https://localhost:443""#);
        assert_has(&sheet, "--public-url");
    }
    let named = [("ARMCACHE_TLS_NAMES", "cache.corp.test"), ("ARMCACHE_LISTEN", "0.0.0.0:8443")];
    assert_has(&connect(&["python"], &named).success(), r#""https://cache.corp.test:8443""#);
    let sheet = sheet(&["capz", "--connect-listen", "[::]:81", "--public-url", "https://[fd00::1]:8443"]);
    assert_eq!(pod_variables(&sheet)["HTTPS_PROXY"], "http://[fd00::1]:81");
}

#[test]
fn address_that_the_certificate_would_lack_is_pointed_out() {
    assert_has(&sheet(&["az", "--listen", "10.0.0.4:8443"]), "start the proxy with --public-url https://10.0.0.4:8443");
}

#[test]
fn settings_come_from_the_config_file_as_for_serve() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("armcache.toml");
    fs::write(&file, "cloud = 'usgov'\nconnect_listen = '127.0.0.1:81'").unwrap();
    let sheet = sheet(&["tofu", "--config", file.to_str().unwrap()]);
    assert_has(&sheet, "HTTPS_PROXY='http://127.0.0.1:81'");
    assert_has(&sheet, "ARM_ENVIRONMENT=usgovernment");
    assert!(!sheet.contains("--connect-listen") && !sheet.contains("ARM_METADATA_HOSTNAME"), "{sheet}");
}

#[test]
fn bundle_keeps_the_roots_in_use_and_an_odd_path_stays_text() {
    let home = TempDir::new().unwrap();
    let ca = home.path().join("it's \"$(exit 1)\" `exit 1` \\\nexit 1 #.pem");
    fs::write(&ca, "private CA\n").unwrap();
    fs::write(home.path().join("roots"), "public roots").unwrap();
    let python = "REQUESTS_CA_BUNDLE";
    for (client, variable) in [("az", python), ("ansible", python), ("terraform", "SSL_CERT_FILE")] {
        let sheet = sheet(&[client, "--ca", ca.to_str().unwrap()]);
        let script = format!("az() {{ :; }}\n{variable}=roots\n{sheet}\n{sheet}\ncat \"$(printenv {variable})\"");
        assert_has(&shell(&script, &home), "public roots\nprivate CA\n");
    }
    assert_has(&sheet(&["prometheus", "--ca", ca.to_str().unwrap()]), &format!("  ca_file: {}\n", json!(ca)));
    assert_has(&sheet(&["python", "--ca", ca.to_str().unwrap()]), &format!(r#""connection_verify": {},"#, json!(ca)));
}

#[test]
fn given_certificate_needs_no_ca_of_ours() {
    let sheet = sheet(&["az", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    assert_has(&sheet, "--ca FILE");
    assert!(!sheet.contains("REQUESTS_CA_BUNDLE"), "{sheet}");
}

#[test]
fn settings_that_a_client_cannot_use_are_refused() {
    for (args, cause) in [(&["python", "--plain-http"][..], "TLS only"), (&["az", "--listen", "127.0.0.1:0"], "port 0")]
    {
        let ended = connect(args, &[]);
        assert_eq!((ended.code, ended.stdout.as_str()), (Some(1), ""));
        assert_has(&ended.stderr, cause);
    }
    for client in BY_NAME_ONLY {
        assert_has(&connect(&[client, "--own-endpoint"], &[]).stderr, "leave out --own-endpoint");
    }
    let plain = sheet(&["azuredisk-csi", "--plain-http"]);
    assert_eq!(environment_file(&plain)["resourceManagerEndpoint"], "http://127.0.0.1:8443/");
    assert!(!plain.contains("ca.pem"), "{plain}");
}
