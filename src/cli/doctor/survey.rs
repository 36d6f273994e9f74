//! `armcache doctor --survey`: what only live Azure can tell. Its output holds no name or id, so it can be shared.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;
use tower::BoxError;

use super::{CLOUD_METADATA, Doctor, advice, is_armcache, json};
use crate::{
    Cloud,
    arm::{
        difference::{self, Fields},
        quota::levels::Levels,
        types::{SCALE_SET, SCALE_SET_VM, SameBodyIn, TypeId},
    },
    cli::{remote::TOKEN_VARIABLE, terminal::printable},
};

const MAX_TYPES: usize = 14;
/// Each type takes two pages, and this many members.
const MEMBERS: usize = 2;
/// The first three find the subscription, its resources and their api-versions.
const MAX_READS: usize = 3 + MAX_TYPES * (2 + MEMBERS);
const RESOURCES_VERSION: &str = "2021-04-01";
/// The only one at which ARM serves a scale set's NICs.
const SCALE_SET_NICS_VERSION: &str = "2018-10-01";
const SCALE_SET_NIC: &str = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces";
const IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'<').add(b'>').add(b'?').add(b'`');

struct Survey {
    doctor: Doctor,
    token: HeaderValue,
}

/// A list to look at.
struct Sample {
    kind: TypeId,
    path: String,
    version: String,
}

pub(super) async fn run(
    mut doctor: Doctor,
    token: Option<HeaderValue>,
    subscription: Option<&str>,
) -> Result<(), BoxError> {
    let token = token.ok_or_else(|| format!("set {TOKEN_VARIABLE} to a token from `az account get-access-token`"))?;
    // The token must not go to whatever else answers.
    if !Cloud::ALL.iter().any(|cloud| cloud.origin() == doctor.0.origin) {
        is_armcache(&advice::in_right_scheme(doctor.get(CLOUD_METADATA, None).await?)?)?;
    }
    // A proxy then gives ARM's own pages and headers.
    doctor.0.headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    say(&format!("This survey makes at most {MAX_READS} reads with your token, one at a time, and stops at a 429."))?;
    let subscription = doctor.subscription(&token, subscription).await?;
    let survey = Survey { doctor, token };
    let samples = survey.samples(&subscription).await?;
    if samples.is_empty() {
        say("The subscription holds no resource of a type that armcache caches.")?;
    }
    for sample in samples {
        say("")?;
        say(&format!("{}, at {}", sample.kind.name, sample.version))?;
        survey.look_at(&sample).await?;
    }
    Ok(())
}

impl Survey {
    /// For each of the commonest types, its longest list within a group.
    async fn samples(&self, subscription: &str) -> Result<Vec<Sample>, BoxError> {
        let list = async |name| {
            let target = format!("/subscriptions/{subscription}/{name}?api-version={RESOURCES_VERSION}");
            json(&self.doctor.get(&target, Some(&self.token)).await?)
        };
        let (resources, providers) = (list("resources").await?, list("providers").await?);
        let mut lists = BTreeMap::<(TypeId, &str), Vec<&str>>::new();
        for resource in items(&resources["value"]) {
            let kind = resource["type"].as_str().and_then(TypeId::named);
            if let Some((kind, id)) = kind.zip(resource["id"].as_str())
                && let Some((list, _)) = id.rsplit_once('/')
            {
                lists.entry((kind, list)).or_default().push(id);
            }
        }
        let mut lists = Vec::from_iter(lists);
        // Scale sets come first, since their lists matter most and their VMs are not among the resources.
        lists.sort_by_key(|((kind, _), ids)| (kind.name != SCALE_SET, Reverse(ids.len())));
        let mut samples = Vec::<Sample>::new();
        for ((kind, list), ids) in lists {
            let is_new = samples.iter().all(|sample| sample.kind != kind);
            let Some(version) = latest_version(&providers, kind).filter(|_| is_new) else { continue };
            samples.push(Sample { kind, path: list.into(), version: version.into() });
            let children = [
                (SCALE_SET_VM, "virtualMachines", version),
                (SCALE_SET_NIC, "networkInterfaces", SCALE_SET_NICS_VERSION),
            ];
            samples.extend(children.into_iter().filter(|_| kind.name == SCALE_SET).filter_map(
                |(name, list, version)| {
                    Some(Sample {
                        kind: TypeId::named(name)?,
                        path: format!("{}/{list}", ids[0]),
                        version: version.into(),
                    })
                },
            ));
        }
        samples.truncate(MAX_TYPES);
        Ok(samples)
    }

    async fn look_at(&self, sample: &Sample) -> Result<(), BoxError> {
        let target = |path| format!("{}?api-version={}", utf8_percent_encode(path, IN_PATH), sample.version);
        let first = self.read(&target(&sample.path)).await?;
        let Ok(page) = json(&first) else { return say(&format!("  the list was refused with {}", first.status())) };
        let (members, link) = (items(&page["value"]), page["nextLink"].as_str().filter(|link| !link.is_empty()));
        let rest = if link.is_some() { "and more pages follow" } else { "which is all" };
        say(&format!("  items on the first page: {}, {rest}", members.len()))?;

        // The cost shows in how far the levels fall from one read to the next.
        let next = link.and_then(|link| self.doctor.0.origin.strip(link));
        let second = self.read(&next.map_or_else(|| target(&sample.path), String::from)).await?;
        say(&format!(
            "  cost of {}: {}",
            if next.is_some() { "the next page" } else { "the page" },
            cost(&first, &second)
        ))?;

        let (mut fields, mut compared) = (Fields::new(), 0);
        for member in members.iter().step_by(members.len().div_ceil(MEMBERS).max(1)) {
            let Some(id) = member["id"].as_str().filter(|id| id.starts_with("/subscriptions/")) else { continue };
            let own = self.read(&target(id)).await?;
            if own.status().is_success() {
                fields.extend(difference::of_resources(member.to_string().as_bytes(), own.body()));
                compared += 1;
            }
        }
        let found = match (compared, fields.is_empty()) {
            (0, _) => return say("  items and their GETs: none could be compared"),
            (_, true) => "equal".into(),
            (_, false) => format!("differ in {}", Vec::from_iter(fields).join(", ")),
        };
        let expected = if sample.kind.same_body_in == SameBodyIn::None {
            "does not rely on it"
        } else {
            "expects them to be equal"
        };
        say(&format!("  items and their GETs ({compared} compared): {found}; armcache {expected}"))
    }

    async fn read(&self, target: &str) -> Result<Response<Bytes>, BoxError> {
        let answer = self.doctor.get(target, Some(&self.token)).await?;
        match answer.status() {
            StatusCode::TOO_MANY_REQUESTS => Err("the survey stopped, since ARM is throttling; try again later".into()),
            _ => Ok(answer),
        }
    }
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A version that is a bare date is a stable one.
fn latest_version(providers: &Value, kind: TypeId) -> Option<&str> {
    let (namespace, name) = kind.name.split_once('/')?;
    let is = |text: &Value, name| text.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name));
    let provider = items(&providers["value"]).iter().find(|provider| is(&provider["namespace"], namespace))?;
    let found = items(&provider["resourceTypes"]).iter().find(|it| is(&it["resourceType"], name))?;
    let versions = items(&found["apiVersions"]).iter().filter_map(Value::as_str);
    versions.filter(|version| version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')).max()
}

/// Buckets refill meanwhile and others draw on them, so each level is given as it was seen.
fn cost(before: &Response<Bytes>, after: &Response<Bytes>) -> String {
    let [earlier, later] = [before, after].map(|answer| Levels::of(answer.headers()));
    let charge =
        after.headers().get("x-ms-request-charge").and_then(|charge| charge.to_str().ok()?.parse::<u32>().ok());
    let levels =
        later.iter().filter_map(|(policy, left)| Some(format!("{policy} {} to {left}", earlier.left(policy)?)));
    let parts = Vec::from_iter(charge.map(|charge| format!("a charge of {charge}")).into_iter().chain(levels));
    if parts.is_empty() { "not reported".into() } else { parts.join(", ") }
}

fn say(line: &str) -> Result<(), BoxError> {
    Ok(writeln!(io::stdout(), "{}", printable(line))?)
}
