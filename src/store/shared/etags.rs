//! The write guard's records, which any replica may need for the PUT that follows a read.

use std::time::Duration;

use async_trait::async_trait;
use http::HeaderValue;

use super::{SharedStore, names, script};
use crate::{
    arm::{claims::Principal, route::Route},
    message::Version,
    store::{GUARD_WINDOW, Key, Records},
};

#[async_trait]
impl Records for SharedStore {
    async fn note_etag(&self, principal: Principal, route: &Route, served: Option<(&HeaderValue, Version)>) {
        let mut call = script::call(&script::NOTE_ETAG);
        call.key(names::guard_record(Key(principal, route.id)));
        if let Some((etag, version)) = served {
            call.arg([script::version_text(version).as_bytes(), etag.as_bytes()].concat());
            call.arg(script::millis(GUARD_WINDOW)).key(names::stamps(&route.stamps));
        }
        self.connection.run::<()>(&call).await;
    }

    async fn hold_etag(&self, principal: Principal, route: &Route, etag: &HeaderValue, life: Duration) {
        let record = names::guard_record(Key(principal, route.id));
        self.connection.run::<()>(script::HOLD_ETAG.key(record).arg(etag.as_bytes()).arg(script::millis(life))).await;
    }

    async fn noted_etag(&self, principal: Principal, route: &Route) -> Option<HeaderValue> {
        let mut call = script::call(&script::NOTED_ETAG);
        call.key(names::guard_record(Key(principal, route.id))).key(names::stamps(&route.stamps));
        self.connection.run::<Option<Vec<u8>>>(&call).await??.try_into().ok()
    }
}
