//! Whatever takes a request to a server and brings its answer back.

use std::{error::Error, fmt::Write, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Response, StatusCode};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use keelson_api::{ApiError, ApiResult};
use tokio::time::timeout;

use super::request::Call;
use super::wire::{self, Format};

/// A little longer than servers allow themselves.
const CALL_TIMEOUT: Duration = Duration::from_secs(70);
const LARGEST_REPLY: usize = 1 << 30;
const THROTTLED_ATTEMPTS: usize = 5;
const LONGEST_THROTTLE_SECONDS: u64 = 5;
/// The cause of an error that is not the server's answer.
pub(super) const CONNECTION_FAILED: &str = "ConnectionFailed";

pub type Failure = Box<dyn Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, Failure>;

#[async_trait]
pub trait Carrier: Send + Sync {
    /// The server, as an error names it.
    fn destination(&self) -> String;
    async fn send(&self, call: &Call) -> Result<Response<Body>, Failure>;
}

pub(super) struct Reply {
    pub format: Format,
    pub body: Bytes,
}

/// A response whose body is still arriving.
pub(super) struct Streaming {
    pub format: Format,
    pub body: Body,
}

impl dyn Carrier {
    pub(super) async fn call(&self, call: &Call) -> ApiResult<Reply> {
        let Streaming { format, body } = self.stream(call).await?;
        Ok(Reply { format, body: self.in_time(collect(body)).await? })
    }

    /// A request is sent again only if the server turned it away untouched, for being busy.
    pub(super) async fn stream(&self, call: &Call) -> ApiResult<Streaming> {
        let mut attempts = 1..THROTTLED_ATTEMPTS;
        loop {
            let (head, body) = self.in_time(self.send(call)).await?.into_parts();
            let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
            let format = Format::of(header(CONTENT_TYPE).unwrap_or_default());
            if head.status.is_success() {
                return Ok(Streaming { format, body });
            }
            let body = self.in_time(collect(body)).await?;
            let pause = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
            match pause
                .filter(|seconds| head.status == StatusCode::TOO_MANY_REQUESTS && *seconds <= LONGEST_THROTTLE_SECONDS)
            {
                Some(seconds) if attempts.next().is_some() => tokio::time::sleep(Duration::from_secs(seconds)).await,
                _ => return Err(wire::refusal(head.status, format, &body)),
            }
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> ApiResult<T> {
        let late = |_| Err(format!("no answer within {CALL_TIMEOUT:?}").into());
        let outcome = timeout(CALL_TIMEOUT, work).await.unwrap_or_else(late);
        outcome.map_err(|error| broken(&format!("cannot reach {}", self.destination()), &*error))
    }
}

pub(super) fn broken(what: &str, error: &dyn Error) -> ApiError {
    let mut message = format!("{what}: {error}");
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
        let _ = write!(message, ": {cause}");
    }
    ApiError::unavailable(&message).with_cause(CONNECTION_FAILED, "", error)
}

async fn collect(mut body: Body) -> Result<Bytes, Failure> {
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        whole.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
        if whole.len() > LARGEST_REPLY {
            return Err(format!("its answer exceeds {LARGEST_REPLY} bytes").into());
        }
    }
    Ok(whole.into())
}
