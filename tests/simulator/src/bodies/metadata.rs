//! `/metadata/endpoints`. Whatever a client might dial from it is the simulator.

use serde_json::{Value, json};

use crate::LOCATION;

pub(crate) const AUDIENCE: &str = "https://management.core.windows.net/";

pub(crate) fn endpoints(api_version: &str, origin: &str, login: &str) -> Value {
    let authentication = json!({
        "loginEndpoint": login,
        "audiences": [AUDIENCE, "https://management.azure.com/"],
        "tenant": "common",
        "identityProvider": "AAD",
    });
    let other = format!("{login}/");
    let cloud = json!({
        "name": "AzureCloud",
        "resourceManager": format!("{origin}/"),
        "authentication": authentication,
        "portal": login,
        "gallery": other,
        "graph": other,
        "graphAudience": other,
        "microsoftGraphResourceId": other,
        "batch": other,
        "media": other,
        "sqlManagement": other,
        "suffixes": {
            "storage": "storage.arm.test",
            "keyVaultDns": "vault.arm.test",
            "acrLoginServer": "registry.arm.test",
            "sqlServerHostname": "database.arm.test",
        },
    });
    match api_version {
        "1.0" | "2015-01-01" => {
            json!({ "galleryEndpoint": other, "graphEndpoint": other, "portalEndpoint": other, "authentication": authentication })
        }
        "2018-01-01" => {
            let host = origin.rsplit('/').next();
            json!({ "cloudEndpoint": { "public": { "endpoint": host, "locations": [LOCATION, "westus", "westeurope"] } } })
        }
        version if version < "2022-09-01" => json!([cloud]),
        _ => cloud,
    }
}
