//! When a run of misses becomes a list, and what it costs when that goes wrong.

use std::time::Duration;

use arm_simulator::{CallKind, Fault, Latency, Matcher, ScaleSet};
use armcache::Config;
use futures_util::future::join_all;
use harness::allowed_calls;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::*;

const OVERDRAFT: u64 = 21;

fn lists() -> Matcher {
    Matcher::any().kind(CallKind::List)
}

/// How many of `ids` are fetched singly before a list answers one.
async fn misses_before_list(cluster: &Cluster, ids: &[String]) -> Option<usize> {
    for (misses, id) in ids.iter().enumerate() {
        match cluster.read(id).await.as_str() {
            LISTED => return Some(misses),
            outcome => assert_eq!(outcome, MISS),
        }
    }
    None
}

#[tokio::test(start_paused = true)]
async fn fourth_miss_fetches_a_list_of_unknown_size() {
    let cluster = Cluster::new().await;
    let ids = cluster.addresses(20);
    assert_eq!(misses_before_list(&cluster, &ids).await, Some(3));
    assert_eq!(cluster.read(&ids[19]).await, MEMBER);
    assert_eq!((cluster.arm.counters().calls, cluster.requests("listed")), (4, 1.0));
}

#[tokio::test(start_paused = true)]
async fn known_list_takes_as_many_misses_as_it_had_pages_if_the_allowance_has_them() {
    for (page_size, misses) in [(100, Some(3)), (6, Some(4)), (2, None)] {
        let cluster = Cluster::new().await;
        cluster.arm.configure(|arm| arm.page_size = page_size);
        let ids = cluster.addresses(30);
        cluster.get(&cluster.group.network("publicIPAddresses")).await;
        cluster.wait(Duration::from_secs(15)).await;
        assert_eq!(misses_before_list(&cluster, &ids).await, misses);
    }
}

#[tokio::test(start_paused = true)]
async fn list_of_scale_set_vms_is_priced_in_its_own_scarce_bucket() {
    let cluster = Cluster::new().await;
    let pool = cluster.pool(400);
    cluster.get(&instances(&pool)).await;
    cluster.wait(COMPUTE_TTL).await;
    let ids: Vec<_> = (0..20).map(|number| instance(&pool, number)).collect();
    assert_eq!(misses_before_list(&cluster, &ids).await, Some(19), "four pages of another list are worth four misses");
}

#[tokio::test(start_paused = true)]
async fn misses_count_only_if_distinct_and_within_a_ttl() {
    let cluster = Cluster::new().await;
    let ids = cluster.addresses(20);
    for _ in 0..20 {
        cluster.get(&cluster.group.network("publicIPAddresses/absent")).await;
    }
    for id in &ids {
        sleep(Duration::from_secs(6)).await;
        cluster.read(id).await;
    }
    assert_eq!(cluster.arm.counters().lists, 0);
}

#[tokio::test(start_paused = true)]
async fn concurrent_misses_share_one_list() {
    let cluster = Cluster::new().await;
    let ids = cluster.addresses(50);
    join_all(ids.iter().map(|id| cluster.read(id))).await;
    let counters = cluster.arm.counters();
    assert_eq!((counters.members, counters.lists, cluster.requests("listed")), (3, 1, 47.0));
}

#[tokio::test(start_paused = true)]
async fn embedded_children_are_promoted_too() {
    let cluster = Cluster::new().await;
    cluster.group.add_cluster_network();
    let ids: Vec<_> =
        (0..20).map(|route| cluster.group.network(&format!("routeTables/routes/routes/{route}"))).collect();
    ids.iter().for_each(|id| cluster.arm.put(id, json!({})));
    assert_eq!(misses_before_list(&cluster, &ids).await, Some(3));
}

#[tokio::test(start_paused = true)]
async fn member_that_the_list_lacks_is_fetched_singly_and_causes_no_second_list() {
    let cluster = Cluster::new().await;
    cluster.addresses(1);
    for number in 0..30 {
        let reply = cluster.get(&cluster.group.network(&format!("publicIPAddresses/absent-{number}"))).await;
        assert_eq!((reply.status.as_u16(), reply.cache_status()), (404, MISS));
    }
    assert_eq!(cluster.arm.counters().lists, 1);
}

#[tokio::test(start_paused = true)]
async fn members_are_fetched_singly_for_a_while_after_their_list_failed() {
    let faults =
        [Fault::Status(500), Fault::Status(403), Fault::Status(404), Fault::Reset, Fault::CutBody, Fault::Hang];
    for fault in faults.into_iter().chain([Fault::Body("<html>".into())]) {
        let cluster = Cluster::new().await;
        let ids = cluster.addresses(60);
        cluster.arm.inject(lists(), fault.clone(), usize::MAX);
        assert_eq!(misses_before_list(&cluster, &ids[..9]).await, None, "{fault:?}");
        cluster.arm.clear_faults();
        for ids in ids[9..].chunks(26) {
            cluster.wait(Duration::from_secs(20)).await;
            assert_eq!(misses_before_list(&cluster, ids).await, None, "{fault:?}");
        }
        cluster.wait(Duration::from_secs(600)).await;
        assert_eq!(misses_before_list(&cluster, &ids).await, Some(3), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn pause_doubles_while_a_list_stays_too_slow() {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| arm.page_latency = Latency::millis(16_000, 0));
    let ids = cluster.addresses(15);
    for (seconds, lists) in [(0, 1), (80, 1), (80, 0), (80, 1)] {
        cluster.wait(Duration::from_secs(seconds)).await;
        assert_eq!((misses_before_list(&cluster, &ids).await, cluster.arm.counters().lists), (None, lists));
    }
}

#[tokio::test(start_paused = true)]
async fn failed_list_is_remembered_though_its_caller_hung_up() {
    let cluster = Cluster::new().await;
    let ids = cluster.addresses(30);
    cluster.arm.inject(lists(), Fault::Status(403), usize::MAX);
    misses_before_list(&cluster, &ids[..3]).await;
    timeout(Duration::from_millis(5), cluster.get(&ids[3])).await.unwrap_err();
    cluster.wait(Duration::from_secs(1)).await;
    misses_before_list(&cluster, &ids[9..]).await;
    assert_eq!(cluster.arm.counters().lists, 0);
}

#[tokio::test(start_paused = true)]
async fn list_slower_than_its_ttl_holds_members_no_longer_and_is_not_tried_again() {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| (arm.page_size, arm.page_latency) = (10, Latency::millis(1_400, 0)));
    let pool = cluster.pool(40);
    let ids: Vec<_> = (0..40).map(|number| instance(&pool, number)).collect();
    misses_before_list(&cluster, &ids[..3]).await;
    let later = async {
        sleep(Duration::from_millis(1200)).await;
        tokio::join!(cluster.read(&ids[9]), async { cluster.get(&instances(&pool)).await.json() })
    };
    let (first, (second, list)) = tokio::join!(cluster.read(&ids[3]), later);
    assert_eq!([first, second], [MISS; 2]);
    assert_eq!(list["value"].as_array().unwrap().len(), 40);
    assert_eq!(misses_before_list(&cluster, &ids[10..]).await, None);
    assert_eq!(cluster.arm.counters().lists, 4);
}

#[tokio::test(start_paused = true)]
async fn members_do_not_queue_behind_a_list_that_is_overdue_or_throttled() {
    for fault in [Fault::Hang, Fault::Throttle(15)] {
        let cluster = Cluster::new().await;
        let pool = cluster.pool(20);
        let ids: Vec<_> = (0..20).map(|number| instance(&pool, number)).collect();
        cluster.arm.inject(lists(), fault.clone(), 1);
        let members = async {
            sleep(COMPUTE_TTL).await;
            let began = Instant::now();
            misses_before_list(&cluster, &ids).await;
            assert!(began.elapsed() < Duration::from_secs(1), "{fault:?}");
        };
        let list = instances(&pool);
        tokio::join!(cluster.get(&list), members);
    }
}

#[tokio::test(start_paused = true)]
async fn flexible_stubs_cost_one_list() {
    let cluster = Cluster::new().await;
    let set = cluster.group.add_scale_set(ScaleSet::flexible("flex", 12));
    for _ in 0..3 {
        for stub in cluster.arm.members(&instances(&set)) {
            assert_eq!(cluster.get(&stub).await.status, 400);
        }
        sleep(COMPUTE_TTL).await;
    }
    assert_eq!(cluster.arm.counters().lists, 1);
}

#[tokio::test(start_paused = true)]
async fn list_too_long_for_four_misses_is_fetched_once_enough_have_paid() {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| arm.page_size = 10);
    let ids = cluster.addresses(60);
    // Three pages were lost, and each read brings a tenth of one.
    assert!(matches!(misses_before_list(&cluster, &ids).await, Some(39 | 40)));
    assert_eq!(cluster.arm.counters().lists, 3 + 6);
}

#[tokio::test(start_paused = true)]
async fn reader_of_a_promoted_list_gets_all_of_it() {
    let cluster = Cluster::new().await;
    cluster.arm.configure(|arm| arm.page_size = 1);
    let (ids, list) = (cluster.addresses(40), cluster.group.network("publicIPAddresses"));
    misses_before_list(&cluster, &ids[..3]).await;
    let (member, list) = tokio::join!(biased; cluster.read(&ids[3]), cluster.get(&list));
    assert_eq!((member.as_str(), list.json()["value"].as_array().unwrap().len()), (LISTED, 40));
    assert_eq!(cluster.arm.counters().lists, 40);
}

#[derive(Debug, Default)]
struct Hardship {
    page_size: usize,
    page_millis: u64,
    pause_millis: u64,
    write_every: Option<usize>,
    failing_page: Option<u32>,
}

#[tokio::test(start_paused = true)]
async fn lists_cost_at_most_the_margin() {
    let usual = || Hardship { page_size: 20, page_millis: 20, ..Hardship::default() };
    let hardships = [
        Hardship { page_size: 1, ..usual() },
        Hardship { page_size: 1, page_millis: 400, pause_millis: 500, ..usual() },
        Hardship { page_size: 2, failing_page: Some(60), pause_millis: 100, ..usual() },
        Hardship { page_millis: 1_400, ..usual() },
        Hardship { page_millis: 5_000, pause_millis: 1_000, ..usual() },
        Hardship { write_every: Some(1), ..usual() },
        Hardship { write_every: Some(11), ..usual() },
        Hardship { page_size: 3, write_every: Some(9), ..usual() },
        Hardship { pause_millis: 1_200, ..usual() },
    ];
    for hardship in hardships {
        let mut config = Config::default();
        // A retry is a call that the client would have made itself.
        config.retry.max_retries = 0;
        let cluster = Cluster::with(config).await;
        let latency = Latency::millis(hardship.page_millis, 0);
        cluster.arm.configure(|arm| (arm.page_size, arm.page_latency) = (hardship.page_size, latency));
        if let Some(page) = hardship.failing_page {
            cluster.arm.inject(Matcher::any().page(page), Fault::Status(502), usize::MAX);
        }
        let ids = cluster.addresses(200);
        for (reads, id) in (1..).zip(&ids) {
            assert_eq!(cluster.get(id).await.json()["id"], *id);
            let counters = cluster.arm.counters();
            assert!(
                counters.members + counters.lists <= allowed_calls(reads as u64),
                "{hardship:?} {reads} {counters:?}"
            );
            if hardship.write_every.is_some_and(|every| reads % every == 0) {
                cluster.patch(&ids[0], &json!({})).await;
            }
            sleep(Duration::from_millis(hardship.pause_millis)).await;
        }
        assert!(cluster.arm.counters().lists > 0, "{hardship:?} caused no list");
    }
}

#[tokio::test(start_paused = true)]
async fn lists_that_leave_together_cost_at_most_the_margin_and_one_overdraft() {
    for (page_size, page_millis, pause_millis) in [(1, 20, 0), (4, 20, 60), (4, 1_400, 0), (2, 400, 100)] {
        let cluster = Cluster::new().await;
        cluster.arm.configure(|arm| (arm.page_size, arm.page_latency) = (page_size, Latency::millis(page_millis, 0)));
        let pools = ["a", "b", "c", "d"].map(|name| cluster.group.add_scale_set(ScaleSet::uniform(name, 40)));
        let nics = |pool| (0..40).map(move |node| format!("{}/networkInterfaces/nic", instance(pool, node)));
        let mut ids: Vec<_> = pools.iter().flat_map(|pool| nics(pool)).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut ids);
        for (reads, id) in (1..).zip(&ids) {
            assert_eq!(cluster.get(id).await.status, 200);
            let counters = cluster.arm.counters();
            assert!(
                counters.members + counters.lists <= allowed_calls(reads) + OVERDRAFT,
                "{page_size} {reads} {counters:?}"
            );
            sleep(Duration::from_millis(pause_millis)).await;
        }
        assert!(cluster.arm.counters().lists >= 4, "pages of {page_size} caused no lists");
    }
}
