//! Whom a request runs as.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderMap, header};
use keelson_api::certificates::v1::CertificateSigningRequest;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, Cluster, Served, Str, Time};
use keelson_api::{coordination::v1::Lease, core::v1::Node};
use keelson_auth::{CertifiedUser, Impersonation};

use super::media::header_text;
use super::route::Route;
use crate::audit::Trail;
use crate::pipeline::{Address, Pipeline};

/// The other end of a connection.
pub(super) struct Peer {
    pub address: IpAddr,
    pub shown: Shown,
}

/// What the client showed in its handshake.
pub(super) enum Shown {
    Nothing,
    Certified(CertifiedUser),
    Untrusted,
}

pub(super) async fn authenticate(
    pipeline: &Pipeline,
    peer: &Peer,
    route: &Route<'_>,
    headers: &HeaderMap,
) -> ApiResult<Arc<User>> {
    match (&peer.shown, header_text(headers, header::AUTHORIZATION).trim().split_once(' ')) {
        (Shown::Certified(certified), _) if Time::now() <= certified.expires => Ok(certified.user.clone()),
        (_, Some((scheme, token))) if scheme.eq_ignore_ascii_case("bearer") => {
            let bearer = pipeline.bearer(token.trim(), &[]).await;
            let bearer = bearer.inspect_err(|why| tracing::debug!("refused a token from {}: {why}", peer.address));
            Ok(bearer.map_err(|_| ApiError::unauthorized())?.user.into())
        }
        (Shown::Certified(expired), _) if may_renew(expired, route, &pipeline.catalog) => Ok(expired.user.clone()),
        (Shown::Nothing, _) if !headers.contains_key(header::AUTHORIZATION) => Ok(User::anonymous().into()),
        _ => Err(ApiError::unauthorized()),
    }
}

/// A node that was off when its certificate expired may still ask for a new one with it. A certificate that the node has
/// outlived, or whose Node has been deleted, is good for nothing.
fn may_renew(CertifiedUser { user, expires }: &CertifiedUser, route: &Route<'_>, cluster: &dyn Cluster) -> bool {
    let Route::Resource { verb: "create" | "watch", address } = route else { return false };
    let Some(node) = user.as_node().and_then(|name| cluster.get::<Node>("", name)) else { return false };
    let renewed = cluster.get::<Lease>("kube-node-lease", &node.metadata.name).and_then(|lease| lease.spec.renew_time);
    let reports = node.status.conditions.iter().map(|condition| condition.last_heartbeat_time);
    let mut signs_of_life = reports.chain([node.metadata.creation_timestamp]).chain(renewed.map(Time::from));
    Address { fields: None, ..*address } == Address::of(CertificateSigningRequest::resource(), "")
        && signs_of_life.all(|time| time <= *expires)
}

/// The caller, or whom the headers ask to act as.
pub(super) fn impersonate(
    pipeline: &Pipeline,
    caller: Arc<User>,
    headers: &HeaderMap,
    trail: Option<&Trail>,
) -> ApiResult<Arc<User>> {
    let Some(wanted) = impersonation(headers) else { return Ok(caller) };
    let assumed = wanted.assume(&caller, &pipeline.catalog)?;
    if let Some(trail) = trail {
        trail.amend(|event| event.impersonated_user = Some(assumed.clone().into()));
    }
    Ok(assumed.into())
}

fn impersonation(headers: &HeaderMap) -> Option<Impersonation> {
    let mut wanted = User::default();
    for (name, value) in headers {
        let Some(part) = name.as_str().strip_prefix("impersonate-") else { continue };
        let value = Str::from_utf8_lossy(value.as_bytes());
        match (part, part.strip_prefix("extra-")) {
            ("user", _) => wanted.username = value,
            ("uid", _) => wanted.uid = value,
            ("group", _) => wanted.groups.push(value),
            (_, Some(key)) => {
                let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy();
                let mut values = wanted.extra.remove(&key).unwrap_or_default();
                values.push(value);
                wanted.extra.insert(key, values);
            }
            _ => {}
        }
    }
    (wanted != User::default()).then_some(Impersonation(wanted))
}
