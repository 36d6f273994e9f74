//! The inventory API: node groups, instances and nodes, from the lists that the caller's own token reads.

mod addresses;
mod groups;
mod indexes;
mod instances;
mod machines;
mod nodes;
mod options;
mod problem;
mod reader;
mod refresh;
mod resource_group;
mod routes;
mod scale_sets;
mod search;
mod selection;
mod skus;
mod tags;

use std::{sync::Arc, time::Duration};

use axum::{Router, response::IntoResponse};
use futures_util::future::Either;
use http::Request;
use tokio::time::timeout_at;
use tower::{Layer, Service, ServiceExt, layer::layer_fn};

use self::{
    indexes::Indexes, instances::Unowned, options::Options, problem::Problem, reader::Reader, refresh::Refreshes,
    skus::Refusals,
};
use crate::{
    Config, Origin, StartError,
    message::{Answer, Call, Failure, Inner, Outcome, Reply, body, forward_to_inner},
    metrics::Metrics,
    tombstones::Tombstones,
};

const ROOT: &str = "/_armcache";

/// The layer that answers under [`ROOT`], by reading through the layers below it.
#[derive(Clone)]
pub(crate) struct Inventory<S> {
    api: Arc<Api>,
    inner: S,
}

/// The layers below, as the routes hold them.
type Below = tower::util::BoxCloneSyncService<Call, Reply, Failure>;

struct Api {
    router: Router,
    defaults: Options,
    upstream: Origin,
    read_timeout: Duration,
    tombstones: Arc<Tombstones>,
    indexes: Indexes,
    refreshes: Refreshes,
    unowned: Unowned,
    sku_refusals: Refusals,
}

fn defaults(config: &Config) -> Result<Options, StartError> {
    Options::configured(&config.inventory).map_err(|cause| StartError::new("inventory", cause))
}

/// Fails where [`Inventory::layer`] would.
pub(crate) fn check(config: &Config) -> Result<(), StartError> {
    defaults(config).map(drop)
}

impl<S> Inventory<S> {
    pub(crate) fn layer(
        config: &Config,
        tombstones: Arc<Tombstones>,
        metrics: &Metrics,
    ) -> Result<impl Layer<S, Service = Self> + use<S>, StartError> {
        let api = Arc::new(Api {
            router: routes::router(),
            defaults: defaults(config)?,
            upstream: config.upstream_origin(),
            read_timeout: config.limits.read_timeout,
            tombstones,
            indexes: Indexes::new(config.inventory.max_size.as_u64(), metrics),
            refreshes: Refreshes::new(&config.ttl, metrics),
            unowned: Unowned::new(),
            sku_refusals: Refusals::new(),
        });
        Ok(layer_fn(move |inner| Self { api: api.clone(), inner }))
    }
}

impl<S: Inner> Service<Call> for Inventory<S> {
    forward_to_inner!(Reply, Either<S::Future, Answer>);

    fn call(&mut self, call: Call) -> Self::Future {
        let is_ours = call.route.path.prefix(1) == ROOT;
        match is_ours {
            true => Either::Right(Box::pin(self.api.clone().serve(call, Below::new(self.inner.clone())))),
            false => Either::Left(self.inner.call(call)),
        }
    }
}

impl Api {
    async fn serve(self: Arc<Self>, call: Call, next: Below) -> Result<Reply, Failure> {
        let deadline = call.arrived + self.read_timeout;
        let response = match self.request(call, next) {
            Ok(request) => {
                let routed = timeout_at(deadline, self.router.clone().oneshot(request));
                let Ok(response) = routed.await.map_err(|_| Failure::Timeout)?;
                response
            }
            Err(problem) => problem.into_response(),
        };
        Ok(Reply::new(response.map(body::streamed), Outcome::Inventory))
    }

    /// The router sees the path in lower case, since it cannot ignore case itself.
    fn request(self: &Arc<Self>, call: Call, next: Below) -> Result<Request<axum::body::Body>, Problem> {
        let unclean = || Problem::bad_request("the path has an empty segment, or a character that no name can hold");
        if !call.route.path.is_clean() {
            return Err(unclean());
        }
        let path = call.route.path.encoded();
        Request::builder()
            .method(call.method.clone())
            .uri(format!("{path}?{}", call.target.query().unwrap_or_default()))
            .extension(Arc::new(Reader::new(self.clone(), call, next)))
            .body(axum::body::Body::empty())
            .map_err(|_| unclean())
    }
}
