//! Plays a scenario, direct or through a proxy with default settings.

use std::time::Duration;

use arm_simulator::{LoggedRequest, Role};
use armcache::Config;
use futures_util::future::{join, join_all};
use harness::{Caller, metric, proxy_before};
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    job::{Job, url},
    scenario::{Outsider, PRINCIPALS, Scenario},
    sdk::{Outcome, Sdk, path},
};

/// The simulator's longest `Retry-After` at these loads.
const LONGEST_WAIT: Duration = Duration::from_mins(3);

pub(crate) struct Run {
    /// By job.
    pub(crate) times: Vec<Outcome<Duration>>,
    /// Those that the jobs caused.
    pub(crate) calls: u64,
    /// ARM's 429s to those calls.
    pub(crate) throttled: usize,
    /// Polls that the proxy held.
    pub(crate) held: usize,
    /// The 429s that callers got, and that none of ARM's accounts for.
    pub(crate) unfounded: Vec<String>,
}

impl Scenario {
    pub(crate) async fn run(&self, is_proxied: bool, luck: u64) -> Run {
        // The proxy's jitter.
        fastrand::seed(luck);
        let proxy = proxy_before(&self.arm, Config::default()).await;
        let tokens = PRINCIPALS.map(|principal| (principal, self.arm.token(principal, Role::Contributor)));
        // A bucket's lumps count from its first use, which must be the same on both sides.
        let outsider = self.outsider_as("outsider");
        join_all(self.collections.iter().map(async |it| outsider.get(&outsiders_url(&it.list)).await)).await;
        let began = Instant::now();

        let work = async |(number, job): (usize, &Job)| {
            let token = &tokens.iter().find(|(principal, _)| *principal == job.principal).unwrap().1;
            let caller = if is_proxied { Caller::new(&proxy, token) } else { Caller::direct(&self.arm, token) };
            let sdk = Sdk::new(job.program, number, &caller, luck);
            sleep(job.start).await;
            let time = job.run(&sdk).await.map(|()| began.elapsed() - job.start);
            (time, sdk.refusals.into_inner())
        };
        let outsiders = join_all(self.outsiders.iter().map(|outsider| self.act(outsider)));
        let (times, refusals): (_, Vec<_>) =
            join(join_all(self.jobs.iter().enumerate().map(work)), outsiders).await.0.into_iter().unzip();
        // The proxy's own calls may go on.
        sleep(Duration::from_secs(20)).await;

        let mut log = self.arm.requests();
        log.retain(|call| !call.url.contains(OUTSIDE));
        if std::env::var_os("ARMCACHE_TRACE").is_some() {
            for LoggedRequest { at, principal, method, url, status, .. } in &log {
                let (side, path) = (if is_proxied { "proxied" } else { "direct" }, path(url));
                let tail = path.rsplit("/providers/").next().unwrap();
                println!("{side} {:?} {} {method} {tail} {status:?}", *at - began, principal.as_ref().unwrap());
            }
        }
        let calls = log.len() as u64;
        log.retain(|call| call.status == Some(429));
        let mut unfounded = Vec::new();
        for (job, refusals) in self.jobs.iter().zip(refusals) {
            for (at, method, url) in refusals {
                let mut recent = log.iter().filter(|call| (call.at..call.at + LONGEST_WAIT).contains(&at));
                if !recent.any(|call| speaks_for(call, job.principal, &method, &url)) {
                    unfounded.push(format!("{method} {} at {:?}", path(&url), at - began));
                }
            }
        }
        let held = metric(&proxy.render_metrics(), "poll_hold_seconds_count", &[]) as usize;
        Run { times, calls, throttled: log.len(), held, unfounded }
    }

    fn outsider_as(&self, principal: &str) -> Caller {
        Caller::direct(&self.arm, &self.arm.token(principal, Role::Contributor))
    }

    async fn act(&self, outsider: &Outsider) {
        match outsider {
            Outsider::Spends { at, principal, id, calls, times } => {
                let (caller, url) = (self.outsider_as(principal), outsiders_url(id));
                let burst = async |second| {
                    sleep(*at + Duration::from_secs(second as u64)).await;
                    join_all((0..*calls).map(|_| caller.get(&url))).await;
                };
                join_all((0..*times).map(burst)).await;
            }
            Outsider::Edits { at, id } => {
                sleep(*at).await;
                self.arm.edit(id, |body| body["tags"]["outside"] = json!(format!("{at:?}")));
            }
        }
    }
}

/// Marks an outsider's call. The slash keeps faults from matching it.
const OUTSIDE: &str = "/?outside&";

fn outsiders_url(id: &str) -> String {
    url(id).replace('?', OUTSIDE)
}

/// Whether the bucket that refused `refused` is one that this call draws on too.
fn speaks_for(refused: &LoggedRequest, principal: &str, method: &Method, url: &str) -> bool {
    let error = &serde_json::from_slice::<Value>(&refused.body).unwrap()["error"];
    let (theirs, ours) = (path(&refused.url), path(url));
    let kind = |path: &str| {
        let segments: Vec<_> = path.rsplit("/providers/").next().unwrap().split('/').collect();
        (segments.len(), segments.into_iter().skip(1).step_by(2).collect::<String>())
    };
    (refused.method == "GET") == (method == Method::GET)
        && match error["details"][0]["target"].as_str() {
            None => refused.principal.as_deref() == Some(principal),
            Some(policy) if policy.ends_with("Resource") => theirs == ours,
            Some(_) => kind(&theirs) == kind(&ours),
        }
}
