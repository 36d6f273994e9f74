//! A caller that retries, pages and polls as Azure's SDKs do.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use harness::{Caller, Reply};
use http::Method;
use serde::{Deserialize, de::IgnoredAny};
use tokio::time::{Instant, sleep, timeout};

const RETRIES: u32 = 3;
const TRY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Program {
    /// Obeys a `Retry-After` of up to a minute, and gives up at a longer one.
    Go,
    /// Obeys any.
    Python,
    /// Built on azclient, which backs off by its own clock, and fails each try that comes before a 429's wait is over.
    Autoscaler,
    /// So is this.
    DiskDriver,
}

pub(crate) struct Sdk {
    program: Program,
    caller: Caller,
    random: RefCell<fastrand::Rng>,
    /// azclient's: for reads, and for writes.
    blocked_until: [Cell<Instant>; 2],
    /// When each 429 came, and to what.
    pub(crate) refusals: RefCell<Vec<(Instant, Method, String)>>,
}

/// Why a job failed.
pub(crate) type Outcome<T = ()> = Result<T, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    value: Vec<IgnoredAny>,
    next_link: Option<String>,
}

impl Sdk {
    pub(crate) fn new(program: Program, job: usize, caller: &Caller, seed: u64) -> Self {
        let name = match program {
            Program::Go => "azsdk-go-armcompute/v6.4.0",
            Program::Python => "azsdk-python-azure-mgmt-compute/34.1.0",
            Program::Autoscaler => "cluster-autoscaler/v1.35.0",
            Program::DiskDriver => "disk.csi.azure.com/v1.33.0",
        };
        Self {
            program,
            caller: caller.with("user-agent", &format!("{name} job/{job}")).with("content-type", "application/json"),
            random: fastrand::Rng::with_seed(seed).into(),
            blocked_until: [Instant::now(); 2].map(Cell::new),
            refusals: RefCell::default(),
        }
    }

    /// Gives the first answer that is not worth a retry.
    pub(crate) async fn send(&self, method: Method, url: &str, body: &str) -> Outcome<Reply> {
        let is_azclient = matches!(self.program, Program::Autoscaler | Program::DiskDriver);
        let (blocked_until, mut statuses) = (&self.blocked_until[usize::from(method != Method::GET)], Vec::new());
        for retried in 0..=RETRIES {
            let reply = match blocked_until.get() <= Instant::now() {
                true => timeout(TRY_TIMEOUT, self.caller.try_send(method.clone(), url, body.to_owned())).await.ok(),
                false => None,
            };
            let reply = reply.flatten();
            let (status, mut asked) = reply.as_ref().map_or((0, None), |it| (it.status.as_u16(), retry_after(it)));
            if !matches!(status, 0 | 408 | 429 | 500 | 502..=504) {
                return Ok(reply.unwrap());
            }
            statuses.push(status);
            if status == 429 {
                self.refusals.borrow_mut().push((Instant::now(), method.clone(), url.to_owned()));
                if is_azclient {
                    blocked_until.set(Instant::now() + asked.take().unwrap_or_default());
                }
            }
            if retried == RETRIES || self.program != Program::Python && asked > Some(Duration::from_secs(60)) {
                break;
            }
            let unit = if is_azclient { 5.0 } else { 0.8 } * (0.8 + self.random.borrow_mut().f64() / 2.0);
            sleep(asked.unwrap_or(Duration::from_secs_f64(unit * f64::from((2 << retried) - 1)))).await;
        }
        Err(format!("{method} {} got {statuses:?}", path(url)))
    }

    pub(crate) async fn get(&self, url: &str) -> Outcome<Reply> {
        successful(self.send(Method::GET, url, "").await?)
    }

    /// Counts the items of all pages.
    pub(crate) async fn list(&self, url: &str) -> Outcome<usize> {
        let (mut link, mut items) = (Some(url.to_owned()), 0);
        while let Some(url) = link {
            let page: Page = serde_json::from_slice(&self.get(&url).await?.body).unwrap();
            (link, items) = (page.next_link, items + page.value.len());
        }
        Ok(items)
    }

    /// Polls a write's operation, at once and then as ARM asks.
    pub(crate) async fn finish(&self, write: &Reply) -> Outcome {
        let link = write.header("azure-asyncoperation").unwrap();
        loop {
            let poll = self.get(link).await?;
            if poll.json()["status"] != "InProgress" {
                return Ok(());
            }
            sleep(retry_after(&poll).unwrap_or(Duration::from_secs(5))).await;
        }
    }
}

pub(crate) fn successful(reply: Reply) -> Outcome<Reply> {
    if reply.status.is_success() { Ok(reply) } else { Err(format!("{}: {:?}", reply.status, reply.body)) }
}

/// In lower case, with no origin.
pub(crate) fn path(url: &str) -> String {
    url[url.find("/subscriptions/").unwrap()..].split('?').next().unwrap().to_lowercase()
}

fn retry_after(reply: &Reply) -> Option<Duration> {
    Some(Duration::from_secs(reply.header("retry-after")?.parse().ok()?))
}
