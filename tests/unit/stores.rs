//! What every store must do. `src/store.rs` mounts this, since the stores are private.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};

use super::{
    Entries, Key, Store,
    records::{Event, NewRecord, Records},
};
use crate::{
    ClientFamily, Config,
    arm::{claims::Principal, digest::Digest, document::Document, route::Route, stamp::Stamp},
    message::{Entry, Start},
    metrics::Metrics,
};

const LIST: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/publicIPAddresses";

#[tokio::test]
async fn local_store_conforms() {
    conform(Store::open(&Config::default(), &Metrics::new()).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn shared_store_conforms() {
    let server = harness::Redis::start().await;
    let config = Config { redis: Some(server.url().into()), ..Config::default() };
    conform(Store::open(&config, &Metrics::new()).await.unwrap()).await;
}

/// Each rule has a principal of its own.
async fn conform(store: Store) {
    let reads = |number| Reads { entries: &*store.entries, principal: Principal(Digest(number)) };
    entry_is_kept_for_its_principal_alone(reads(1), reads(2)).await;
    entry_is_outdated_by_its_own_stamps_even_before_it_is_stored(reads(3)).await;
    overlapping_fetches_leave_no_entry(reads(4)).await;
    latest_answer_of_any_source_wins(reads(5)).await;
    records_are_counted_in_order_and_kept_by_key(&*store.records).await;
}

#[derive(Clone, Copy)]
struct Reads<'a> {
    entries: &'a dyn Entries,
    principal: Principal,
}

fn route(tail: &str) -> Arc<Route> {
    Arc::new(Route::new(&Method::GET, &format!("{LIST}{tail}?api-version=1"), None))
}

impl Reads<'_> {
    async fn begin(self, tail: &str) -> Start {
        self.entries.begin(self.principal, &route(tail)).await
    }

    async fn finish(self, tail: &str, start: Start) {
        let entry = Entry {
            url: route(tail).read().unwrap().url.clone(),
            status: StatusCode::OK,
            headers: Box::default(),
            body: r#"{"value":[]}"#.into(),
            gzip: None,
            document: Document::default(),
            pages: 1,
            hits: Arc::default(),
            start,
            life: Duration::from_secs(600),
            life_on_error: Duration::ZERO,
            token: None,
            content: 0,
            generation: Entry::next_generation(),
            tombstones: Vec::new(),
            unlearned: Default::default(),
        };
        self.entries.finish(self.principal, &route(tail), Some(Arc::new(entry))).await;
    }

    async fn fetch(self, tail: &str) {
        self.finish(tail, self.begin(tail).await).await;
    }

    /// Which source of the member `/a` answers it.
    async fn source(self) -> Option<usize> {
        self.entries.lookup(self.principal, &route("/a")).await.latest().map(|(source, _)| source)
    }
}

async fn entry_is_kept_for_its_principal_alone(own: Reads<'_>, other: Reads<'_>) {
    own.fetch("/a").await;
    assert_eq!((own.source().await, other.source().await), (Some(0), None));
    assert_eq!((own.entries.size().0, own.entries.held()[0].0), (1, own.principal));
}

async fn entry_is_outdated_by_its_own_stamps_even_before_it_is_stored(reads: Reads<'_>) {
    let stamp = |tail| [Stamp::resource(route(tail).path.as_str())];
    reads.fetch("/a").await;
    reads.entries.invalidate(&stamp("/b")).await;
    assert_eq!(reads.source().await, Some(0));
    let overtaken = reads.begin("/a").await;
    reads.entries.invalidate(&stamp("/a")).await;
    assert_eq!(reads.source().await, None);
    reads.finish("/a", overtaken).await;
    assert_eq!(reads.source().await, None);
    assert!(reads.begin("/a").await.follows_write && !overtaken.follows_write);
}

async fn overlapping_fetches_leave_no_entry(reads: Reads<'_>) {
    let (first, second) = (reads.begin("/a").await, reads.begin("/a").await);
    assert!(first.sequence < second.sequence);
    reads.finish("/a", second).await;
    reads.finish("/a", first).await;
    assert_eq!(reads.source().await, None);
}

async fn latest_answer_of_any_source_wins(reads: Reads<'_>) {
    reads.fetch("/a").await;
    reads.fetch("").await;
    assert_eq!(reads.source().await, Some(1));
    reads.entries.finish(reads.principal, &route("/a"), None).await;
    assert_eq!(reads.source().await, None);
}

async fn records_are_counted_in_order_and_kept_by_key(records: &dyn Records) {
    let [own, other] = [6, 7].map(|number| Key(Principal(Digest(number)), Digest(1)));
    for (id, etag) in [(1, "first"), (2, "second"), (1, "first")] {
        let event = || Event::Matched(etag.to_owned());
        records.add(own, NewRecord { id, client: ClientFamily::Az, fetched: None, event: &event }).await;
    }
    let mut history = records.history(&[other, own]).await.records;
    history[1].sort_by_key(|record| record.at);
    assert!(history[0].is_empty() && records.has_room());
    assert_eq!(history[1].iter().map(|record| (record.id, record.count)).collect::<Vec<_>>(), [(2, 1), (1, 2)]);
    assert!(matches!(&*history[1][1].event, Event::Matched(etag) if etag == "first"));
}
