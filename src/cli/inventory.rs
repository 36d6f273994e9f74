//! `armcache groups` and `armcache node`.

use tower::BoxError;

#[derive(Debug, clap::Args)]
pub(super) struct GroupsArgs {}

#[derive(Debug, clap::Args)]
pub(super) struct NodeArgs {}

pub(super) async fn groups(_args: &GroupsArgs) -> Result<(), BoxError> {
    Err("not built yet".into())
}

pub(super) async fn node(_args: &NodeArgs) -> Result<(), BoxError> {
    Err("not built yet".into())
}
