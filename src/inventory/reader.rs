//! One request's reads through the layers below, all with its caller's own token.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tower::ServiceExt;

use super::{
    Api, Below,
    indexes::{AnyIndex, Index},
    problem::Problem,
    resource_group::Target,
};
use crate::{
    arm::{
        claims::Principal,
        digest::Digest,
        document::SeenResource,
        page::{Envelope, FollowedLinks, Items},
        route::TrackedResource,
    },
    message::{Call, Outcome, Reply},
    store::Key,
    task::offload,
};

/// For all pages of a list that the cache did not merge.
const LARGEST_LIST: usize = 256 << 20;

pub(super) struct Reader {
    pub(super) inventory: Arc<Api>,
    call: Call,
    next: Below,
    /// Each list is read once, so that one answer does not mix two generations of it.
    lists: Mutex<Vec<ReadList>>,
}

struct ReadList {
    target: Target,
    index: AnyIndex,
    fingerprint: u64,
    /// Whether ARM was asked after this request arrived.
    is_fresh: bool,
}

impl Reader {
    pub(super) fn new(inventory: Arc<Api>, mut call: Call, next: Below) -> Self {
        // These are about the inventory's answer, and would keep the cache from answering its reads.
        for name in [header::RANGE, header::IF_RANGE, header::IF_MODIFIED_SINCE, header::IF_UNMODIFIED_SINCE] {
            call.headers.remove(name);
        }
        Self { inventory, call, next, lists: Mutex::default() }
    }

    /// The caller, once ARM has vouched for its token. Nothing remembered is touched without it.
    pub(super) fn principal(&self) -> Option<Principal> {
        self.call.token.as_ref().filter(|token| token.is_trusted(Instant::now())).map(|token| token.principal)
    }

    /// The index of a whole list.
    pub(super) async fn list<I: Index>(&self, target: &Target) -> Result<Arc<I>, Problem> {
        let wrong_kind = |_| Problem::malformed(&target.0, "it is not the kind of list that was expected");
        if let Some(list) = self.lists.lock().iter().find(|list| list.target == *target) {
            return list.index.clone().downcast().map_err(wrong_kind);
        }
        let reply = self.send(self.get(&target.0)?).await?;
        let is_fresh = matches!(reply.outcome, Outcome::Miss | Outcome::Bypass);
        let stored = reply.served.as_ref().map(|served| served.generation).zip(self.key(target));
        let build = self.build::<I>(target, reply);
        let any = match stored {
            Some((generation, key)) => self.inventory.indexes.get_or_build(key, generation, build).await?,
            None => Arc::new(build.await?),
        };
        let index: Arc<I> = any.clone().downcast().map_err(wrong_kind)?;
        let fingerprint = index.fingerprint();
        self.lists.lock().push(ReadList { target: target.clone(), index: any, fingerprint, is_fresh });
        Ok(index)
    }

    /// What the caller's principal last saw of a list that can no longer be read.
    pub(super) fn last_seen<I: Index>(&self, target: &Target) -> Option<Arc<I>> {
        self.inventory.indexes.last(self.key(target)?)
    }

    /// Whether the caller's principal has seen this member of a list go.
    pub(super) fn has_tombstone(&self, list: &Target, name: &str) -> bool {
        let path = list.path();
        let id = Digest::of_id(&format!("{}/{name}", path.as_str()));
        let owner = TrackedResource { collection: Digest::of_id(path.as_str()), id };
        self.principal().is_some_and(|principal| self.inventory.tombstones.table.state(principal, owner).is_some())
    }

    /// The last answers about the members of a list that the caller's principal has seen go.
    pub(super) fn buried(&self, list: &Target) -> impl Iterator<Item = SeenResource> + use<> {
        let collection = self.principal().map(|principal| Key(principal, Digest::of_id(list.path().as_str())));
        let tombstones = collection.map(|collection| self.inventory.tombstones.table.within(collection));
        tombstones.into_iter().flatten().filter_map(|tombstone| tombstone.last_seen)
    }

    /// One resource, or `None` if ARM does not have it.
    pub(super) async fn member<T: DeserializeOwned + Send + 'static>(
        &self,
        target: &Target,
    ) -> Result<Option<T>, Problem> {
        match self.send(self.get(&target.0)?).await {
            Ok(reply) => parse(target, read_body(target, reply, LARGEST_LIST).await?).await.map(Some),
            Err(problem) if problem.arm_status() == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(problem) => Err(problem),
        }
    }

    /// Changes when VMs or scale sets come or go in the lists read so far.
    pub(super) fn fingerprint(&self) -> u64 {
        self.lists.lock().iter().map(|list| list.fingerprint).fold(0, u64::wrapping_add)
    }

    /// Gives the lists that were answered from before this request, and reads them anew if asked again.
    pub(super) fn forget_cached_lists(&self) -> Vec<Target> {
        self.lists.lock().extract_if(.., |list| !list.is_fresh).map(|list| list.target).collect()
    }

    /// Has the cache fetch a list again.
    pub(super) async fn force(&self, target: &Target) -> Result<(), Problem> {
        let mut call = self.get(&target.0)?;
        call.max_age = Duration::ZERO;
        self.send(call).await.map(drop)
    }

    fn key(&self, target: &Target) -> Option<Key> {
        Some(Key(self.principal()?, Digest::of_id(&target.0)))
    }

    fn get(&self, target: &str) -> Result<Call, Problem> {
        let call = self.call.get(target).filter(|call| call.route.path.is_clean());
        call.ok_or_else(|| Problem::malformed(target, "no request can be made for this path"))
    }

    async fn send(&self, call: Call) -> Result<Reply, Problem> {
        let target = call.target.clone();
        let reply = self.next.clone().oneshot(call).await?;
        match reply.response.status() {
            StatusCode::OK => Ok(reply),
            _ => Err(Problem::of_answer(target.as_str(), reply.response).await),
        }
    }

    /// Reads a list to its end. Only one that the cache did not merge has more than one page.
    async fn build<I: Index>(&self, target: &Target, mut reply: Reply) -> Result<I, Problem> {
        let (mut members, mut bytes, mut followed) = (Vec::new(), 0, FollowedLinks::default());
        loop {
            let json = read_body(target, reply, LARGEST_LIST.saturating_sub(bytes)).await?;
            bytes += json.len();
            if has_tiny_items(json.clone()).await {
                return Err(Problem::malformed(&target.0, "its items are too many for their size"));
            }
            let page: Envelope<Vec<I::Member>> = parse(target, json).await?;
            members.extend(page.value);
            let Some(link) = page.link else {
                return Ok(offload(bytes, move || I::new(members)).await);
            };
            let next_page = followed.follow(&self.inventory.upstream, &link);
            let next_page = next_page.map_err(|cause| Problem::malformed(&target.0, cause))?;
            let mut call = self.get(next_page)?;
            call.is_urgent = true;
            reply = self.send(call).await?;
        }
    }
}

async fn read_body(target: &Target, mut reply: Reply, limit: usize) -> Result<Bytes, Problem> {
    reply.read(limit).await?.ok_or_else(|| Problem::malformed(&target.0, "it is too large"))
}

/// Only a large body is worth the second pass.
async fn has_tiny_items(json: Bytes) -> bool {
    let judge = |json: &[u8]| serde_json::from_slice::<Envelope<Items>>(json).is_ok_and(|page| page.value.0.is_none());
    json.len() > 8 << 20 && offload(json.len(), move || judge(&json)).await
}

async fn parse<T: DeserializeOwned + Send + 'static>(target: &Target, json: Bytes) -> Result<T, Problem> {
    let parsed = offload(json.len(), move || serde_json::from_slice(&json)).await;
    parsed.map_err(|error| Problem::malformed(&target.0, error))
}
