//! Passes a request on to another server, and its answer back.

use std::{io, time::Duration};

use http::{HeaderName, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use reqwest::RequestBuilder;

use super::response::Response;
use crate::aggregation::is_identifying;
use crate::outbound::explain;

/// For the head of the answer. Its body, such as a watch, may take for ever.
const PATIENCE: Duration = Duration::from_secs(60);

fn is_for_one_hop(name: &HeaderName) -> bool {
    let names = [header::HOST, header::CONNECTION, header::UPGRADE, header::TE, header::TRANSFER_ENCODING];
    names.contains(name) || name == "keep-alive" || name.as_str().starts_with("proxy-")
}

/// Adds the caller's headers to `request`, apart from those that say who they are. The error says why no answer came.
pub(crate) async fn relay(mut request: RequestBuilder, head: &Parts) -> Result<Response, String> {
    for (name, value) in &head.headers {
        if !is_for_one_hop(name) && !is_identifying(name) {
            request = request.header(name, value);
        }
    }
    let upgrade = head.extensions.get::<OnUpgrade>().cloned().zip(head.headers.get(header::UPGRADE));
    if let Some((_, protocol)) = upgrade {
        request = request.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, protocol);
    }
    let answer = tokio::time::timeout(PATIENCE, request.send()).await.map_err(|_| "it does not answer")?;
    let answer = answer.map_err(|error| explain(&error))?;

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
