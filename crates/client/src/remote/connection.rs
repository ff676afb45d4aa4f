//! HTTP/2 connections to one server, opened when needed and again when lost.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{net::TcpStream, sync::Mutex, time::timeout};
use tokio_rustls::TlsConnector;

use super::carrier::{Body, Carrier, Failure};
use super::kubeconfig::{Settings, Token};
use super::request::Call;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// Servers allow at least 100. A request beyond their limit would wait for a watch to end.
const STREAMS_PER_CONNECTION: usize = 96;

pub struct Server {
    pub settings: Settings,
    links: Mutex<Vec<Link>>,
}

/// Each copy beyond the pool's own stands for one stream.
#[derive(Clone)]
struct Link(Arc<SendRequest<Full<Bytes>>>);

#[async_trait]
impl Carrier for Server {
    fn destination(&self) -> String {
        format!("the API server at {}", self.settings.url)
    }

    async fn send(&self, call: &Call) -> Result<Response<Body>, Failure> {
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
        let response = SendRequest::clone(&link.0).send_request(request).await?;
        // The body holds the link, since it occupies a stream for as long as it lives.
        let holding = move |error| {
            let _ = &link;
            Failure::from(error)
        };
        Ok(response.map(|body| body.map_err(holding).boxed_unsync()))
    }
}

impl Server {
    pub fn new(settings: Settings) -> Self {
        Self { settings, links: Mutex::default() }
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
