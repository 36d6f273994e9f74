//! Points ARM's links back at the proxy, and tags poll links with what their write changes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::time::timeout;

use super::{Middleware, Stack};
use crate::{
    Config, Origin,
    arm::{effect::Effect, link_scanner::LinkScanner, metadata, operation, route::Action},
    body::{self, Body},
    call::{Addressed, Answer, Call, Reply},
    eventual::Eventual,
    failure::Failure,
    outcome::Outcome,
};

/// The headers that link to the request's own operation.
const POLL_HEADERS: [HeaderName; 3] =
    [HeaderName::from_static("azure-asyncoperation"), HeaderName::from_static("operation-location"), header::LOCATION];

const LARGEST_METADATA: usize = 1 << 20;

pub(crate) struct Links {
    upstream: Origin,
    /// Resource Manager's own name, which differs from `upstream` if that is another proxy.
    cloud: Origin,
    public_url: Option<Origin>,
    scheme: &'static str,
    /// For a request that names no usable host.
    listener: String,
    /// How long reading the metadata may take.
    patience: Duration,
}

/// Rewrites the links in the answer to one request.
struct Rewriter {
    links: Arc<Links>,
    addressed: Addressed,
}

impl Links {
    pub(crate) fn new(config: &Config) -> Self {
        let scheme = if config.plain_http { "http" } else { "https" };
        Self {
            upstream: config.upstream_origin(),
            cloud: config.cloud.origin(),
            public_url: config.public_url.clone(),
            scheme,
            listener: format!("{scheme}://{}", config.listen),
            patience: config.limits.read_timeout,
        }
    }
}

impl Middleware for Links {
    fn handle(self: &Arc<Self>, mut call: Call, next: &Stack) -> Answer {
        let addressed = std::mem::take(&mut call.addressed);
        let is_metadata = call.route.is_metadata();
        if is_metadata {
            call.headers.remove(header::ACCEPT_ENCODING);
        }
        let effect = match &call.route.action {
            Action::Write(effect) | Action::Poll(effect) => Some(Box::new(effect.clone())),
            Action::Read(_) | Action::Forward => None,
        };
        let is_head = call.method == Method::HEAD;
        next.run(call).then(self, move |links, reply| {
            let Ok(mut reply) = reply else { return Eventual::Now(reply) };
            let body_may_link = !is_head && (reply.served.is_none() || is_metadata);
            // A fetch's readers get headers that no entry keeps.
            let headers_may_link =
                reply.served.is_none() || matches!(reply.outcome, Outcome::Miss | Outcome::Coalesced);
            if !body_may_link && !headers_may_link {
                return Eventual::Now(Ok(reply));
            }
            let rewriter = Rewriter { links: links.clone(), addressed };
            rewriter.headers(reply.response.headers_mut(), effect.as_deref());
            if body_may_link && may_be_json(&reply.response) {
                if is_metadata && reply.response.status().is_success() {
                    return Eventual::later(rewriter.metadata(reply));
                }
                rewriter.body(&mut reply);
            }
            Eventual::Now(Ok(reply))
        })
    }
}

impl Rewriter {
    fn link(&self, link: &str) -> Option<String> {
        let Links { upstream, cloud, public_url, scheme, listener, .. } = &*self.links;
        let rest = upstream.strip(link)?;
        // A caller that knows us by ARM's name may not be able to reach any other.
        let is_called =
            |name: &Origin| self.addressed.origin(name.scheme.as_str()).is_some_and(|own| own.is_same(name));
        if is_called(upstream) {
            return Some(link.to_owned());
        } else if is_called(cloud) {
            return Some(format!("{cloud}{rest}"));
        }
        Some(match public_url.clone().or_else(|| self.addressed.origin(scheme)) {
            Some(origin) => format!("{origin}{rest}"),
            None => format!("{listener}{rest}"),
        })
    }

    /// Any header may hold a link: Network also sends `Canceled-By-Azure-AsyncOperation`.
    fn headers(&self, headers: &mut HeaderMap, effect: Option<&Effect>) {
        let rewrite = |name: &HeaderName, value: &HeaderValue| {
            let (link, is_poll) = (str::from_utf8(value.as_bytes()).ok()?, POLL_HEADERS.contains(name));
            let is_relative = is_poll && link.starts_with('/') && !link.starts_with("//");
            let link = if is_relative { link.to_owned() } else { self.link(link)? };
            let tagged = effect.filter(|_| is_poll).map(|effect| operation::tag_link(&link, effect));
            HeaderValue::try_from(tagged.unwrap_or(link)).ok()
        };
        let may_be_link = |value: &HeaderValue| matches!(value.as_bytes().first(), Some(b'h' | b'H' | b'/'));
        for (name, value) in headers.iter_mut().filter(|(_, value)| may_be_link(value)) {
            if let Some(ours) = rewrite(name, value) {
                *value = ours;
            }
        }
    }

    /// Metadata is rewritten only as a whole.
    async fn metadata(self, mut reply: Reply) -> Result<Reply, Failure> {
        let reading = body::buffer(reply.response.body_mut(), |length| length <= LARGEST_METADATA);
        let whole = timeout(self.links.patience, reading).await.map_err(|_| Failure::Timeout)?;
        match whole.map_err(|error| Failure::upstream(&*error))? {
            Some(json) => replace_body(&mut reply, metadata::rewrite(&json, |link| self.link(link)).map(body::whole)),
            None => self.body(&mut reply),
        }
        Ok(reply)
    }

    fn body(self, reply: &mut Reply) {
        let body = reply.response.body_mut();
        let rewritten = match body::in_memory(body) {
            Some(json) => LinkScanner::rewrite_whole(json, |link| self.link(link)).map(body::whole),
            None => Some(self.stream(std::mem::replace(body, body::whole("")))),
        };
        replace_body(reply, rewritten);
    }

    fn stream(self, body: Body) -> Body {
        let scanner = LinkScanner::new(move |link: &str| self.link(link));
        let frames = stream::unfold(Some((body, scanner)), async |state| {
            let (mut body, mut scanner) = state?;
            Some(match body.frame().await {
                Some(frame) => (frame.map(|frame| frame.map_data(|chunk| scanner.feed(chunk))), Some((body, scanner))),
                None => (Ok(Frame::data(Bytes::from(scanner.finish()))), None),
            })
        });
        body::streamed(StreamBody::new(frames))
    }
}

fn replace_body(reply: &mut Reply, rewritten: Option<Body>) {
    if let Some(body) = rewritten {
        reply.response.headers_mut().remove(header::CONTENT_LENGTH);
        *reply.response.body_mut() = body;
    }
}

fn may_be_json(response: &Response<Body>) -> bool {
    let names_json = |kind: &HeaderValue| kind.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"json"));
    !response.body().is_end_stream() && response.headers().get(header::CONTENT_TYPE).is_none_or(names_json)
}
