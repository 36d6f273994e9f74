//! Follows a list's links, and merges its pages into one body.
//!
//! If it cannot get them all, the caller gets those that were fetched with the link to the rest. So
//! no page is fetched in vain, and a short list never looks complete.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::Either;
use http::{StatusCode, header};
use tokio::time::{Instant, timeout_at};
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use crate::{
    Config, Origin,
    arm::page::{self, FollowedLinks, Page},
    message::{Answer, Call, Failure, Inner, Reply, body, forward_to_inner},
    task::offload,
};

#[derive(Clone)]
pub(crate) struct Paginate<S> {
    pager: Arc<Pager>,
    inner: S,
}

struct Pager {
    upstream: Origin,
    /// Counted from the call's arrival.
    timeout: Duration,
    max_bytes: usize,
}

/// A list so far.
struct List {
    first: Reply,
    /// The members of each page.
    pages: Vec<Bytes>,
    next_link: Option<String>,
}

impl<S> Paginate<S> {
    pub(crate) fn layer(config: &Config) -> impl Layer<S, Service = Self> + use<S> {
        let (timeout, max_bytes) = (config.limits.list_timeout, config.cache.entry_bytes());
        let pager = Arc::new(Pager { upstream: config.upstream_origin(), timeout, max_bytes });
        layer_fn(move |inner| Self { pager: pager.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Paginate<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        match call.route.is_list {
            true => Either::Right(Box::pin(self.pager.clone().list(call, self.inner.clone()))),
            false => Either::Left(self.inner.call(call)),
        }
    }
}

impl Pager {
    async fn list(self: Arc<Self>, call: Call, inner: impl Inner) -> Result<Reply, Failure> {
        let mut first = inner.clone().oneshot(call.clone()).await?;
        // Without a link, the page is all there is, or something that `fill` will refuse to store.
        let Some((members, next_link @ Some(_))) = split(&mut first, Page::may_continue).await else {
            return Ok(first);
        };
        let mut list = List { first, pages: vec![members], next_link };
        let rest = timeout_at(call.arrived + self.timeout, self.follow(&mut list, &call, inner)).await;
        if let Err(reason) = rest.unwrap_or(Err("it took too long")) {
            tracing::debug!(list = call.route.path.as_str(), reason, "the rest of a list passes through page by page");
        }
        let List { mut first, pages, next_link } = list;
        first.pages = pages.len() as u32;
        let merged = offload(length(&pages), move || page::merge(pages, next_link.as_deref())).await;
        first.replace_body(body::whole(merged));
        first.response.headers_mut().remove(header::ETAG);
        Ok(first)
    }

    /// Adds pages until the list is whole, or gives the reason for stopping.
    async fn follow(&self, list: &mut List, call: &Call, inner: impl Inner) -> Result<(), &'static str> {
        let mut followed = FollowedLinks::default();
        while let Some(link) = &list.next_link {
            let page = call.get(followed.follow(&self.upstream, link)?).ok_or("its nextLink is no URL")?;
            if call.fetch.as_ref().is_some_and(|fetch| list.pages.len() >= fetch.page_budget()) {
                return Err("it costs more than it saves");
            }
            let page = Call { fetch: call.fetch.clone(), is_urgent: true, arrived: Instant::now(), ..page };
            let mut reply = inner.clone().oneshot(page).await.map_err(|_| "a page got no answer")?;
            let (members, next_link) = split(&mut reply, |_| true).await.ok_or("a page failed or cannot be merged")?;
            list.pages.push(members);
            list.first.memory.append(&mut reply.memory);
            list.next_link = next_link;
            if length(&list.pages) > self.max_bytes {
                return Err("it is too large");
            }
        }
        Ok(())
    }
}

/// A page's members and its link, if it can be merged with others.
async fn split(reply: &mut Reply, is_worth_parsing: fn(&[u8]) -> bool) -> Option<(Bytes, Option<String>)> {
    let json = body::in_memory(reply.response.body()).filter(|_| reply.status() == StatusCode::OK)?;
    offload(json.len(), move || {
        let page = is_worth_parsing(&json).then(|| Page::parse(&json))?.filter(|page| page.is_mergeable)?;
        Some((json.slice(page.members), page.next_link))
    })
    .await
}

fn length(pages: &[Bytes]) -> usize {
    pages.iter().map(Bytes::len).sum()
}
