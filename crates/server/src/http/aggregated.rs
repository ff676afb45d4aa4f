//! Passes a request on to the server of an aggregated API, and its answer back.

use std::{io, time::Duration};

use http::{HeaderName, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use keelson_api::ApiResult;
use keelson_api::apiregistration::v1::APIService;
use keelson_api::user::User;

use super::Front;
use super::body::Payload;
use super::response::Response;
use crate::aggregation::{is_identifying, unreachable};
use crate::outbound::explain;

/// For the head of the answer. Its body, such as a watch, may take for ever.
const PATIENCE: Duration = Duration::from_secs(60);

fn is_for_one_hop(name: &HeaderName) -> bool {
    let names = [
        header::HOST,
        header::CONNECTION,
        header::UPGRADE,
        header::TE,
        header::TRANSFER_ENCODING,
        header::CONTENT_LENGTH,
    ];
    names.contains(name) || name == "keep-alive" || name.as_str().starts_with("proxy-")
}

impl Front {
    pub(super) async fn serve_aggregated(
        &self,
        service: &APIService,
        user: &User,
        head: &Parts,
        body: Incoming,
    ) -> ApiResult<Response> {
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let mut request = self.server.pipeline.forward(service, user, head.method.clone(), target)?;
        for (name, value) in head.headers.iter().filter(|(name, _)| !is_for_one_hop(name) && !is_identifying(name)) {
            request = request.header(name, value);
        }
        let upgrade = head.extensions.get::<OnUpgrade>().cloned().zip(head.headers.get(header::UPGRADE));
        if let Some((_, protocol)) = upgrade {
            request = request.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, protocol);
        }
        let sending = request.body(Payload::read(&head.headers, body).await?.into_bytes()).send();
        let answer =
            tokio::time::timeout(PATIENCE, sending).await.map_err(|_| unreachable(service, "it does not answer"))?;
        let answer = answer.map_err(|error| unreachable(service, explain(&error)))?;

        let mut response = Response::default();
        *response.status_mut() = answer.status();
        let switches = upgrade.filter(|_| answer.status() == StatusCode::SWITCHING_PROTOCOLS);
        for (name, value) in answer.headers().iter().filter(|(name, _)| switches.is_some() || !is_for_one_hop(name)) {
            response.headers_mut().append(name, value.clone());
        }
        match switches {
            Some((ours, _)) => drop(tokio::spawn(async move {
                let (mut ours, mut theirs) = (TokioIo::new(ours.await.ok()?), answer.upgrade().await.ok()?);
                tokio::io::copy_bidirectional(&mut ours, &mut theirs).await.ok()
            })),
            None => *response.body_mut() = reqwest::Body::from(answer).map_err(io::Error::other).boxed_unsync(),
        }
        Ok(response)
    }
}
