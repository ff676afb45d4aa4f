//! The API over HTTPS: authenticate, route, decode, and encode what the pipeline answers.

mod body;
mod discovery;
mod identity;
mod listener;
mod lists;
mod logs;
mod media;
mod metrics;
mod openapi;
mod paths;
mod query;
mod resources;
mod response;
mod route;
mod tables;
mod watches;

use std::{sync::Arc, time::Instant};

use http::Request;
use hyper::body::Incoming;
use keelson_api::FieldSelector;

use self::identity::Peer;
pub use self::listener::Tls;
pub use self::logs::NodeAccess;
pub(crate) use self::logs::Nodes;
use self::query::Query;
use self::response::Response;
use self::route::Route;
use crate::Server;
use crate::pipeline::Address;

struct Front {
    server: Server,
    metrics: metrics::Metrics,
    openapi: openapi::Documents,
}

impl Front {
    async fn handle(self: Arc<Self>, peer: Arc<Peer>, request: Request<Incoming>) -> Response {
        let (started, (head, body)) = (Instant::now(), request.into_parts());
        let (segments, query) = (route::segments(head.uri.path()), Query::parse(head.uri.query().unwrap_or_default()));
        let route = Route::of(&head.method, &segments, query.flag("watch") == Some(true));
        let outcome = match (identity::identify(&self.server.pipeline, &peer, &head.headers), &route) {
            (Err(refusal), _) => Err(refusal),
            (Ok(user), Route::Resource { verb, address }) => {
                let selects = matches!(*verb, "list" | "watch");
                let fields: Option<FieldSelector> = selects.then(|| query.text("fieldSelector").parse().ok()).flatten();
                match self.server.pipeline.begin(&user, verb, Address { fields: fields.as_ref(), ..*address }) {
                    Ok(call) => self.serve_resource(call, verb, &head, &query, body).await,
                    Err(refusal) => Err(refusal),
                }
            }
            (Ok(user), Route::Path(segments)) => self.serve_path(&user, &head, segments, &query).await,
        };
        let response = outcome.unwrap_or_else(|error| response::refusal(&error));
        self.metrics.observe(&self.server.pipeline.catalog, &route, response.status(), started.elapsed());
        response
    }
}
