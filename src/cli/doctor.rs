//! `armcache doctor`.

use tower::BoxError;

#[derive(Debug, clap::Args)]
pub(super) struct Args {}

pub(super) async fn run(_args: &Args) -> Result<(), BoxError> {
    Err("not built yet".into())
}
