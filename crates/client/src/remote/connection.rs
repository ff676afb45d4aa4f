//! HTTP/2 connections to one server, opened when needed and again when lost.

use std::{error::Error, fmt::Write, sync::Arc, time::Duration};

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use keelson_api::{ApiError, ApiResult};
use tokio::{net::TcpStream, sync::Mutex, time::timeout};
use tokio_rustls::TlsConnector;

use super::kubeconfig::{Settings, Token};
use super::request::Call;
use super::wire::{self, Format};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A little longer than servers allow themselves.
const CALL_TIMEOUT: Duration = Duration::from_secs(70);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// Servers allow at least 100. A request beyond their limit would wait for a watch to end.
const STREAMS_PER_CONNECTION: usize = 96;
const LARGEST_REPLY: usize = 1 << 30;
const THROTTLED_ATTEMPTS: usize = 5;
const LONGEST_THROTTLE_SECONDS: u64 = 5;
/// The cause of an error that is not the server's answer.
pub const CONNECTION_FAILED: &str = "ConnectionFailed";

type Failure = Box<dyn Error + Send + Sync>;

pub struct Server {
    pub settings: Settings,
    links: Mutex<Vec<Link>>,
}

/// Each copy beyond the pool's own stands for one stream.
#[derive(Clone)]
struct Link(Arc<SendRequest<Full<Bytes>>>);

pub struct Reply {
    pub format: Format,
    pub body: Bytes,
}

/// A response whose body is still arriving.
pub struct Streaming {
    pub format: Format,
    pub body: Incoming,
    _link: Link,
}

pub fn broken(what: &str, error: &dyn Error) -> ApiError {
    let mut message = format!("{what}: {error}");
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
        let _ = write!(message, ": {cause}");
    }
    ApiError::unavailable(&message).with_cause(CONNECTION_FAILED, "", error)
}

impl Server {
    pub fn new(settings: Settings) -> Self {
        Self { settings, links: Mutex::default() }
    }

    pub async fn call(&self, call: &Call) -> ApiResult<Reply> {
        let Streaming { format, body, _link } = self.stream(call).await?;
        Ok(Reply { format, body: self.within(CALL_TIMEOUT, collect(body)).await? })
    }

    /// A request is sent again only if the server turned it away untouched, for being busy.
    pub async fn stream(&self, call: &Call) -> ApiResult<Streaming> {
        let mut attempts = 1..THROTTLED_ATTEMPTS;
        loop {
            let (response, link) = self.within(CALL_TIMEOUT, self.send(call)).await?;
            let (head, body) = response.into_parts();
            let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
            let format = Format::of(header(CONTENT_TYPE).unwrap_or_default());
            if head.status.is_success() {
                return Ok(Streaming { format, body, _link: link });
            }
            let body = self.within(CALL_TIMEOUT, collect(body)).await?;
            let pause = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
            match pause
                .filter(|seconds| head.status == StatusCode::TOO_MANY_REQUESTS && *seconds <= LONGEST_THROTTLE_SECONDS)
            {
                Some(seconds) if attempts.next().is_some() => tokio::time::sleep(Duration::from_secs(seconds)).await,
                _ => return Err(wire::refusal(head.status, format, &body)),
            }
        }
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> ApiResult<T> {
        let outcome = timeout(limit, work).await.unwrap_or_else(|_| Err(format!("no answer within {limit:?}").into()));
        outcome.map_err(|error| broken(&format!("cannot reach the API server at {}", self.settings.url), &*error))
    }

    async fn send(&self, call: &Call) -> Result<(Response<Incoming>, Link), Failure> {
        let mut request = Request::builder()
            .method(&call.method)
            .uri(format!("{}{}", self.settings.url, call.path))
            .header(ACCEPT, call.accept)
            .header(USER_AGENT, concat!("keelson/", env!("CARGO_PKG_VERSION")));
        if let Some(token) = &self.settings.token {
            request = request.header(AUTHORIZATION, bearer(token).await?);
        }
        let request = match &call.body {
            Some((media_type, body)) => request.header(CONTENT_TYPE, *media_type).body(Full::new(body.clone()))?,
            None => request.body(Full::default())?,
        };
        let link = self.link().await?;
        Ok((SendRequest::clone(&link.0).send_request(request).await?, link))
    }

    async fn link(&self) -> Result<Link, Failure> {
        let mut links = self.links.lock().await;
        links.retain(|link| !link.0.is_closed());
        if let Some(link) = links.iter().find(|link| Arc::strong_count(&link.0) <= STREAMS_PER_CONNECTION) {
            return Ok(link.clone());
        }
        let link = timeout(CONNECT_TIMEOUT, self.dial()).await.map_err(|_| "the connection attempt timed out")??;
        links.push(link.clone());
        Ok(link)
    }

    async fn dial(&self) -> Result<Link, Failure> {
        let Settings { host, port, server_name, tls, .. } = &self.settings;
        let socket = TcpStream::connect((host.as_str(), *port)).await?;
        socket.set_nodelay(true)?;
        let secured = TlsConnector::from(tls.clone()).connect(server_name.clone(), socket).await?;
        if secured.get_ref().1.alpn_protocol() != Some(b"h2") {
            return Err("it does not offer HTTP/2; enable that on it and on any proxy before it".into());
        }
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(secured))
            .await?;
        // Its failure reaches the requests that it carries.
        tokio::spawn(connection);
        Ok(Link(Arc::new(sender)))
    }
}

async fn collect(body: Incoming) -> Result<Bytes, Failure> {
    Ok(Limited::new(body, LARGEST_REPLY).collect().await?.to_bytes())
}

/// A token file is read for each request, because such tokens are rotated.
async fn bearer(token: &Token) -> Result<HeaderValue, Failure> {
    let text = match token {
        Token::Given(text) => text.clone(),
        Token::File(path) => {
            tokio::fs::read_to_string(path).await.map_err(|error| format!("cannot read {}: {error}", path.display()))?
        }
    };
    let mut value =
        HeaderValue::try_from(format!("Bearer {}", text.trim())).map_err(|_| "the token has control characters")?;
    value.set_sensitive(true);
    Ok(value)
}
