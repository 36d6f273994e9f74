//! GETs of resources and lists.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use crate::{
    LOCATION, Role,
    bodies::{catalog, compute},
    call::{Call, Cursor},
    path::{INSTANCE, Path, SCALE_SET, TOP_DEPTH},
    reply::Reply,
    store::{Resource, render},
    world::World,
};

impl World {
    pub(crate) fn read_member(&self, call: &Call) -> Result<Reply, Reply> {
        let path = &call.path;
        if let Some(target) = tags_target(path) {
            return Ok(tags_reply(path, &*self.find(&target)?));
        }
        if !path.is_member() {
            return self.read_instance_view(&path.parent());
        }
        let resource = self.find_served(path)?;
        let reply = Reply::new(200, resource.form(call, expands(call)).clone());
        Ok(match resource.etag_for(call) {
            Some(etag) if !expands(call) => reply.with("etag", etag),
            _ => reply,
        })
    }

    /// Like `find`, but a Flexible scale set's stubs exist only in its list.
    pub(crate) fn find_served(&self, path: &Path) -> Result<Arc<Resource>, Reply> {
        let resource = self.find(path)?;
        if path.kind == INSTANCE && resource.etag.is_none() {
            return Err(Reply::error(
                400,
                "BadRequest",
                "The VMs of a Flexible scale set are addressed as virtual machines.",
            ));
        }
        Ok(resource)
    }

    fn read_instance_view(&self, path: &Path) -> Result<Reply, Reply> {
        self.check_scope(path)?;
        if path.kind == INSTANCE && self.store.get(path).is_none() {
            return Err(Reply::error(404, "NotFound", "The entity was not found in this Azure location."));
        }
        let resource = self.find_served(path)?;
        Ok(Reply::new(200, render(path, &compute::instance_view(&resource.value(), &resource.power))))
    }

    pub(crate) fn read_list(&mut self, call: &Call, role: &Role) -> Result<Reply, Reply> {
        let path = &call.path;
        self.check_scope(path)?;
        if path.depth > TOP_DEPTH {
            self.find(&path.parent())?;
        }
        match path.kind.as_str() {
            "microsoft.compute/skus" => return Ok(Reply::new(200, self.sku_list(call))),
            "microsoft.compute/locations/vmsizes" => return Ok(Reply::ok(&catalog::vm_sizes())),
            "subscriptions/locations" => {
                let location = json!({ "id": path.join(LOCATION).id, "name": LOCATION, "displayName": "East US" });
                return Ok(Reply::ok(&json!({ "value": [location] })));
            }
            _ => {}
        }

        let cursor =
            call.cursor().ok_or_else(|| Reply::error(400, "InvalidSkipToken", "The skip token is not valid."))?;
        let flexible_set = filter_value(call, "virtualmachinescaleset/id").map(|id| Path::new(&id).key);
        let mut remaining = (self.store.list(path, &cursor.after))
            .filter(|item| role.may_read(&item.path) && (flexible_set.is_none() || item.flexible_set == flexible_set))
            .peekable();
        let top = call.parameter("$top").and_then(|top| top.parse().ok()).unwrap_or(usize::MAX);
        let in_scale_set = path.depth > TOP_DEPTH && path.kind.starts_with(SCALE_SET);
        let most = self.config.scale_set_page_size.filter(|_| in_scale_set).unwrap_or(self.config.page_size);
        let size = if self.config.empty_pages && cursor.page % 2 == 1 { 0 } else { most.min(top).max(1) };
        let items: Vec<_> = remaining.by_ref().take(size).collect();

        let expand = expands(call);
        let as_item = |body: &Bytes| match &self.config.lists_omit {
            Some(field) => without_property(body, field),
            None => body.clone(),
        };
        let bodies: Vec<_> = items.iter().map(|item| as_item(item.form(call, expand))).collect();
        let end = match remaining.peek() {
            None => "]}".to_owned(),
            Some(_) => {
                let after = items.last().map_or(&cursor.after, |item| &item.path.key).clone();
                format!(
                    "],\"nextLink\":{}}}",
                    json!(self.next_link(call, &Cursor { page: cursor.page.saturating_add(1), after }))
                )
            }
        };
        let page = [&b"{\"value\":["[..], &bodies.join(&b","[..]), end.as_bytes()].concat();
        let charge = if path.kind == INSTANCE { items.len().max(1) as u64 } else { 1 };
        Ok(Reply { charge, ..Reply::new(200, page) })
    }

    fn next_link(&self, call: &Call, cursor: &Cursor) -> String {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(call.query.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("$skipToken")))
            .append_pair("$skiptoken", &cursor.token())
            .finish();
        format!("{}{}?{query}", self.origin(), call.request.uri().path())
    }

    fn sku_list(&mut self, call: &Call) -> Bytes {
        if let Some(location) = filter_value(call, "location") {
            return catalog::skus(&location, 0);
        }
        let size = self.config.sku_list_bytes;
        self.skus.take_if(|(built_for, _)| *built_for != size);
        self.skus.get_or_insert_with(|| (size, catalog::skus(LOCATION, size))).1.clone()
    }
}

fn without_property(body: &[u8], field: &str) -> Bytes {
    let mut body: serde_json::Value = serde_json::from_slice(body).expect("the store holds JSON");
    body["properties"].as_object_mut().map(|properties| properties.remove(field));
    body.to_string().into()
}

fn expands(call: &Call) -> bool {
    call.parameter("$expand").is_some_and(|expand| expand.eq_ignore_ascii_case("instanceView"))
        || call.parameter("statusOnly") == Some("true")
}

/// The value in a `$filter` of the form `field eq 'value'`, in lower case.
fn filter_value(call: &Call, field: &str) -> Option<String> {
    let filter = call.parameter("$filter")?.to_ascii_lowercase();
    let (name, value) = filter.split_once(" eq ")?;
    (name.trim_matches(['\'', ' ']) == field).then(|| value.trim_matches(['\'', ' ']).to_owned())
}

/// The resource whose tags a path of the tags API names.
pub(crate) fn tags_target(path: &Path) -> Option<Path> {
    path.key.ends_with("/providers/microsoft.resources/tags/default").then(|| path.prefix(path.depth - 4))
}

pub(crate) fn tags_reply(path: &Path, resource: &Resource) -> Reply {
    let tags = resource.value().get("tags").cloned().unwrap_or_else(|| json!({}));
    Reply::ok(
        &json!({ "id": path.id, "name": "default", "type": "Microsoft.Resources/tags", "properties": { "tags": tags } }),
    )
}
