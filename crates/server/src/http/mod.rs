//! The API over HTTPS: authenticate, route, decode, and encode what the pipeline answers.

mod body;
mod discovery;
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
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, Time};
use keelson_auth::CertifiedUser;

pub use self::listener::Tls;
pub use self::logs::NodeAccess;
pub(crate) use self::logs::Nodes;
use self::query::Query;
use self::response::Response;
use self::route::Route;
use crate::Server;

/// What the client showed in its handshake.
enum Peer {
    Anonymous,
    Certified(CertifiedUser),
    Untrusted,
}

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
        let outcome = match (authenticate(&peer, &head.headers), &route) {
            (Err(refusal), _) => Err(refusal),
            (Ok(user), Route::Resource { verb, address }) => match self.server.pipeline.begin(&user, verb, *address) {
                Ok(call) => self.serve_resource(call, verb, &head, &query, body).await,
                Err(refusal) => Err(refusal),
            },
            (Ok(user), Route::Path(segments)) => self.serve_path(&user, &head, segments, &query).await,
        };
        let response = outcome.unwrap_or_else(|error| response::refusal(&error));
        self.metrics.observe(&self.server.pipeline.catalog, &route, response.status(), started.elapsed());
        response
    }
}

fn authenticate(peer: &Peer, headers: &http::HeaderMap) -> ApiResult<Arc<User>> {
    // Running the request as the caller itself would mislead.
    if headers.contains_key("impersonate-user") {
        return Err(ApiError::new(403, "Forbidden", "Keelson does not support impersonation yet"));
    }
    match peer {
        Peer::Certified(certified) if Time::now() <= certified.expires => Ok(certified.user.clone()),
        Peer::Anonymous if !headers.contains_key(http::header::AUTHORIZATION) => Ok(Arc::new(User::anonymous())),
        _ => Err(ApiError::unauthorized()),
    }
}
