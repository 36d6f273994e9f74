//! Learns from the writes that ARM accepted which VMs and scale sets are going, or are back.

use bytes::Bytes;
use http::Method;
use serde::Deserialize;

use super::Tombstones;
use crate::{
    arm::{claims::Principal, digest::Digest, route::Route, types::SCALE_SET},
    store::Key,
    task::offload,
};

/// As many as a scale set holds. Any others get their tombstones when they vanish from its list.
const MAX_INSTANCES: usize = 1000;

impl Tombstones {
    /// ARM answered this write with 2xx.
    pub(crate) async fn note_write(&self, principal: Principal, method: &Method, route: &Route, body: Bytes) {
        match (method, route.own_tracked()) {
            (&Method::PUT, Some(resource)) => self.table.revived(principal, resource),
            (&Method::DELETE, Some(resource)) => {
                self.table.deleted(Key(principal, resource.collection), [resource.id]);
                if route.is(SCALE_SET) {
                    self.tell_peers_of_deletion(Key(principal, route.id)).await;
                }
            }
            (&Method::POST, _) => {
                let Some(list) = list_deleted_from(route) else { return };
                let collection = Key(principal, Digest::of_id(&list));
                self.table.deleted(collection, offload(body.len(), move || instances(&list, &body)).await);
            }
            _ => {}
        }
    }
}

/// The path of a scale set's VMs, if `route` is that scale set's `delete` action.
fn list_deleted_from(route: &Route) -> Option<String> {
    let path = route.path.as_str().strip_suffix("/delete").filter(|_| route.path.is_clean())?;
    let parent = Route::new(&Method::GET, path, None);
    (parent.is(SCALE_SET) && parent.is_resource()).then(|| format!("{path}/virtualmachines"))
}

/// The members of `list` that the body of a `delete` action names.
fn instances(list: &str, body: &[u8]) -> Vec<Digest> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Instances {
        instance_ids: Vec<String>,
    }
    let Instances { instance_ids } = serde_json::from_slice(body).unwrap_or_default();
    instance_ids.iter().take(MAX_INSTANCES).map(|id| Digest::of_id(&format!("{list}/{id}"))).collect()
}
