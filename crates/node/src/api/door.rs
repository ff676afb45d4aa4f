//! The node's HTTPS port. The API server says who a caller is and what they may do.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use http::{Method, Request, header, request::Parts};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use keelson_api::authentication::v1::TokenReview;
use keelson_api::authorization::v1::ResourceAttributes;
use keelson_api::user::User;
use keelson_api::{ApiError, ApiResult, Time};
use keelson_auth::{CertifiedUser, ClientCertificates};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::refusal;
use crate::Agent;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Door {
    pub listener: TcpListener,
    pub tls: Arc<rustls::ServerConfig>,
    pub clients: Arc<ClientCertificates>,
}

impl Door {
    /// Serves for ever.
    pub async fn serve(self, agent: Agent) {
        let door = Arc::new(self);
        loop {
            match door.listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(door.clone().converse(agent.clone(), socket))),
                // Usually there are too many open files, which only time can mend.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn converse(self: Arc<Self>, agent: Agent, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
        let stream =
            tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(self.tls.clone()).accept(socket)).await??;
        let certified = Arc::new(stream.get_ref().1.peer_certificates().and_then(|chain| self.clients.identify(chain)));
        let service = service_fn(move |request: Request<Incoming>| {
            let (agent, certified, (head, _)) = (agent.clone(), certified.clone(), request.into_parts());
            async move {
                let served = async {
                    agent.authorize(agent.authenticate((*certified).as_ref(), &head).await?, &head).await?;
                    agent.serve(&head).await
                };
                Ok::<_, Infallible>(served.await.unwrap_or_else(|error| refusal(&error)))
            }
        });
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new());
        builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }
}

/// The verb, and the subresources of the Node of which any one will do. Reaching into a container is never a read.
fn needs(head: &Parts) -> (&'static str, &'static [&'static str]) {
    let verb = if matches!(head.method, Method::GET | Method::HEAD) { "get" } else { "create" };
    match head.uri.path().trim_matches('/').split('/').next().unwrap_or_default() {
        "stats" => (verb, &["stats"]),
        "metrics" => (verb, &["metrics"]),
        "pods" => (verb, &["pods", "proxy"]),
        "healthz" => (verb, &["healthz", "proxy"]),
        "containerLogs" => (verb, &["proxy"]),
        _ => ("create", &["proxy"]),
    }
}

impl Agent {
    async fn authenticate(&self, certified: Option<&CertifiedUser>, head: &Parts) -> ApiResult<User> {
        if let Some(certified) = certified.filter(|own| Time::now() <= own.expires) {
            return Ok(User::clone(&certified.user));
        }
        let given = head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) =
            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(ApiError::unauthorized)?;
        let mut review = TokenReview::default();
        review.spec.token = token.trim().into();
        let verdict = self.0.client.create(review).await.map_err(|_| ApiError::unauthorized())?;
        verdict.status.authenticated.then(|| verdict.status.user.clone()).ok_or_else(ApiError::unauthorized)
    }

    async fn authorize(&self, user: User, head: &Parts) -> ApiResult<()> {
        let ((verb, subresources), node) = (needs(head), self.0.config.name.as_str());
        for &subresource in subresources {
            let [verb, version, resource, subresource, name] = [verb, "v1", "nodes", subresource, node].map(Into::into);
            let attributes = ResourceAttributes { verb, version, resource, subresource, name, ..Default::default() };
            if self.0.client.is_allowed(&user, attributes).await? {
                return Ok(());
            }
        }
        Err(ApiError::new(
            403,
            "Forbidden",
            format_args!("User {:?} cannot {verb} nodes/{} of {node}", user.username, subresources[0]),
        ))
    }
}
