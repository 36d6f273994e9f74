//! `/metadata/endpoints`, from which clients learn where Resource Manager is.

use serde_json::Value;

/// ARM says the first and `azure.json` the second. cloud-provider-azure goes straight to ARM,
/// without a word, if no entry has its name.
const PUBLIC_NAMES: [&str; 2] = ["AzureCloud", "AzurePublicCloud"];

/// Rewrites each cloud's `resourceManager`. Audiences stay: tokens must still be for ARM.
pub(crate) fn rewrite(body: &[u8], rewrite_link: impl Fn(&str) -> Option<String>) -> Option<Vec<u8>> {
    let mut metadata: Value = serde_json::from_slice(body).ok()?;
    if let Value::Array(clouds) = &mut metadata {
        add_public_names(clouds);
    }
    let clouds = match &mut metadata {
        Value::Array(clouds) => clouds,
        one => std::slice::from_mut(one),
    };
    for endpoint in clouds.iter_mut().filter_map(|cloud| cloud.get_mut("resourceManager")) {
        if let Some(ours) = endpoint.as_str().and_then(&rewrite_link) {
            *endpoint = ours.into();
        }
    }
    serde_json::to_vec(&metadata).ok()
}

fn add_public_names(clouds: &mut Vec<Value>) {
    let find = |clouds: &[Value], name: &str| {
        clouds.iter().find(|cloud| cloud["name"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name))).cloned()
    };
    let Some(public) = PUBLIC_NAMES.iter().find_map(|name| find(clouds, name)) else {
        return;
    };
    for name in PUBLIC_NAMES {
        if find(clouds, name).is_none() {
            let mut alias = public.clone();
            alias["name"] = name.into();
            clouds.push(alias);
        }
    }
}
