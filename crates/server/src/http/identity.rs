//! Whom a request runs as.

use std::sync::Arc;

use http::{HeaderMap, header};
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, Str, Time};
use keelson_auth::{Bearer, CertifiedUser, Impersonation};

use super::media::header_text;
use crate::pipeline::Pipeline;

/// What the client showed in its handshake.
pub(super) enum Peer {
    Anonymous,
    Certified(CertifiedUser),
    Untrusted,
}

pub(super) fn identify(pipeline: &Pipeline, peer: &Peer, headers: &HeaderMap) -> ApiResult<Arc<User>> {
    let now = Time::now();
    let caller = match (peer, header_text(headers, header::AUTHORIZATION).trim().split_once(' ')) {
        (Peer::Certified(certified), _) if now <= certified.expires => certified.user.clone(),
        (_, Some((scheme, token))) if scheme.eq_ignore_ascii_case("bearer") => {
            let bearer = Bearer::of(token.trim(), &[], &pipeline.parts.tokens, &pipeline.catalog, now);
            let bearer = bearer.inspect_err(|why| tracing::debug!("refused a token: {why}"));
            bearer.map_err(|_| ApiError::unauthorized())?.user.into()
        }
        (Peer::Anonymous, _) if !headers.contains_key(header::AUTHORIZATION) => User::anonymous().into(),
        _ => return Err(ApiError::unauthorized()),
    };
    match impersonation(headers) {
        Some(wanted) => wanted.assume(&caller, &pipeline.catalog).map(Arc::new),
        None => Ok(caller),
    }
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
