//! `armcache groups` and `armcache node`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tower::BoxError;

use super::{
    doctor::explained,
    remote::{Remote, TOKEN_VARIABLE, authorization},
    terminal::{self, Format, printable},
};
use crate::{
    Origin,
    arm::error::ArmError,
    config::{DiscoverSpec, NodesSpec},
};

/// Each heading, and the field under it.
const GROUP_COLUMNS: [(&str, &str); 10] = [
    ("NAME", "name"),
    ("KIND", "kind"),
    ("MIN", "min"),
    ("MAX", "max"),
    ("SIZE", "size"),
    ("SKU", "sku"),
    ("CORES", "cores"),
    ("MEMORY (GiB)", "memoryGiB"),
    ("GPUS", "gpus"),
    ("OPTIONS", "options"),
];

const NODE_ROWS: [(&str, &str); 11] = [
    ("Computer name", "computerName"),
    ("State", "state"),
    ("Power state", "powerState"),
    ("Group", "group"),
    ("Instance id", "instanceId"),
    ("Managed by", "managedBy"),
    ("Availability set", "availabilitySet"),
    ("Private IPs", "privateIPs"),
    ("Public IPs", "publicIPs"),
    ("Id", "id"),
    ("Provider id", "providerID"),
];

#[derive(Debug, clap::Args)]
pub(super) struct GroupsArgs {
    #[command(flatten)]
    common: Common,
    /// Choose a group by name; repeatable
    #[arg(long, value_name = "MIN:MAX:NAME")]
    nodes: Vec<NodesSpec>,
    /// Choose the scale sets that have these tags
    #[arg(long, value_name = "KEY=VALUE,...")]
    discover: Vec<DiscoverSpec>,
}

#[derive(Debug, clap::Args)]
pub(super) struct NodeArgs {
    /// A computer name, or SCALESET_INSTANCEID
    #[arg(value_parser = segment)]
    name: String,
    #[command(flatten)]
    common: Common,
    /// Also show its private and public IPs
    #[arg(long)]
    ips: bool,
    /// Search this resource group too; repeatable
    #[arg(long, value_name = "NAME")]
    extra_resource_group: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = format!("The token for Resource Manager is read from {TOKEN_VARIABLE}."))]
struct Common {
    /// The subscription's id
    #[arg(long, short, value_name = "ID", env = "AZURE_SUBSCRIPTION_ID", value_parser = segment)]
    subscription: String,
    /// The resource group that holds the nodes
    #[arg(long, short = 'g', value_name = "NAME", env = "AZURE_RESOURCE_GROUP", value_parser = segment)]
    resource_group: String,
    /// The proxy's data port
    #[arg(long, value_name = "URL", default_value = "https://127.0.0.1:8443")]
    endpoint: Origin,
    /// The CA to trust [default: that of a proxy on this machine]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Ignore VMs that belong to no scale set
    #[arg(long)]
    skip_plain_vms: bool,
    /// How to print the answer
    #[arg(long, short, value_enum, default_value_t = Format::Table)]
    output: Format,
}

pub(super) async fn groups(args: &GroupsArgs) -> Result<(), BoxError> {
    let nodes = args.nodes.iter().map(|spec| ("nodes", spec.to_string()));
    let discover = args.discover.iter().map(|spec| ("discover", spec.to_string()));
    let answer = args.common.ask("nodeGroups", nodes.chain(discover).collect()).await?;
    let groups = answer["value"].as_array().ok_or_else(|| args.common.not_an_inventory())?;
    for warning in answer["warnings"].as_array().into_iter().flatten() {
        eprintln!("armcache: warning: {}", cell(warning));
    }
    let headings = GROUP_COLUMNS.map(|(heading, _)| heading.to_owned());
    let rows = groups.iter().map(|group| GROUP_COLUMNS.map(|(_, field)| cell(&group[field])));
    args.common.print(&answer, std::iter::once(headings).chain(rows))
}

pub(super) async fn node(args: &NodeArgs) -> Result<(), BoxError> {
    let mut query: Vec<_> =
        args.extra_resource_group.iter().map(|name| ("extraResourceGroups", name.clone())).collect();
    query.push(("ips", args.ips.to_string()));
    let answer = args.common.ask(&format!("nodes/{}", args.name), query).await?;
    answer.get("state").ok_or_else(|| args.common.not_an_inventory())?;
    let mut shown = answer.clone();
    // The API uses the controller manager's word, which covers every VM that is in no scale set.
    if answer["managedBy"] == "availabilitySet" && answer["availabilitySet"].is_null() {
        shown["managedBy"] = "nothing (a standalone VM)".into();
    }
    let rows = NODE_ROWS.iter().filter_map(|(label, field)| Some([(*label).to_owned(), cell(shown.get(field)?)]));
    args.common.print(&answer, rows)
}

impl Common {
    async fn ask(&self, route: &str, mut query: Vec<(&str, String)>) -> Result<Value, BoxError> {
        let token = authorization(TOKEN_VARIABLE)?.ok_or_else(|| {
            let command = "az account get-access-token --query accessToken --output tsv";
            format!("set {TOKEN_VARIABLE} to a token for Resource Manager, such as `{command}` prints")
        })?;
        query.extend(self.skip_plain_vms.then(|| ("skipPlainVMs", true.to_string())));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let Self { subscription, resource_group, .. } = self;
        let target =
            format!("/_armcache/v1/subscriptions/{subscription}/resourceGroups/{resource_group}/{route}?{query}");
        let response = Remote::new(self.endpoint.clone(), self.ca.as_deref())?.get(&target, Some(&token)).await;
        let response = response.map_err(|error| explained(&error.to_string(), &self.endpoint))?;
        if !response.status().is_success() {
            let ArmError { code, message, .. } = ArmError::parse(response.body());
            let parts: Vec<_> = [Some(response.status().to_string()), code, message].into_iter().flatten().collect();
            return Err(printable(&parts.join(": ")).into());
        }
        serde_json::from_slice(response.body()).map_err(|_| self.not_an_inventory())
    }

    fn not_an_inventory(&self) -> BoxError {
        format!("{} did not answer as armcache's data port does; check --endpoint", self.endpoint).into()
    }

    fn print<const N: usize>(&self, answer: &Value, rows: impl Iterator<Item = [String; N]>) -> Result<(), BoxError> {
        let text = match self.output {
            Format::Json => terminal::json(answer),
            Format::Table => terminal::table(rows, 0),
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

/// An argument as one segment of a path.
fn segment(name: &str) -> Result<String, &'static str> {
    match name.trim() {
        "" => Err("it is empty"),
        name if name.contains('/') => Err("it must be a name, not a path"),
        name => Ok(utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()),
    }
}

fn cell(value: &Value) -> String {
    let parts = match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![printable(text)],
        Value::Bool(flag) => vec![flag.to_string()],
        Value::Number(number) => Vec::from_iter(number.as_f64().map(|number| number.to_string())),
        Value::Array(items) => items.iter().map(cell).collect(),
        Value::Object(fields) => fields.iter().map(|(key, it)| format!("{}={}", printable(key), cell(it))).collect(),
    };
    if parts.is_empty() { "-".into() } else { parts.join(",") }
}
