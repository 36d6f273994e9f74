//! `POST /batch`. ARM does not document it; the shapes are those that Ansible sends and reads.

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use http::{Request, header};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{CallKind, Simulator, call::Call, random::guid, reply::Reply};

#[derive(Deserialize)]
struct Batch {
    requests: Vec<Part>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    http_method: String,
    #[serde(alias = "relativeUrl")]
    url: String,
    name: Option<String>,
    content: Option<Value>,
}

impl Simulator {
    /// Answers a batch, or the poll of one, whose token was accepted.
    pub(crate) async fn batch(&self, call: &Call) -> Result<Reply, Reply> {
        match (call.method().as_str(), call.path.depth) {
            ("POST", 1) => self.run_batch(call).await,
            ("GET", 2) => {
                let state = self.lock();
                let result = state.batches.get(&(state.directory.holder(call), call.path.name().to_owned()));
                result.cloned().ok_or_else(|| Reply::gateway_error(404, "NotFound", "The batch was not found."))
            }
            (method, _) => Err(Reply::unsupported(&format!("{method} on {}", call.path.id))),
        }
    }

    async fn run_batch(&self, call: &Call) -> Result<Reply, Reply> {
        let parts = call.json::<Batch>()?.requests;
        let requests = parts.iter().map(|part| part.request(call)).collect::<Result<Vec<_>, _>>()?;
        let answers = join_all(parts.iter().zip(requests).map(|(part, request)| self.answer_part(part, request))).await;

        let state = &mut *self.lock();
        let config = &state.world.config;
        if answers.len() <= config.largest_immediate_batch {
            return Ok(Reply::ok(&json!({ "responses": answers })));
        }
        let id = guid(&format!("batch {}", state.batches.len()));
        let location = format!("{}/batch/{id}?api-version=2015-11-01", state.world.origin());
        let reply = Reply::empty(202).with("location", location).with("retry-after", config.poll_retry_after);
        state.batches.insert((state.directory.holder(call), id), Reply::ok(&json!({ "value": answers })));
        Ok(reply)
    }

    /// Each part is a call of its own: authorised, charged, delayed and counted. Boxed, since it recurses.
    fn answer_part<'a>(&'a self, part: &'a Part, call: Call) -> BoxFuture<'a, Value> {
        Box::pin(async move {
            let Ok(response) = self.handle_arm(call).await else {
                return json!({ "name": part.name, "httpStatusCode": 502 });
            };
            let (head, body) = response.into_parts();
            let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            let headers: Map<_, _> =
                head.headers.iter().map(|(name, value)| (name.to_string(), json!(value.to_str().ok()))).collect();
            json!({
                "name": part.name,
                "httpStatusCode": head.status.as_u16(),
                "headers": headers,
                "content": serde_json::from_slice::<Value>(&body).ok(),
                "contentLength": body.len(),
            })
        })
    }
}

impl Part {
    fn request(&self, batch: &Call) -> Result<Call, Reply> {
        let mut request = Request::builder().method(self.http_method.as_str()).uri(&self.url);
        for name in [header::AUTHORIZATION, header::USER_AGENT, header::VIA] {
            if let Some(value) = batch.request.headers().get(&name) {
                request = request.header(name, value);
            }
        }
        let body = self.content.as_ref().map_or_else(Bytes::new, |content| content.to_string().into());
        let call = Call::new(request.body(body).map_err(|error| Reply::invalid_content(&error.to_string()))?);
        if call.kind == CallKind::Batch { Err(Reply::invalid_content("a batch cannot hold a batch")) } else { Ok(call) }
    }
}
