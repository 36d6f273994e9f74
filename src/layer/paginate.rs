//! Fetches a paged list whole for the cache: all of it, or none.

use std::{sync::Arc, time::Duration};

use ahash::AHashSet;
use bytes::Bytes;
use http::{StatusCode, header};
use tokio::time::timeout_at;

use super::{Middleware, Stack};
use crate::{
    Origin,
    arm::{
        digest::Digest,
        page::{self, Page},
    },
    body,
    call::{Answer, Call, Fill, Reply},
    eventual::Eventual,
    failure::Failure,
    offload::{freed_aside, offload},
};

pub(crate) const MAX_PAGES: usize = 2_000;

pub(crate) struct Paginate {
    pub(crate) upstream: Origin,
    /// Counted from the call's arrival. With `None`, no link is followed.
    pub(crate) patience: Option<Duration>,
}

enum Rest {
    /// The members of each page.
    Fetched(Vec<Bytes>),
    /// An error that says nothing about the link, and that the caller should know.
    Refused(Reply),
    /// The caller gets the first page, and follows the links itself.
    Abandoned(&'static str),
}

impl Middleware for Paginate {
    fn handle(self: &Arc<Self>, call: Call, next: &Stack) -> Answer {
        if call.fill.is_none() || !call.route.is_list {
            return next.run(call);
        }
        Eventual::later(self.clone().list(call, next.clone()))
    }
}

impl Paginate {
    async fn list(self: Arc<Self>, call: Call, next: Stack) -> Result<Reply, Failure> {
        let mut first = next.run(call.clone()).await?;
        let Some(json) = whole_page(&first) else { return Ok(first) };
        let Some(Page { members, next_link: Some(link), is_mergeable }) = parse(&json, Page::may_continue).await else {
            // All there is, or something that the cache will refuse to store.
            return Ok(first);
        };
        let rest = match self.patience.filter(|_| is_mergeable) {
            Some(patience) => {
                let rest = self.rest(json.slice(members), link, &call, &next);
                let rest = timeout_at(call.arrived + patience, rest).await;
                rest.unwrap_or(Ok(Rest::Abandoned("it took too long")))?
            }
            None => Rest::Abandoned("its first page cannot be merged"),
        };
        match rest {
            Rest::Fetched(pages) => {
                first.pages = u32::try_from(pages.len()).ok();
                let merged = offload(pages.iter().map(Bytes::len).sum(), move || page::merge(pages)).await;
                *first.response.body_mut() = body::whole(freed_aside(merged));
                first.response.headers_mut().remove(header::CONTENT_LENGTH);
                first.response.headers_mut().remove(header::ETAG);
            }
            Rest::Refused(reply) => return Ok(reply),
            Rest::Abandoned(reason) => {
                tracing::debug!(list = call.route.path.as_str(), reason, "list passes through page by page");
                first.pages = None;
            }
        }
        Ok(first)
    }

    async fn rest(&self, first: Bytes, mut link: String, call: &Call, next: &Stack) -> Result<Rest, Failure> {
        let mut pages = vec![first];
        let mut followed = AHashSet::from([Digest::of(&[call.target.as_str()])]);
        let fill = call.fill.clone().map(|fill| Arc::new(LaterPage(fill)) as Arc<dyn Fill>);
        loop {
            let Some(mut page) =
                self.upstream.strip(&link).filter(|target| target.starts_with('/')).and_then(|target| call.get(target))
            else {
                return Ok(Rest::Abandoned("a link leaves the upstream"));
            };
            if !followed.insert(Digest::of(&[page.target.as_str()])) || pages.len() >= MAX_PAGES {
                return Ok(Rest::Abandoned("its links do not end"));
            }
            if call.fill.as_ref().is_some_and(|fill| !fill.turn_page()) {
                return Ok(Rest::Abandoned("it costs more than it saves"));
            }
            (page.fill, page.is_urgent) = (fill.clone(), true);
            let reply = next.run(page).await?;
            let status = reply.response.status();
            if status.is_server_error() || matches!(status.as_u16(), 401 | 403 | 429) {
                return Ok(Rest::Refused(reply));
            }
            let Some(json) = whole_page(&reply) else {
                return Ok(Rest::Abandoned("a page failed or was too large"));
            };
            let Some(Page { members, next_link, is_mergeable: true }) = parse(&json, |_| true).await else {
                return Ok(Rest::Abandoned("a page cannot be merged"));
            };
            pages.push(json.slice(members));
            match next_link {
                Some(next_link) => link = next_link,
                None => return Ok(Rest::Fetched(pages)),
            }
        }
    }
}

/// A list's age counts from its first page alone.
struct LaterPage(Arc<dyn Fill>);

impl Fill for LaterPage {
    fn depart(self: Arc<Self>) -> Eventual<()> {
        Eventual::Now(())
    }

    fn reserve(&self, bytes: usize) -> bool {
        self.0.reserve(bytes)
    }
}

fn whole_page(reply: &Reply) -> Option<Bytes> {
    reply.pages.filter(|_| reply.response.status() == StatusCode::OK)?;
    body::in_memory(reply.response.body())
}

async fn parse(json: &Bytes, is_worth_it: fn(&[u8]) -> bool) -> Option<Page> {
    let json = json.clone();
    offload(json.len(), move || is_worth_it(&json).then(|| Page::parse(&json))?).await
}
