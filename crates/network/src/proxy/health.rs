//! Tells load balancers whether this node has endpoints of a Service whose external traffic policy is Local.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use keelson_api::ObjectKey;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

const LONGEST_EXCHANGE: Duration = Duration::from_secs(5);
const MOST_CLIENTS: usize = 64;

pub struct HealthChecks {
    everywhere: std::net::IpAddr,
    running: HashMap<ObjectKey, Check>,
}

struct Check {
    port: u16,
    endpoints: Arc<AtomicUsize>,
    /// Ends the server when dropped.
    _server: JoinSet<()>,
}

impl HealthChecks {
    pub fn new(dual_stack: bool) -> Self {
        let everywhere = if dual_stack { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        Self { everywhere, running: HashMap::new() }
    }

    pub fn set(&mut self, service: &ObjectKey, wanted: Option<(u16, usize)>) -> io::Result<()> {
        let existing = self.running.remove(service);
        let Some((port, count)) = wanted else { return Ok(()) };
        let check = match existing.filter(|check| check.port == port) {
            Some(check) => check,
            None => {
                let listener = std::net::TcpListener::bind(SocketAddr::new(self.everywhere, port))?;
                listener.set_nonblocking(true)?;
                let (endpoints, mut server) = (Arc::new(AtomicUsize::new(count)), JoinSet::new());
                server.spawn(serve(TcpListener::from_std(listener)?, service.clone(), endpoints.clone()));
                Check { port, endpoints, _server: server }
            }
        };
        check.endpoints.store(count, Ordering::Relaxed);
        self.running.insert(service.clone(), check);
        Ok(())
    }
}

async fn serve(listener: TcpListener, service: ObjectKey, endpoints: Arc<AtomicUsize>) {
    let mut clients = JoinSet::new();
    loop {
        while clients.len() >= MOST_CLIENTS {
            clients.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let response = answer(&service, endpoints.load(Ordering::Relaxed));
        let respond = hyper::service::service_fn(move |_| std::future::ready(Ok::<_, Infallible>(response.clone())));
        let exchange = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), respond);
        clients.spawn(tokio::time::timeout(LONGEST_EXCHANGE, exchange));
    }
}

fn answer(service: &ObjectKey, endpoints: usize) -> Response<Full<Bytes>> {
    let body = serde_json::json!({
        "service": {"namespace": service.namespace, "name": service.name},
        "localEndpoints": endpoints,
        "serviceProxyHealthy": true,
    });
    let mut response = Response::new(Full::from(body.to_string()));
    *response.status_mut() = if endpoints == 0 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert("x-load-balancing-endpoint-weight", endpoints.into());
    response
}
