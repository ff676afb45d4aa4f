//! Requests for aggregated APIs.

use http::request::Parts;
use hyper::body::Incoming;
use keelson_api::ApiResult;
use keelson_api::apiregistration::v1::APIService;
use keelson_api::user::User;

use super::Front;
use super::body::Payload;
use super::relay::relay;
use super::response::Response;
use crate::aggregation::unreachable;

impl Front {
    pub(super) async fn serve_aggregated(
        &self,
        service: &APIService,
        user: &User,
        head: &Parts,
        body: Incoming,
    ) -> ApiResult<Response> {
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let request = self.server.pipeline.forward(service, user, head.method.clone(), target)?;
        let request = request.body(Payload::read(&head.headers, body).await?.into_bytes());
        relay(request, head).await.map_err(|why| unreachable(service, why))
    }
}
