//! The hits that bear on one write, and what later records say of each.
//!
//! A hit can hide only what changed before it was given. So a field that any later answer from ARM
//! shows unchanged is not outdated, whatever happens to it afterwards.

use std::{collections::BTreeSet, sync::Arc};

use http::Method;
use serde_json::Value;

use crate::{
    ClientFamily,
    arm::{
        client_rules::is_harmed_by_412,
        conflict::Write,
        digest::Digest,
        fields::{Field, Fields},
        path::ArmPath,
        query::Query,
        resource::Resource,
        route::Route,
        types::{Class, SCALE_SET, SameBodyIn},
    },
    store::records::{Event, History, Record},
};

pub(super) struct Hits {
    /// What the write names, or else the nearest resource above that.
    pub(super) target: Resource,
    /// Those that showed a resource's parent come first.
    hits: Vec<Hit>,
    /// All records, each with its path.
    records: Vec<(String, Record)>,
    /// Whose hits count: the writer's own, or anyone's of its identity if it has not read the target.
    client: Option<ClientFamily>,
    is_lost: bool,
}

/// One version of a resource, as the cache gave it.
pub(super) struct Hit {
    pub(super) record: Record,
    path: String,
    query: String,
    /// The target, or a resource above it that the write changes.
    subject: Resource,
    resource: Arc<Value>,
    /// The subject in each answer that ARM gave after this hit, oldest first.
    later: Vec<Arc<Value>>,
    shows_target: bool,
    /// Whether those show that it hid nothing.
    is_settled: bool,
}

/// How a hit's subject stands at ARM now.
pub(super) struct Current {
    subject: Resource,
    query: String,
    /// `None` if it is gone.
    pub(super) resource: Option<Value>,
}

/// The resources whose fields a write changes, outermost first.
pub(super) fn subjects(route: &Route, method: &Method) -> Vec<Resource> {
    let mut along = Resource::along(route);
    let Some(target) = along.pop() else { return Vec::new() };
    // Deleting a scale set's VM lowers its capacity.
    let parent = along.pop().filter(|parent| {
        target.kind.parent() == Some(parent.kind)
            && (target.kind.embedded_at.is_some() || method == Method::DELETE && parent.kind.name == SCALE_SET)
    });
    // A resource group is changed by no write under it.
    let is_changed = target.path.provided().is_some() || target.path.as_str() == route.path.as_str();
    parent.into_iter().chain(is_changed.then_some(target)).collect()
}

/// The paths whose records bear on a write: those that show its subjects, and those whose deletion removes them.
pub(super) fn paths(subjects: &[Resource], write: &ArmPath) -> Vec<String> {
    let above = (4..write.segments().len())
        .step_by(2)
        .filter(|segments| *segments != 6)
        .map(|segments| write.prefix(segments).to_owned());
    subjects.iter().flat_map(Resource::paths).chain(above).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Hits {
    /// `history` is that of `paths`. The last of `subjects` is the target.
    pub(super) fn new(subjects: &[Resource], paths: Vec<String>, history: History, client: ClientFamily) -> Self {
        let by_path = paths.into_iter().zip(history.records);
        let records: Vec<_> = by_path.flat_map(|(path, records)| std::iter::repeat(path).zip(records)).collect();
        let target = subjects[subjects.len() - 1].clone();
        let mut all = Self { target, hits: Vec::new(), records, client: Some(client), is_lost: false };
        let last_read = all.reads_of_target().map(|record| record.at).max();
        all.client = all.client.filter(|_| last_read.is_some() || is_harmed_by_412(client));
        let last_news = last_read.max(all.deletions_of(&all.target).map(|(_, record)| record.at).max());
        all.is_lost = history.lost_before.is_some_and(|lost| last_news.is_none_or(|at| at <= lost));
        for subject in subjects {
            all.hits.extend(all.of_subject(subject));
        }
        all
    }

    fn is_own(&self, record: &Record) -> bool {
        self.client.is_none_or(|client| client == record.client)
    }

    /// The DELETEs of `resource`, or of what it lies in, that ARM accepted.
    fn deletions_of(&self, resource: &Resource) -> impl Iterator<Item = &(String, Record)> {
        let is_deletion = |record: &Record| matches!(*record.event, Event::Deleted);
        self.records.iter().filter(move |(path, record)| is_deletion(record) && is_at_or_above(path, resource))
    }

    /// The writer's reads of any path that shows the target.
    pub(super) fn reads_of_target(&self) -> impl Iterator<Item = &Record> {
        let paths: Vec<_> =
            self.target.embedding_parent().iter().chain([&self.target]).flat_map(Resource::paths).collect();
        let records = self.records.iter().filter(move |(path, record)| paths.contains(path) && self.is_own(record));
        records.map(|(_, record)| record).filter(|record| matches!(*record.event, Event::Hit(_) | Event::Read { .. }))
    }

    /// Parses only what it must, since lists are large.
    fn of_subject(&self, subject: &Resource) -> Vec<Hit> {
        let (paths, parent_paths) =
            (subject.paths(), subject.embedding_parent().map(|parent| parent.paths()).unwrap_or_default());
        let is_hit = |path: &String, record: &Record| {
            paths.contains(path) && matches!(*record.event, Event::Hit(_)) && self.is_own(record)
        };
        let Some(first) =
            self.records.iter().filter(|(path, record)| is_hit(path, record)).map(|(_, record)| record.at).min()
        else {
            return Vec::new();
        };
        let relevant = self.records.iter().filter(|(path, record)| {
            is_hit(path, record) || record.fetched > first && (paths.contains(path) || parent_paths.contains(path))
        });
        let mut versions: Vec<_> = relevant
            .filter_map(|(path, record)| {
                let snapshot = record.event.snapshot()?;
                Some((path, record, snapshot.path_and_query().1, Arc::new(subject.find(path, &snapshot.body()?)?)))
            })
            .collect();
        versions.sort_by_key(|(_, record, ..)| record.fetched);
        let hits = versions.iter().filter(|(path, record, ..)| is_hit(path, record)).map(
            |&(path, record, query, ref resource)| {
                let later = versions.iter().filter(|(_, other, own_query, version)| {
                    other.fetched > record.at
                        && !is_partial(own_query, version)
                        && api_version(own_query) == api_version(query)
                });
                Hit {
                    record: record.clone(),
                    path: path.clone(),
                    query: query.to_owned(),
                    subject: subject.clone(),
                    shows_target: self.target.in_version(subject, resource).is_some(),
                    resource: resource.clone(),
                    later: later.map(|(.., version)| version.clone()).collect(),
                    is_settled: false,
                }
            },
        );
        hits.filter(|hit| !self.has_ended(hit)).map(|hit| Hit { is_settled: self.is_settled(&hit), ..hit }).collect()
    }

    /// Whether ARM has since accepted a write that deleted what the hit's subject lay in, or proved the hit current.
    /// A DELETE of the subject itself has had a check, which settles the hits before it.
    fn has_ended(&self, hit: &Hit) -> bool {
        self.records.iter().filter(|(_, record)| record.at > hit.record.fetched).any(|(path, record)| {
            match &*record.event {
                Event::Deleted => path != hit.subject.path.as_str() && is_at_or_above(path, &hit.subject),
                Event::Matched(etag) => path == hit.subject.path.as_str() && hit.resource["etag"] == **etag,
                _ => false,
            }
        })
    }

    fn is_settled(&self, hit: &Hit) -> bool {
        let fields = |version| Fields::of(hit.subject.kind, version);
        hit.later.first().is_some_and(|first| {
            **first == *hit.resource
                || self.outdated(hit, &hit.subject, &fields(&hit.resource), &fields(first)).is_empty()
        })
    }

    /// The hits that may have hidden a change.
    pub(super) fn unsettled(&self) -> impl Iterator<Item = &Hit> {
        self.hits.iter().filter(|hit| !hit.is_settled)
    }

    /// The hits that showed the target, each with the target as it showed it.
    pub(super) fn of_target(&self) -> impl Iterator<Item = (&Hit, Value)> {
        self.hits.iter().filter_map(|hit| self.with_target(hit))
    }

    pub(super) fn with_target<'a>(&self, hit: &'a Hit) -> Option<(&'a Hit, Value)> {
        Some((hit, self.target.in_version(&hit.subject, &hit.resource)?))
    }

    /// The fields of `resource` in which `given` differs from `current` and from every answer since the hit.
    pub(super) fn outdated(&self, hit: &Hit, resource: &Resource, given: &Fields, current: &Fields) -> Vec<Field> {
        let own_changes =
            self.events_at(resource).filter(|record| self.is_own(record) && record.at > hit.record.fetched);
        let own_changes: Vec<_> = own_changes
            .flat_map(|record| if let Event::Wrote(fields) = &*record.event { &fields[..] } else { &[] })
            .collect();
        let mut fields = given.differences(current);
        fields.retain(|field| {
            (given.get(field).is_some() || !is_partial(&hit.query, &hit.resource))
                && !own_changes.iter().any(|changed| field.is_within(changed))
        });
        for version in &hit.later {
            if fields.is_empty() {
                break;
            }
            if let Some(version) = resource.in_version(&hit.subject, version) {
                let version = Fields::of(resource.kind, &version);
                fields.retain(|field| version.get(field) != given.get(field));
            }
        }
        fields
    }

    fn events_at(&self, resource: &Resource) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|(path, _)| path == resource.path.as_str()).map(|(_, record)| record)
    }

    /// Names a field of a hit that has been given more often than that field has drawn a 412.
    pub(super) fn draw(&self, hit: &Hit, field: &str) -> Option<u64> {
        let name = super::record_id((hit.id(), field.to_ascii_lowercase()));
        let refusals = self
            .events_at(&self.target)
            .filter(|record| matches!(&*record.event, Event::Refused(names) if names.contains(&name)));
        (refusals.map(|record| record.count).sum::<u32>() < hit.record.count).then_some(name)
    }

    /// Whether the target was already on its way out when the hit showed it as `given`.
    pub(super) fn was_going(&self, given: &Value) -> bool {
        let state = given["properties"]["provisioningState"].as_str().unwrap_or_default();
        let mut deletions = self.deletions_of(&self.target);
        state.eq_ignore_ascii_case("Deleting")
            || deletions.any(|(path, _)| path != self.target.path.as_str() || !state.eq_ignore_ascii_case("Succeeded"))
    }

    /// The etag of the target in the latest hit.
    pub(super) fn last_etag(&self) -> Option<&str> {
        // A child has its parent's etag.
        self.hits.iter().filter(|hit| hit.shows_target).max_by_key(|hit| hit.record.at)?.resource["etag"].as_str()
    }

    /// Whether `write` may be a PUT of what a hit gave, whose record was lost.
    pub(super) fn may_be_lost(&self, write: &Write) -> bool {
        self.is_lost
            && write.is_put()
            && write.text("id").is_none_or(|id| id.eq_ignore_ascii_case(self.target.path.as_str()))
    }
}

impl Hit {
    pub(super) fn id(&self) -> u64 {
        self.record.id
    }

    pub(super) fn subject(&self) -> &Resource {
        &self.subject
    }

    pub(super) fn shows_target(&self) -> bool {
        self.shows_target
    }

    /// Names the URL that was read, as a [`Event::Read`] does.
    pub(super) fn url(&self) -> u128 {
        Digest::of(&[&self.path, &self.query]).0
    }

    /// The URL and the pages of the list that it was, if reading that again would settle it.
    pub(super) fn list(&self) -> Option<(&str, u32)> {
        let is_whole_list = self.path != self.subject.path.as_str() && !is_partial(&self.query, &self.resource);
        self.record.event.snapshot().filter(|_| is_whole_list).map(|list| (&*list.url, list.pages))
    }

    pub(super) fn check_url(&self) -> String {
        format!("{}?{}", self.subject.path.as_str(), self.check_query())
    }

    /// The same api-version. An expanded reference equals only one that is expanded too.
    fn check_query(&self) -> String {
        let expands_references = self.path == self.subject.path.as_str() && self.subject.kind.class == Class::Network;
        if expands_references { self.query.clone() } else { api_version(&self.query).to_owned() }
    }

    pub(super) fn current(&self, resource: Value) -> Current {
        Current { resource: Some(resource), ..self.gone() }
    }

    pub(super) fn gone(&self) -> Current {
        Current { subject: self.subject.clone(), query: self.check_query(), resource: None }
    }
}

impl Current {
    pub(super) fn speaks_for(&self, hit: &Hit) -> bool {
        // Other children may be shorter in their parent than by themselves.
        let holds_child = hit.subject.kind.same_body_in == SameBodyIn::ListAndParent
            && hit.subject.kind.parent() == Some(self.subject.kind);
        self.query == hit.check_query() && (self.subject.kind == hit.subject.kind || holds_child)
    }

    /// `None` if it is gone.
    pub(super) fn of(&self, target: &Resource) -> Option<Value> {
        target.in_version(&self.subject, self.resource.as_ref()?)
    }
}

/// Whether an answer may have left out fields that the resource has.
fn is_partial(query: &str, resource: &Value) -> bool {
    let query = Query::parse(query);
    query.has("select") || query.has("statusOnly") || resource.get("properties").is_none()
}

/// The parameter, with its name.
fn api_version(query: &str) -> &str {
    query.split('&').find(|parameter| parameter.to_ascii_lowercase().starts_with("api-version=")).unwrap_or_default()
}

fn is_at_or_above(path: &str, resource: &Resource) -> bool {
    resource.path.as_str().strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
