//! What ARM told each principal, and when, from the simulator's log.

use std::collections::HashMap;

use arm_simulator::{CallKind, LoggedRequest};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

/// Something that ARM said about one path.
#[derive(Clone)]
pub(crate) struct Statement {
    pub(crate) status: u16,
    /// The members of a list, or else the one body.
    pub(crate) parts: Vec<Bytes>,
    /// Whether more pages follow.
    pub(crate) is_partial: bool,
    /// When the fetch, or its first page, reached ARM.
    pub(crate) sequence: u64,
    pub(crate) at: Instant,
    /// The simulator's revisions at the first page and the last.
    pub(crate) revisions: (u64, u64),
}

/// A principal, an api-version and a path in lower case.
pub(crate) type Topic = (String, String, String);

#[derive(Default)]
pub(crate) struct Evidence {
    pub(crate) statements: HashMap<Topic, Vec<Statement>>,
    /// By client request id: the first sequence number after ARM had dealt with a write or poll.
    pub(crate) effects: HashMap<u64, u64>,
    contents: Contents,
}

/// What a body holds.
#[derive(Clone, Default)]
pub(crate) struct Content {
    /// In lower case. `None` for a list or an error.
    pub(crate) id: Option<String>,
    pub(crate) revision: u64,
    /// A list's members, or a resource's embedded children.
    pub(crate) inner: Vec<Bytes>,
    pub(crate) is_list: bool,
    /// The path and query of the next page, in lower case.
    pub(crate) next_page: Option<String>,
}

/// Parses each distinct body once.
#[derive(Default)]
pub(crate) struct Contents(ahash::AHashMap<Bytes, Content>);

impl Contents {
    pub(crate) fn of(&mut self, body: &Bytes) -> Content {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Json<'a> {
            id: Option<String>,
            system_data: Option<SystemData>,
            next_link: Option<String>,
            #[serde(borrow)]
            value: Option<Vec<&'a RawValue>>,
            #[serde(borrow)]
            properties: Option<Properties<'a>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct SystemData {
            simulator_revision: u64,
        }
        #[derive(Deserialize)]
        struct Properties<'a> {
            #[serde(borrow, default, alias = "subnets", alias = "backendAddressPools")]
            routes: Vec<&'a RawValue>,
        }
        let parse = || {
            let json: Json = serde_json::from_slice(body).unwrap_or_else(|error| panic!("{error}: {body:?}"));
            let is_list = json.value.is_some();
            let inner = json.value.or(json.properties.map(|properties| properties.routes)).unwrap_or_default();
            Content {
                id: json.id.map(|id| id.to_ascii_lowercase()),
                revision: json.system_data.map_or(0, |data| data.simulator_revision),
                inner: inner.iter().map(|raw| body.slice_ref(raw.get().as_bytes())).collect(),
                is_list,
                next_page: json
                    .next_link
                    .and_then(|link| Some(link[link.find("/subscriptions/")?..].to_ascii_lowercase())),
            }
        };
        self.0.entry(body.clone()).or_insert_with(parse).clone()
    }
}

/// Whether an answer says something of a resource, and not of the token or of ARM's health.
pub(crate) fn is_statement(status: u16) -> bool {
    matches!(status, 200 | 400 | 403 | 404)
}

pub(crate) fn speaks_for_members(path: &str) -> bool {
    path.contains("/resourcegroups/") || path.contains("/microsoft.network/")
}

impl Evidence {
    pub(crate) fn from_log(log: Vec<LoggedRequest>) -> (Self, Contents) {
        let mut evidence = Self::default();
        // All pages of one fetch carry the request id of the read that caused it.
        let mut unfinished: HashMap<(u64, String), Statement> = HashMap::new();
        for request in log {
            let Some(id) = request.headers.get("x-ms-client-request-id").and_then(|id| id.parse().ok()) else {
                continue;
            };
            if matches!(request.kind, CallKind::Write | CallKind::Poll) {
                if !matches!(request.status, Some(401 | 403)) {
                    evidence.effects.extend(request.ended_before.map(|next| (id, next)));
                }
                continue;
            }
            let status = request.status.filter(|status| is_statement(*status));
            let (Some(principal), Some(status), Some(revision)) = (request.principal, status, request.revision) else {
                continue;
            };
            let url = request.url.to_ascii_lowercase();
            let (path, query) = url.split_once("?api-version=").unwrap();
            let topic = (principal, query.split('&').next().unwrap().to_owned(), path.to_owned());
            let content = evidence.contents.of(&request.body);
            let mut statement = Statement {
                status,
                parts: if content.is_list { content.inner } else { vec![request.body] },
                is_partial: content.next_page.is_some(),
                sequence: request.sequence,
                at: request.at,
                revisions: (revision, revision),
            };
            if query.contains("skiptoken") && content.is_list {
                let earlier = unfinished.get(&(id, url.clone())).expect("a page follows a page").clone();
                statement = Statement {
                    parts: [earlier.parts, statement.parts].concat(),
                    is_partial: statement.is_partial,
                    revisions: (earlier.revisions.0, revision),
                    ..earlier
                };
            }
            unfinished.extend(content.next_page.map(|next| ((id, next), statement.clone())));
            evidence.record(topic, statement);
        }
        let contents = std::mem::take(&mut evidence.contents);
        (evidence, contents)
    }

    /// A whole list or a parent also speaks for each resource in it, unless it is Compute's and spans the subscription.
    fn record(&mut self, topic: Topic, statement: Statement) {
        if !statement.is_partial && speaks_for_members(&topic.2) {
            for part in &statement.parts {
                let content = self.contents.of(part);
                let own = content.id.as_ref().is_some_and(|id| *id != topic.2).then_some(part);
                for body in own.into_iter().chain(&content.inner) {
                    let about = (topic.0.clone(), topic.1.clone(), self.contents.of(body).id.unwrap());
                    self.statements
                        .entry(about)
                        .or_default()
                        .push(Statement { parts: vec![body.clone()], ..statement });
                }
            }
        }
        self.statements.entry(topic).or_default().push(statement);
    }
}
