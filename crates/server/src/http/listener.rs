//! Accepts connections, and speaks HTTP/1.1 or HTTP/2 on each.

use std::time::{Duration, Instant};
use std::{convert::Infallible, io, sync::Arc};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use keelson_api::ApiError;
use keelson_auth::{Authority, ClientCertificates, KeyError};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::budget::{Budget, CONNECTION_BYTES};
use super::identity::{Peer, Shown};
use super::{Front, response};
use crate::Server;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP/1.1 connection may be idle, or take to send a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(90);
/// A client that takes nothing of what is waiting for it for this long is dropped.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(180);
const COMPLAINT_PERIOD: Duration = Duration::from_secs(60);
const MAX_STREAMS: u32 = 1000;
/// A URL cannot be longer. Clients that are told so refuse in clear words, where the connection could only be reset.
const MAX_HEAD_BYTES: u32 = 64 * 1024;

#[derive(Clone)]
pub struct Tls {
    acceptor: TlsAcceptor,
    clients: Arc<ClientCertificates>,
}

impl Tls {
    /// Serves under `names`, to clients of the same authority.
    pub fn new(authority: Arc<Authority>, names: Vec<String>, certificate_seconds: i64) -> Result<Self, KeyError> {
        let clients = ClientCertificates::signed_by(authority.certificate_pem())?;
        let config = clients.clone().server_config(authority.serving(names, certificate_seconds)?)?;
        Ok(Self { acceptor: Arc::new(config).into(), clients })
    }
}

impl Server {
    /// Serves for ever.
    pub async fn serve(self, listener: TcpListener, tls: Tls) {
        let [connections, requests] = [self.pipeline.parts.memory_bytes; 2].map(Budget::share_of);
        let front = Arc::new(Front {
            server: self,
            requests,
            metrics: Default::default(),
            openapi: Default::default(),
            pacer: Default::default(),
        });
        let mut last_complaint: Option<Instant> = None;
        loop {
            match listener.accept().await {
                Ok((socket, from)) => {
                    let Ok(claim) = connections.claim(CONNECTION_BYTES, false) else {
                        if last_complaint.is_none_or(|last| last.elapsed() > COMPLAINT_PERIOD) {
                            tracing::warn!(
                                "refusing connections, such as one from {from}: there is no memory for more"
                            );
                            last_complaint = Some(Instant::now());
                        }
                        continue;
                    };
                    let connection = converse(front.clone(), tls.clone(), socket);
                    tokio::spawn(async move {
                        let _claim = claim;
                        connection.await.inspect_err(|error| tracing::debug!("{from}: {error}"))
                    });
                }
                Err(error) => {
                    // Usually there are too many open files, which only time can mend.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

async fn converse(front: Arc<Front>, tls: Tls, socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE_AFTER)?;
    sockopt::set_tcp_user_timeout(&socket, STALL_TIMEOUT.as_millis() as u32)?;
    let address = socket.peer_addr()?.ip().to_canonical();
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.acceptor.accept(socket)).await??;
    let session = stream.get_ref().1;
    let shown = match session.peer_certificates() {
        Some(chain) => tls.clients.identify(chain).map_or(Shown::Untrusted, Shown::Certified),
        None => Shown::Nothing,
    };
    let peer = Arc::new(Peer { address, shown });

    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES as usize);
    builder.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_BYTES);
    // On a task of its own, a request finishes its writes even if its client leaves, and a panic ends only it.
    let service = service_fn(move |request| {
        let task = tokio::spawn(front.clone().handle(peer.clone(), request));
        async move { Ok::<_, Infallible>(task.await.unwrap_or_else(|panic| response::refusal(&ApiError::internal(panic)))) }
    });
    builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await.map_err(io::Error::other)
}
