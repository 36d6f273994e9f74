//! Public and private DNS zones, and their record sets.

use serde_json::{Value, json};

use crate::{
    path::{PRIVATE_ZONE, Path, TOP_DEPTH},
    store::properties,
};

const NAME_SERVERS: [&str; 2] = ["ns1.dns.arm.test.", "ns2.dns.arm.test."];

/// Sets the fields that the provider owns.
pub(crate) fn complete(path: &Path, body: &mut Value) {
    let zone = path.segment(TOP_DEPTH - 1);
    if path.is_record_set() {
        let fqdn = if path.name() == "@" { format!("{zone}.") } else { format!("{}.{zone}.", path.name()) };
        properties(body)["fqdn"] = json!(fqdn);
        return;
    }
    body["location"] = json!("global");
    if !path.kind.starts_with(PRIVATE_ZONE) {
        let properties = properties(body);
        properties["nameServers"] = json!(NAME_SERVERS);
        properties["zoneType"] = json!("Public");
        properties["maxNumberOfRecordSets"] = json!(10_000);
    }
}

/// The record sets that a new zone has. The two services spell their fields differently.
pub(crate) fn apex(zone: &Path) -> Vec<(Path, Value)> {
    let mut soa = json!({
        "host": NAME_SERVERS[0],
        "email": "hostmaster.dns.arm.test",
        "serialNumber": 1,
        "refreshTime": 3600,
        "retryTime": 300,
        "expireTime": 2_419_200,
    });
    let record = |tail, properties| (zone.join(tail), json!({ "properties": properties }));
    if zone.kind == PRIVATE_ZONE {
        soa["minimumTtl"] = json!(10);
        return vec![record("SOA/@", json!({ "ttl": 3600, "soaRecord": soa }))];
    }
    soa["minimumTTL"] = json!(300);
    let servers = NAME_SERVERS.map(|name| json!({ "nsdname": name }));
    vec![
        record("SOA/@", json!({ "TTL": 3600, "SOARecord": soa })),
        record("NS/@", json!({ "TTL": 172_800, "NSRecords": servers })),
    ]
}
