//! The work that callers do.

use std::{fmt, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use crate::sdk::{Outcome, Program, Sdk, successful};

pub(crate) struct Job {
    pub(crate) principal: &'static str,
    pub(crate) program: Program,
    pub(crate) start: Duration,
    pub(crate) step: Step,
    /// One step for each.
    pub(crate) ids: Vec<String>,
    pub(crate) workers: usize,
    /// What a worker waits after each step.
    pub(crate) pause: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Read,
    /// Reads a list of this length.
    List(usize),
    /// Reads, writes back, polls to the end, and reads again.
    Update,
    /// Writes, and does not look back.
    Patch,
}

pub(crate) fn url(id: &str) -> String {
    format!("{id}?api-version=2024-11-01")
}

impl Job {
    pub(crate) async fn run(&self, sdk: &Sdk) -> Outcome {
        let step = async |id: &String| {
            match self.step {
                Step::Read => read(sdk, id).await?,
                Step::List(length) => assert_eq!(sdk.list(&url(id)).await?, length, "{id}"),
                Step::Update => update(sdk, id).await?,
                Step::Patch => drop(successful(sdk.send(Method::PATCH, &url(id), "{}").await?)?),
            }
            sleep(self.pause).await;
            Ok(())
        };
        stream::iter(&self.ids).map(Ok).try_for_each_concurrent(self.workers, step).await
    }
}

async fn read(sdk: &Sdk, id: &str) -> Outcome {
    #[derive(Deserialize)]
    struct Resource {
        id: String,
    }
    let resource: Resource = serde_json::from_slice(&sdk.get(&url(id)).await?.body).unwrap();
    assert!(resource.id.eq_ignore_ascii_case(id), "{id} was answered with {}", resource.id);
    Ok(())
}

async fn update(sdk: &Sdk, id: &str) -> Outcome {
    // A 412 is the one error that the proxy may add: the read was outdated.
    for _ in 0..5 {
        let mut body = sdk.get(&url(id)).await?.json();
        body["tags"]["updated"] = json!("yes");
        body.as_object_mut().unwrap().remove("etag");
        let write = sdk.send(Method::PUT, &url(id), &body.to_string()).await?;
        if write.status != 412 {
            sdk.finish(&successful(write)?).await?;
            return read(sdk, id).await;
        }
    }
    Err(format!("{id} got 412 five times"))
}

impl fmt::Display for Job {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { principal, program, start, step, ids, workers, pause } = self;
        let (count, first) = (ids.len(), ids[0].rsplit("/providers/").next().unwrap());
        write!(out, "{program:?} as {principal} at {start:?}: {count} x {step:?} like {first}")?;
        write!(out, ", {workers} at once, pausing {pause:?}")
    }
}
