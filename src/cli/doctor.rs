//! `armcache doctor`: calls a running proxy as a client would, and says what to fix.

mod advice;
mod report;
mod survey;

use std::path::PathBuf;

use bytes::Bytes;
use http::{HeaderValue, Response, Version};
use serde_json::Value;
use tower::BoxError;

use self::report::{Fault, Finding, Report};
use super::remote::{self, Remote, TOKEN_VARIABLE};
use crate::Origin;

/// What az and Terraform ask for: one cloud.
const CLOUD_METADATA: &str = "/metadata/endpoints?api-version=2022-09-01";
/// What cloud-provider-azure asks for: a list of clouds.
const CLOUDS_METADATA: &str = "/metadata/endpoints?api-version=2019-05-01";

#[derive(Debug, clap::Args)]
#[command(after_help = "With a token in ARMCACHE_TOKEN it also checks links and caching. It only reads.")]
pub(super) struct Args {
    /// The proxy, as clients are told of it
    url: Origin,
    /// The CA that clients trust [default: that of a proxy on this machine]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The subscription to read from [default: the first that the token can see]
    #[arg(long, value_name = "ID", value_parser = subscription_id)]
    subscription: Option<String>,
    /// Measure how Azure pages and bills lists, in place of the checks. The URL may be Resource Manager's own
    #[arg(long)]
    survey: bool,
}

pub(super) async fn run(args: &Args) -> Result<(), BoxError> {
    let token = remote::authorization(TOKEN_VARIABLE)?;
    let doctor = Doctor(Remote::new(args.url.clone(), args.ca.as_deref())?);
    if args.survey {
        return survey::run(doctor, token, args.subscription.as_deref()).await;
    }
    let mut report = Report::default();
    doctor.examine(token.as_ref(), args.subscription.as_deref(), &mut report).await;
    report.finish()
}

/// An error of [`Remote::get`], with what to do about it.
pub(super) fn explained(error: &str, origin: &Origin) -> String {
    advice::no_answer(error, origin).to_string()
}

struct Doctor(Remote);

impl Doctor {
    /// Stops at a failure that the later checks would only repeat.
    async fn examine(&self, token: Option<&HeaderValue>, subscription: Option<&str>, report: &mut Report) {
        let first = match self.get(CLOUD_METADATA, None).await.and_then(advice::in_right_scheme) {
            Ok(answer) => answer,
            Err(fault) => return report.add("connection", Err(fault)),
        };
        report.add("connection", Ok(self.trust()));
        report.add("armcache", is_armcache(&first));
        // The token must not go to whatever else has answered.
        if report.has_failed() {
            return;
        }
        report.add("http/2", self.http2(&first));
        report.add("metadata", self.metadata(&first).await);

        let Some(token) = token else {
            let hint = format!("set {TOKEN_VARIABLE} to check links and caching: az account get-access-token");
            return report.add("token", Ok(Finding::Skipped(hint)));
        };
        let subscription = match self.subscription(token, subscription).await {
            Ok(id) => id,
            Err(fault) => return report.add("token", Err(fault)),
        };
        report.add("token", Ok(Finding::Sound(format!("accepted; reading from subscription {subscription}"))));
        report.add("links", self.links(token, &subscription).await);
        report.add("cache", self.cache(token, &subscription).await);
    }

    fn trust(&self) -> Finding {
        Finding::Sound(match self.0.origin.is_tls() {
            true => format!("the certificate is trusted, and valid for {}", self.0.origin.host()),
            false => "plain HTTP, which only cloud-provider-azure and azuredisk-csi accept".into(),
        })
    }

    fn http2(&self, answer: &Response<Bytes>) -> Result<Finding, Fault> {
        match answer.version() {
            Version::HTTP_2 => Ok(Finding::Sound("negotiated".into())),
            _ if !self.0.origin.is_tls() => Ok(Finding::Skipped("clients use it over TLS only".into())),
            other => Err(Fault::new(
                format!("the answer came over {other:?}"),
                "something in front of the proxy ends TLS; let it offer h2, or pass TCP through",
            )),
        }
    }

    async fn metadata(&self, first: &Response<Bytes>) -> Result<Finding, Fault> {
        let cloud = json(first)?;
        let name = cloud["name"].as_str().ok_or_else(|| advice::not_arm("the metadata names no cloud"))?;
        self.leads_here("resourceManager", &cloud["resourceManager"])?;

        let clouds = json(&self.get(CLOUDS_METADATA, None).await?)?;
        let alias = name.eq_ignore_ascii_case("AzureCloud").then_some("AzurePublicCloud");
        for name in alias.into_iter().chain([name]) {
            let is_named = |cloud: &&Value| cloud["name"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name));
            let listed = clouds.as_array().into_iter().flatten().find(is_named);
            let listed = listed.ok_or_else(|| advice::not_arm(format!("the list of clouds lacks {name}")))?;
            self.leads_here("resourceManager", &listed["resourceManager"])?;
        }
        Ok(Finding::Sound(format!("{name} leads to the proxy")))
    }

    /// The list of subscriptions is never cached, so it also proves that the upstream answers.
    async fn subscription(&self, token: &HeaderValue, given: Option<&str>) -> Result<String, Fault> {
        let visible = json(&self.get("/subscriptions?api-version=2022-12-01", Some(token)).await?)?;
        let id = given.or(visible["value"][0]["subscriptionId"].as_str()).and_then(|id| subscription_id(id).ok());
        id.ok_or_else(|| Fault::new("the token sees no subscription", "give its principal the Reader role on one"))
    }

    async fn links(&self, token: &HeaderValue, subscription: &str) -> Result<Finding, Fault> {
        for list in ["resources", "resourcegroups"] {
            let target = format!("/subscriptions/{subscription}/{list}?api-version=2021-04-01&%24top=1");
            let page = json(&self.get(&target, Some(token)).await?)?;
            if page["nextLink"].as_str().is_some_and(|link| !link.is_empty()) {
                self.leads_here("nextLink", &page["nextLink"])?;
                return Ok(Finding::Sound("nextLink leads to the proxy".into()));
            }
        }
        Ok(Finding::Skipped("this subscription has no list with a second page".into()))
    }

    async fn cache(&self, token: &HeaderValue, subscription: &str) -> Result<Finding, Fault> {
        let target = format!("/subscriptions/{subscription}/providers/Microsoft.Compute?api-version=2021-04-01");
        let is_hit = async || {
            let answer = self.get(&target, Some(token)).await?;
            json(&answer)?;
            Ok(cache_status(&answer).is_some_and(|status| status.starts_with("hit")))
        };
        match (is_hit().await?, is_hit().await?) {
            (false, true) => Ok(Finding::Sound("a miss, then a hit".into())),
            (true, true) => Ok(Finding::Sound("two hits: an earlier read had filled the entry".into())),
            (_, false) => Err(Fault::new(
                "a repeated read was not a hit",
                "look for shadow mode, a ttl.catalog or a rule of 0s, or replicas that do not share a redis",
            )),
        }
    }

    fn leads_here(&self, field: &str, link: &Value) -> Result<(), Fault> {
        let (origin, link) = (&self.0.origin, link.as_str().unwrap_or_default());
        origin.strip(link).map(drop).ok_or_else(|| {
            let place = link.split('/').take(3).collect::<Vec<_>>().join("/");
            Fault::new(
                format!("{field} leads to {place:?}, so clients would leave {origin}"),
                format!(
                    "set public_url to {origin}, or check the URL that it names; \
                     if that is Resource Manager itself, make it the upstream"
                ),
            )
        })
    }

    async fn get(&self, target: &str, token: Option<&HeaderValue>) -> Result<Response<Bytes>, Fault> {
        self.0.get(target, token).await.map_err(|error| advice::no_answer(&error.to_string(), &self.0.origin))
    }
}

fn is_armcache(answer: &Response<Bytes>) -> Result<Finding, Fault> {
    cache_status(answer).map(|_| Finding::Sound("it is armcache that answers".into())).ok_or_else(|| {
        Fault::new(
            format!("the answer ({}) has no Cache-Status from armcache", answer.status()),
            "use the endpoint that `armcache serve` prints, not its admin or CONNECT port",
        )
    })
}

/// Our member of `Cache-Status`, less its name.
fn cache_status(answer: &Response<Bytes>) -> Option<&str> {
    let values = answer.headers().get_all("cache-status").iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).find_map(|member| member.trim().strip_prefix("armcache; "))
}

fn json(answer: &Response<Bytes>) -> Result<Value, Fault> {
    let body = serde_json::from_slice(answer.body());
    match answer.status().is_success() {
        true => body.map_err(|error| advice::not_arm(format!("the answer is not JSON: {error}"))),
        false => Err(advice::refusal(answer.status(), &body.unwrap_or_default())),
    }
}

fn subscription_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim();
    let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_id.then(|| id.to_owned()).ok_or("expected a subscription's id (a GUID), not its name")
}
