//! HTTP/2 connections to the API, opened when needed and again when lost, to another server if there is one.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustix::net::Shutdown;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::carrier::{Body, Carrier, Failure};
use super::request::Call;
use super::settings::{Settings, Token, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// When there is another server to try.
const HASTY_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a call waits for a server that was out of reach the last time. A node has work to do without it.
const DOUBTFUL_WAIT: Duration = Duration::from_millis(500);
/// Short enough for a node to find another server before its lease runs out.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// Servers allow at least 100. A request beyond their limit would wait for a watch to end.
const STREAMS_PER_CONNECTION: usize = 96;

type Address = (String, u16);

/// Copies share their connections.
#[derive(Clone)]
pub struct Server {
    pub settings: Arc<Settings>,
    pool: Arc<Mutex<Pool>>,
    dialling: Arc<tokio::sync::Mutex<()>>,
}

struct Pool {
    tls: Arc<ClientConfig>,
    /// The first is the one in use.
    addresses: Vec<Address>,
    links: Vec<Link>,
    /// When and why the last round of dialling failed, if it did.
    failure: Option<(Instant, String)>,
}

/// Each copy beyond the pool's own stands for one stream.
type Link = Arc<Connection>;

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    address: Address,
    socket: std::os::fd::OwnedFd,
}

#[async_trait]
impl Carrier for Server {
    fn destination(&self) -> String {
        format!("the API server at {}", self.settings.url.text)
    }

    async fn send(&self, call: &Call) -> Result<Response<Body>, Failure> {
        let mut request = Request::builder()
            .method(&call.method)
            .uri(format!("{}{}", self.settings.url.text, call.path))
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
        let response = link.sender.clone().send_request(request).await?;
        if response.status() == StatusCode::SERVICE_UNAVAILABLE {
            self.leave(&link.address);
        }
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
        let addresses = vec![(settings.url.host.clone(), settings.url.port)];
        let pool = Mutex::new(Pool { tls: settings.tls.clone(), addresses, links: Vec::new(), failure: None }).into();
        Self { settings: settings.into(), pool, dialling: Default::default() }
    }

    pub fn set_identity(&self, identity: &[u8]) -> Result<(), String> {
        let (tls, mut pool) = (tls(&self.settings.authority_pem, Some(identity))?, self.pool.lock());
        // Watches go on to their end on the old connections.
        (pool.tls, pool.links) = (tls, Vec::new());
        Ok(())
    }

    pub fn set_fallbacks(&self, servers: &[SocketAddr]) {
        let (url, mut pool) = (&self.settings.url, self.pool.lock());
        let others = servers.iter().map(|server| (server.ip().to_string(), server.port()));
        pool.addresses.truncate(1);
        for address in others.chain([(url.host.clone(), url.port)]) {
            if !pool.addresses.contains(&address) {
                pool.addresses.push(address);
            }
        }
    }

    /// Turns to the next server, if this one is in use and there is another. The watches on it must end too.
    fn leave(&self, address: &Address) {
        let mut pool = self.pool.lock();
        if pool.addresses.len() > 1 && pool.addresses[0] == *address {
            pool.addresses.rotate_left(1);
            pool.links.drain(..).for_each(|link| _ = rustix::net::shutdown(&link.socket, Shutdown::Both));
        }
    }

    fn open_link(&self) -> Option<Link> {
        let mut pool = self.pool.lock();
        pool.links.retain(|link| !link.sender.is_closed());
        pool.links.iter().find(|link| Arc::strong_count(link) <= STREAMS_PER_CONNECTION).cloned()
    }

    async fn link(&self) -> Result<Link, Failure> {
        if let Some(link) = self.open_link() {
            return Ok(link);
        }
        let (failure, dialled) = (self.pool.lock().failure.clone(), tokio::spawn(self.clone().dial_any()));
        match failure {
            Some((_, why)) => timeout(DOUBTFUL_WAIT, dialled).await.map_err(|_| why)??,
            None => dialled.await?,
        }
    }

    /// All who wait during a round share its outcome.
    async fn dial_any(self) -> Result<Link, Failure> {
        let (asked, _turn) = (Instant::now(), self.dialling.lock().await);
        if let Some(link) = self.open_link() {
            return Ok(link);
        }
        if let Some((_, why)) = self.pool.lock().failure.as_ref().filter(|(when, _)| *when > asked) {
            return Err(why.as_str().into());
        }
        let (addresses, mut why) = (self.pool.lock().addresses.clone(), String::new());
        let patience = if addresses.len() > 1 { HASTY_CONNECT_TIMEOUT } else { CONNECT_TIMEOUT };
        for address in addresses {
            match timeout(patience, self.dial(&address)).await {
                Ok(Ok(link)) => {
                    let mut pool = self.pool.lock();
                    pool.failure = None;
                    pool.links.push(link.clone());
                    return Ok(link);
                }
                Ok(Err(error)) => why = error.to_string(),
                Err(_) => why = "the connection attempt timed out".into(),
            }
            self.leave(&address);
        }
        self.pool.lock().failure = Some((Instant::now(), why.clone()));
        Err(why.into())
    }

    async fn dial(&self, address: &Address) -> Result<Link, Failure> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (socket, tls) = (rustix::io::fcntl_dupfd_cloexec(&stream, 0)?, self.pool.lock().tls.clone());
        let secured = TlsConnector::from(tls).connect(self.settings.server_name.clone(), stream).await?;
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
        Ok(Arc::new(Connection { sender, address: address.clone(), socket }))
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
