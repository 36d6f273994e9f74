//! Points ARM's links back at the proxy, and tags poll links with what their write changes.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::time::timeout;
use tower::{Layer, Service, layer::layer_fn};

use crate::{
    Config, Origin,
    arm::{
        link_scanner::LinkScanner,
        metadata,
        operation::{self, POLL_HEADERS},
        route::Action,
    },
    message::{Addressed, Answer, Body, Call, Failure, Inner, Outcome, Reply, body, forward_to_inner},
};

const LARGEST_METADATA: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Links<S> {
    names: Arc<Names>,
    inner: S,
}

/// What ARM and the proxy are called.
struct Names {
    upstream: Origin,
    /// Resource Manager's own name, which differs from `upstream` if that is another proxy.
    cloud: Origin,
    public_url: Option<Origin>,
    scheme: &'static str,
    /// For a request that names no usable host.
    listener: String,
    /// How long reading the metadata may take.
    read_timeout: Duration,
}

/// Rewrites the links in the answer to one request.
struct Rewriter {
    names: Arc<Names>,
    addressed: Addressed,
}

impl<S> Links<S> {
    pub(crate) fn layer(config: &Config) -> impl Layer<S, Service = Self> + use<S> {
        let scheme = if config.plain_http { "http" } else { "https" };
        let names = Arc::new(Names {
            upstream: config.upstream_origin(),
            cloud: config.cloud.origin(),
            public_url: config.public_url.clone(),
            scheme,
            listener: format!("{scheme}://{}", config.listen),
            read_timeout: config.limits.read_timeout,
        });
        layer_fn(move |inner| Self { names: names.clone(), inner })
    }
}

impl<S: Inner> Service<Call> for Links<S> {
    forward_to_inner!(Reply);

    fn call(&mut self, mut call: Call) -> Answer {
        let rewriter = Rewriter { names: self.names.clone(), addressed: std::mem::take(&mut call.addressed) };
        let (route, is_head) = (call.route.clone(), call.method == Method::HEAD);
        let is_metadata = route.is_metadata();
        if is_metadata {
            call.headers.remove(header::ACCEPT_ENCODING);
        }
        let answer = self.inner.call(call);
        Box::pin(async move {
            let mut reply = answer.await?;
            // A fetch's readers get headers that no entry keeps.
            if reply.served.is_none() || matches!(reply.outcome, Outcome::Miss | Outcome::Coalesced) {
                rewriter.headers(reply.response.headers_mut(), &route.action);
            }
            if !is_head && (reply.served.is_none() || is_metadata) && may_be_json(&reply.response) {
                if is_metadata && reply.status().is_success() {
                    return Box::pin(rewriter.metadata(reply)).await;
                }
                rewriter.body(&mut reply);
            }
            Ok(reply)
        })
    }
}

impl Rewriter {
    fn link(&self, link: &str) -> Option<String> {
        let Names { upstream, cloud, public_url, scheme, listener, .. } = &*self.names;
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
    fn headers(&self, headers: &mut HeaderMap, action: &Action) {
        let effect = if let Action::Write(effect) | Action::Poll(effect) = action { Some(effect) } else { None };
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
        match timeout(self.names.read_timeout, reply.read(LARGEST_METADATA)).await.map_err(|_| Failure::Timeout)?? {
            Some(json) => replace_body(&mut reply, metadata::rewrite(&json, |link| self.link(link)).map(body::whole)),
            None => self.body(&mut reply),
        }
        Ok(reply)
    }

    fn body(self, reply: &mut Reply) {
        let body = reply.response.body_mut();
        let rewritten = match body::in_memory(body) {
            // A copy for each reader would be memory that nothing bounds.
            Some(json) if json.len() > body::STREAM_WEIGHT => Some(self.stream(body::in_pieces(vec![json]))),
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
        reply.replace_body(body);
    }
}

fn may_be_json(response: &Response<Body>) -> bool {
    let names_json = |kind: &HeaderValue| kind.as_bytes().windows(4).any(|word| word.eq_ignore_ascii_case(b"json"));
    !response.body().is_end_stream() && response.headers().get(header::CONTENT_TYPE).is_none_or(names_json)
}
