//! Past a bound, the caller who went past it is refused, and nobody else.

use std::{io, time::Duration};

use arm_simulator::{Fault, Matcher, Role, Simulator};
use armcache::Proxy;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use harness::{Caller, proxy_before};
use http::{Request, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use crate::wire::assert_error;

const MOMENT: Duration = Duration::from_millis(10);

struct Scene {
    arm: Simulator,
    proxy: Proxy,
    disk: String,
}

impl Scene {
    /// ARM never answers a URL that says `slow`.
    async fn new(toml: &str) -> Self {
        let arm = Simulator::default();
        arm.inject(Matcher::url("slow"), Fault::Delay(Duration::from_secs(3600)), 100_000);
        let disk = format!("{}?api-version=2024-11-01", arm.group().add_disk("data"));
        Self { proxy: proxy_before(&arm, toml::from_str(toml).unwrap()).await, arm, disk }
    }

    fn at(&self, address: u8) -> Proxy {
        self.proxy.for_peer([127, 0, 0, address].into())
    }

    fn newcomer(&self, name: &str, address: u8) -> Caller {
        Caller::new(&self.at(address), &self.arm.token(name, Role::Contributor))
    }

    async fn proven(&self, name: &str) -> Caller {
        let caller = self.newcomer(name, 1);
        assert_eq!(caller.get(&self.disk).await.status, 200);
        caller
    }

    /// Starts a read of a URL of its own for each caller. Gives those that still wait, and how many were refused.
    async fn slow_reads(&self, callers: impl Iterator<Item = Caller>) -> (JoinSet<harness::Reply>, usize) {
        let mut reads = JoinSet::new();
        for (number, caller) in callers.enumerate() {
            let url = format!("{}&slow={number}", self.disk);
            reads.spawn(async move { caller.get(&url).await });
        }
        sleep(MOMENT).await;
        let refusals = std::iter::from_fn(|| reads.try_join_next()).map(Result::unwrap);
        let refused = refusals.inspect(|reply| assert_error(reply, 503, "ServerBusy")).count();
        (reads, refused)
    }

    async fn assert_serves(&self, caller: &Caller) {
        let write = caller.send(http::Method::PATCH, &self.disk, json!({"tags": {"a": "b"}}).to_string()).await;
        assert!(write.status.is_success(), "{write:?}");
        assert_eq!(caller.get(write.header("azure-asyncoperation").unwrap()).await.status, 200);
        assert_eq!(caller.get(&self.disk).await.status, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn reader_with_more_open_reads_than_the_limit_costs_others_nothing() {
    let scene = Scene::new("").await;
    let (greedy, other) = (scene.proven("greedy").await, scene.proven("other").await);
    let url = format!("{}&slow", scene.disk);
    let mut reads = JoinSet::new();
    for _ in 0..10_240 {
        let (greedy, url) = (greedy.clone(), url.clone());
        reads.spawn(async move { greedy.get(&url).await });
    }
    sleep(MOMENT).await;
    assert_eq!(std::iter::from_fn(|| reads.try_join_next()).count(), 10_240 - 7_500);
    scene.assert_serves(&other).await;
    scene.assert_serves(&scene.newcomer("new", 1)).await;
}

#[tokio::test(start_paused = true)]
async fn fetches_stay_on_the_account_of_a_caller_who_has_hung_up() {
    let scene = Scene::new("limits.waiters = 40").await;
    let (greedy, other) = (scene.proven("greedy").await, scene.proven("other").await);
    let (mut reads, refused) = scene.slow_reads(std::iter::repeat_n(greedy.clone(), 50)).await;
    assert_eq!(refused, 20);
    reads.shutdown().await;
    assert_error(&greedy.get(&format!("{}&more", scene.disk)).await, 503, "ServerBusy");
    scene.assert_serves(&other).await;
    sleep(Duration::from_secs(60)).await;
    scene.assert_serves(&greedy).await;
}

#[tokio::test(start_paused = true)]
async fn crowd_of_bad_tokens_leaves_room_for_the_proven_and_for_other_addresses() {
    let scene = Scene::new("limits.waiters = 64").await;
    let proven = scene.proven("controller").await;
    let forged = |number: u8, address| Caller::new(&scene.at(address), &format!("forged {number} {address}"));
    let (_reads, refused) = scene.slow_reads((0..100).map(|number| forged(number, 1))).await;
    assert_eq!(refused, 100 - 36);
    scene.assert_serves(&scene.newcomer("new", 2)).await;
    let (_reads, refused) = scene.slow_reads((2..102).map(|address| forged(0, address))).await;
    assert_eq!(refused, 100 - 12);
    scene.assert_serves(&proven).await;
}

#[tokio::test(start_paused = true)]
async fn unfinished_uploads_cost_others_nothing() {
    for has_token in [false, true] {
        let scene = Scene::new("limits.request_body = '1000 B'").await;
        let token = scene.arm.token("greedy", Role::Contributor);
        Caller::new(&scene.at(1), &token).get(&scene.disk).await;
        let mut uploads = JoinSet::new();
        for size in [1000; 16].into_iter().chain([100; 10]).chain([1; 100]) {
            let start = stream::iter([io::Result::Ok(Frame::data(Bytes::from(vec![0; size])))]);
            let mut request = Request::put(&scene.disk);
            if has_token {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            uploads.spawn(scene.at(1).handle(request.body(StreamBody::new(start.chain(stream::pending()))).unwrap()));
        }
        sleep(MOMENT).await;
        let refusals: Vec<_> = std::iter::from_fn(|| uploads.try_join_next()).map(|it| it.unwrap().status()).collect();
        assert!(refusals.len() >= 10 && refusals.iter().all(|status| *status == StatusCode::SERVICE_UNAVAILABLE));
        scene.assert_serves(&scene.newcomer("new", 1)).await;
    }
}
