//! The URLs of the inventory API.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path},
    response::Response,
    routing::get,
};
use http::{Method, StatusCode, request::Parts};
use serde::Deserialize;

use super::{
    ROOT,
    groups::{self, NodeGroups},
    instances::{self, Ownership},
    nodes::{self, Node},
    options::Options,
    problem::Problem,
    reader::Reader,
    resource_group::ResourceGroup,
};

/// Matches paths in lower case.
pub(super) fn router() -> Router {
    let scope = format!("{ROOT}/v1/subscriptions/{{subscription}}/resourcegroups/{{group}}");
    Router::new()
        .route(&format!("{scope}/nodegroups"), get(node_groups))
        .route(&format!("{scope}/nodegroups/{{name}}/instances"), get(group_instances))
        .route(&format!("{scope}/instances"), get(ownership))
        .route(&format!("{scope}/nodes/{{name}}"), get(node))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
}

/// What every route takes from a request.
struct Question {
    reader: Arc<Reader>,
    home: ResourceGroup,
    /// Empty if the route has none.
    name: String,
    options: Options,
}

#[derive(Deserialize)]
struct Segments {
    subscription: String,
    group: String,
    #[serde(default)]
    name: String,
}

impl FromRequestParts<()> for Question {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, (): &()) -> Result<Self, Problem> {
        let Path(Segments { subscription, group, name }) =
            Path::from_request_parts(parts, &()).await.map_err(Problem::bad_request)?;
        let reader: Arc<Reader> = parts.extensions.remove().expect("the layer gives each request its reader");
        let options = reader.inventory.defaults.with_query(parts.uri.query().unwrap_or_default());
        let options = options.map_err(Problem::bad_request)?;
        Ok(Self { reader, home: ResourceGroup::new(&subscription, &group), name, options })
    }
}

async fn node_groups(Question { reader, home, options, .. }: Question) -> Result<Json<NodeGroups>, Problem> {
    groups::list(&reader, &home, &options).await.map(Json)
}

async fn group_instances(Question { reader, home, name, options }: Question) -> Result<Response, Problem> {
    instances::of_group(&reader, &home, name, &options).await
}

async fn ownership(Question { reader, home, options, .. }: Question) -> Result<Json<Ownership>, Problem> {
    let provider_id = options.provider_id.as_deref().filter(|id| !id.trim().is_empty());
    let provider_id = provider_id.ok_or_else(|| Problem::bad_request("the parameter providerID is missing"))?;
    instances::ownership(&reader, &home, provider_id, &options).await.map(Json)
}

async fn node(Question { reader, home, name, options }: Question) -> Result<Json<Node>, Problem> {
    nodes::find(&reader, &home, &name, &options).await.map(Json)
}

async fn wrong_method(method: Method) -> Problem {
    Problem::Own(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", format!("the inventory takes GET, not {method}"))
}

async fn no_route() -> Problem {
    let scope = format!("{ROOT}/v1/subscriptions/{{id}}/resourceGroups/{{name}}/");
    let routes = "nodeGroups, nodeGroups/{name}/instances, instances and nodes/{name}";
    Problem::not_found("RouteNotFound", format!("armcache has no such route; under {scope} there are {routes}"))
}
