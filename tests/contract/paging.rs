//! A paged list is fetched whole, or not stored at all.

use std::time::Duration;

use armcache::Config;
use harness::{PROXY_ORIGIN, Reply};
use serde_json::{Value, json};
use wiremock::{Request, ResponseTemplate};

use crate::rig::*;

fn list() -> String {
    compute("snapshots")
}

pub(crate) fn page_target(number: usize) -> String {
    format!("{}&%24skiptoken=a%2Bb/c%3d-{number}", list())
}

fn page_number(query: Option<&str>) -> usize {
    query.unwrap().split_once("%3d-").map_or(0, |(_, number)| number.parse().unwrap())
}

pub(crate) fn page(rig: &Wired, members: Value, next: usize) -> ResponseTemplate {
    ok(json!({"value": members, "nextLink": rig.link(&page_target(next))}))
}

pub(crate) fn serve(rig: &Wired, pages: Vec<ResponseTemplate>) {
    rig.on("GET", &list(), move |request: &Request| pages[page_number(request.url.query())].clone());
}

/// The members that a client gets by following every link.
async fn walk(rig: &Wired) -> Vec<Value> {
    let (mut members, mut link) = (Vec::new(), Some(list()));
    while let Some(url) = link {
        let page = rig.caller.get(&url).await.json();
        members.extend(page["value"].as_array().unwrap().clone());
        link = page["nextLink"].as_str().map(Into::into);
    }
    members
}

#[track_caller]
fn assert_is_first_page(reply: &Reply) {
    assert_eq!(reply.json()["nextLink"], format!("{PROXY_ORIGIN}{}", page_target(1)), "{reply:?}");
    assert!(!reply.is_hit());
}

#[tokio::test]
async fn pages_even_empty_ones_are_served_as_one_list() {
    for last in [json!({"value": [4]}), json!({"value": [4], "nextLink": null}), json!({"nextLink": "", "value": [4]})]
    {
        let rig = Wired::new().await;
        let pages = [json!([]), json!([1, 2]), json!([]), json!([3])].into_iter().zip(1..);
        serve(&rig, pages.map(|(members, next)| page(&rig, members, next)).chain([ok(last)]).collect());
        for is_hit in [false, true] {
            let reply = rig.caller.get(&list()).await;
            assert_eq!((reply.json(), reply.is_hit()), (json!({"value": [1, 2, 3, 4]}), is_hit));
            assert_eq!(reply.header("content-length"), None);
        }
        assert_eq!(rig.calls().await, 5);
        assert_eq!(rig.last_request().await.headers["authorization"], format!("Bearer {}", token("alice", "first")));
    }
}

#[tokio::test]
async fn single_page_with_other_fields_is_stored_as_it_came() {
    let (rig, only) = (Wired::new().await, json!({"value": [1], "count": 1, "nextLink": null}));
    serve(&rig, vec![ok(only.clone())]);
    rig.warm(&list()).await;
    assert_eq!(rig.caller.get(&list()).await.json(), only);
}

#[tokio::test]
async fn refused_page_is_left_for_the_caller_to_ask_for() {
    for status in [401, 403, 500, 503] {
        let rig = Wired::new().await;
        serve(&rig, vec![page(&rig, json!([1]), 1), error(status, "OfPageTwo")]);
        for _ in 0..2 {
            assert_is_first_page(&rig.caller.get(&list()).await);
            let reply = rig.caller.get(&page_target(1)).await;
            assert_eq!((reply.status.as_u16(), &reply.json()["error"]["code"]), (status, &json!("OfPageTwo")));
        }
    }
}

#[tokio::test]
async fn page_that_cannot_be_merged_leaves_the_paging_to_the_caller() {
    let cut_off = ResponseTemplate::new(200).set_body_string("{\"value\": [2");
    // A later page's 404 must not pass for the list's.
    for second in [error(404, "NotFound"), cut_off, ok(json!({"value": null})), ok(json!({"value": [], "count": 1}))] {
        let rig = Wired::new().await;
        serve(&rig, vec![page(&rig, json!([1]), 1), second]);
        for _ in 0..2 {
            assert_is_first_page(&rig.caller.get(&list()).await);
        }
    }
}

#[tokio::test]
async fn link_under_another_spelling_is_rewritten_and_its_page_never_stored() {
    for name in ["NextLink", "NEXTLINK", "nextlink", "odata.nextLink", "@odata.nextLink"] {
        let rig = Wired::new().await;
        serve(&rig, vec![ok(json!({"value": [1], name: rig.link("/more")}))]);
        assert_eq!(rig.caller.get(&list()).await.json()[name], format!("{PROXY_ORIGIN}/more"));
        assert!(!rig.is_cached(&list()).await, "{name}");
    }
}

#[tokio::test]
async fn links_that_loop_are_followed_once() {
    let rig = Wired::new().await;
    serve(&rig, vec![page(&rig, json!([1]), 1), page(&rig, json!([2]), 2), page(&rig, json!([3]), 1)]);
    assert_is_first_page(&rig.caller.get(&list()).await);
    assert_eq!(rig.calls().await, 3);
}

#[tokio::test]
async fn link_that_leaves_the_upstream_is_not_followed() {
    let (rig, elsewhere) = (Wired::new().await, Wired::new().await);
    let first = json!({"value": [1], "nextLink": elsewhere.link(&page_target(1))});
    serve(&rig, vec![ok(first.clone())]);
    assert_eq!(rig.caller.get(&list()).await.json(), first);
    assert!(!rig.is_cached(&list()).await);
    assert_eq!((rig.calls().await, elsewhere.calls().await), (2, 0));
}

#[tokio::test]
async fn list_over_the_cap_passes_through_and_is_never_cut() {
    for member_size in [4_000, 40_000] {
        let rig = Wired::with(config("cache.max_entry_size = '10 KB'")).await;
        let members = ["a", "b", "c"].map(|letter| json!(letter.repeat(member_size)));
        let pages = vec![
            page(&rig, json!([members[0]]), 1),
            page(&rig, json!([members[1]]), 2),
            ok(json!({"value": [members[2]]})),
        ];
        serve(&rig, pages);
        assert_eq!(walk(&rig).await, members);
        let calls = rig.calls().await;
        assert_eq!(walk(&rig).await, members);
        assert_eq!(rig.calls().await - calls, 3, "the proxy tried again to fetch the list whole");
    }
}

#[tokio::test]
async fn top_and_a_callers_own_skip_token_get_one_page() {
    let rig = Wired::new().await;
    serve(&rig, vec![page(&rig, json!([1]), 1), page(&rig, json!([2]), 2)]);
    for _ in 0..2 {
        assert_is_first_page(&rig.caller.get(&format!("{}&$top=1", list())).await);
        assert_eq!(rig.caller.get(&page_target(1)).await.json()["value"], json!([2]));
    }
    assert_eq!(rig.calls().await, 4);
}

/// A list of `pages` pages that take a second each, and hold the number of their call.
async fn slow_pages(config: Config, pages: usize) -> Scripted {
    Scripted::new(config, move |request, answer| {
        if request.method() == "GET" {
            let next = page_number(request.uri().query()) + 1;
            let link = (next < pages).then(|| format!("{}{}", Scripted::ORIGIN, page_target(next)));
            (answer.body, answer.delay) = (json!({"value": [answer.serial], "nextLink": link}), Duration::from_secs(1));
        }
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn list_past_its_deadline_passes_through_well_before_clients_give_up() {
    let rig = slow_pages(config(""), 100).await;
    let start = tokio::time::timeout(Duration::from_secs(40), rig.caller.get(&list())).await.unwrap().json();
    let pages = start["value"].as_array().unwrap().len();
    assert_eq!((pages, &start["nextLink"]), (30, &json!(format!("{PROXY_ORIGIN}{}", page_target(30)))));
}

#[tokio::test(start_paused = true)]
async fn lists_age_counts_from_its_first_page() {
    let rig = slow_pages(Config::default(), 4).await;
    rig.caller.get(&list()).await;
    assert_eq!(rig.caller.get(&list()).await.header("age"), Some("4"));
    assert!(!rig.get_after(1.0, &list()).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn write_between_two_pages_outdates_the_whole_list() {
    let (rig, url, member) = (slow_pages(config(""), 2).await, list(), compute("snapshots/a"));
    let (torn, _) = tokio::join!(rig.caller.get(&url), after(0.5, rig.caller.delete(&member)));
    assert_eq!(torn.json()["value"], json!([1, 3]));
    assert_eq!(rig.caller.get(&url).await.json()["value"], json!([4, 5]));
}
