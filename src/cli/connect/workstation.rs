//! Clients that need no cluster. Each sheet is in one language, so it can be run or imported whole.

use super::{
    sheet::{Sheet, literal, shell},
    way_in::WayIn,
};

/// Where Debian, Red Hat, SUSE, and macOS or Alpine keep the public roots.
const SYSTEM_ROOTS: &str =
    "/etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem";

/// Where `init` finds providers.
const PROVIDER_HOSTS: [&str; 5] =
    ["registry.terraform.io", "releases.hashicorp.com", "registry.opentofu.org", "github.com", "githubusercontent.com"];

pub(super) fn az(sheet: &mut Sheet, way: &WayIn) {
    sheet.block("sh", "run in the shell that will run az");
    trust(sheet, way, "REQUESTS_CA_BUNDLE", "az");
    if way.https_proxy.is_some() {
        export_proxy(sheet, way, &[]);
        return sheet.code(format!("az cloud set --name {}", way.facts.az_name));
    }
    let cloud = format!("--name armcache --endpoint-resource-manager {}", shell(&way.endpoint));
    sheet.code(format!("az cloud update {cloud} 2>/dev/null ||\n  az cloud register {cloud}"));
    sheet.code("az cloud set --name armcache");
    sheet.note("Then sign in again with az login. The choice of cloud holds for all your shells.");
    sheet.note(&format!("To go back: az cloud set --name {}", way.facts.az_name));
}

pub(super) fn terraform(sheet: &mut Sheet, way: &WayIn) {
    sheet.note("Leave metadata_host unset in the provider block. Set to the proxy, it asks for the wrong tokens.");
    sheet.block("sh", "run in the shell that will run terraform or tofu");
    trust(sheet, way, "SSL_CERT_FILE", "terraform");
    export_proxy(sheet, way, &PROVIDER_HOSTS);
    sheet.code(format!("export ARM_ENVIRONMENT={}", way.facts.terraform_name));
    if !way.endpoint.host().eq_ignore_ascii_case(way.cloud.arm_host()) {
        sheet.code(format!("export ARM_METADATA_HOSTNAME={}", shell(&way.endpoint.authority)));
    }
}

pub(super) fn python(sheet: &mut Sheet, way: &WayIn) {
    sheet.block("python", "pass to each client, as in ComputeManagementClient(credential, subscription, **ARMCACHE)");
    sheet.code("ARMCACHE = {");
    sheet.code(format!(r#"    "base_url": {},"#, literal(&way.endpoint)));
    sheet.code(format!(r#"    "credential_scopes": [{}],"#, literal(way.audience() + ".default")));
    if let Some(ca) = &way.ca {
        sheet.code(format!(r#"    "connection_verify": {},"#, literal(ca)));
    }
    if let Some(proxy) = &way.https_proxy {
        sheet.code(format!(r#"    "proxies": {{"https": {}}},"#, literal(proxy)));
    }
    sheet.code("}");
    sheet.note("Do not pass it to the credential, which must go on trusting the public roots.");
}

/// Its discovery ignores `HTTPS_PROXY`. Its login ignores these keys, and so keeps the public roots.
pub(super) fn prometheus(sheet: &mut Sheet, way: &WayIn) {
    sheet.block("yaml", "merge into each entry of azure_sd_configs in prometheus.yml");
    sheet.code(format!("environment: {}", way.facts.go_name));
    sheet.code(format!("proxy_url: {}", literal(way.address())));
    if let Some(ca) = &way.ca {
        sheet.code(format!("tls_config:\n  ca_file: {}", literal(ca)));
    }
}

pub(super) fn ansible(sheet: &mut Sheet, way: &WayIn) {
    sheet.note("Add to NO_PROXY any other host that your playbooks call over HTTPS from this machine.");
    sheet.block("sh", "run in the shell that will run Ansible");
    trust(sheet, way, "REQUESTS_CA_BUNDLE", "ansible");
    export_proxy(sheet, way, &["galaxy.ansible.com"]);
    // Its modules name themselves, but its inventory plugin does not.
    sheet.code(r#"export AZURE_HTTP_USER_AGENT="${AZURE_HTTP_USER_AGENT:+$AZURE_HTTP_USER_AGENT }Ansible""#);
}

/// `variable` replaces a client's roots, so its file must hold those in use now as well, for login.
fn trust(sheet: &mut Sheet, way: &WayIn, variable: &str, client: &str) {
    let Some(ca) = &way.ca else { return };
    let bundle = format!(r#""$HOME/.armcache-{client}.pem""#);
    sheet.code(format!(
        r#"for armcache_roots in "${{{variable}-}}" \
  {SYSTEM_ROOTS}
do if [ -f "$armcache_roots" ]; then break; fi; done
armcache_roots=$(cat "$armcache_roots" && echo && cat {ca}) &&
  printf '%s\n' "$armcache_roots" > {bundle} &&
  export {variable}={bundle}"#,
        ca = shell(ca),
    ));
}

/// Sets both spellings, since Go prefers one and Python the other. An old `NO_PROXY` might exempt Resource Manager.
fn export_proxy(sheet: &mut Sheet, way: &WayIn, direct: &[&str]) {
    let Some(proxy) = &way.https_proxy else { return };
    let hosts = ["localhost", "127.0.0.1"].iter().chain(direct).copied();
    sheet.code(format!("export HTTPS_PROXY={}", shell(proxy)));
    sheet.code(format!("export NO_PROXY={}", shell(way.no_proxy(hosts))));
    sheet.code(r#"export https_proxy="$HTTPS_PROXY" no_proxy="$NO_PROXY""#);
}
