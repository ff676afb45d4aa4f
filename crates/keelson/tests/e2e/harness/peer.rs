//! An HTTPS server that the API server calls: a webhook, an aggregated API or an identity provider.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use keelson_auth::{Authority, Validity};
use keelson_testbed::Host;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{RootCertStore, ServerConfig, server::WebPkiClientVerifier};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};
use tokio_rustls::TlsAcceptor;

use super::Api;

#[derive(Clone, Debug)]
pub struct Seen {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

type Answer = Arc<dyn Fn(&Seen) -> Value + Send + Sync>;

pub struct Peer {
    pub authority_pem: String,
    port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
    runtime: Option<Runtime>,
}

impl Peer {
    /// An answer of null never comes.
    pub fn start(answer: impl Fn(&Seen) -> Value + Send + Sync + 'static) -> Self {
        Self::for_clients_of(None, answer)
    }

    /// With an authority in PEM, it takes only the clients that this has certified.
    pub fn for_clients_of(clients: Option<&str>, answer: impl Fn(&Seen) -> Value + Send + Sync + 'static) -> Self {
        let authority = Authority::from_pem(&Authority::generate().unwrap()).unwrap();
        let (acceptor, runtime) = (acceptor(&authority, clients), Runtime::new().unwrap());
        let listener = runtime.block_on(TcpListener::bind((Host::ADDRESS, 0))).unwrap();
        let (port, seen) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<Seen>>>::default());
        let record = seen.clone();
        let answer: Answer = Arc::new(move |request| {
            record.lock().unwrap().push(request.clone());
            answer(request)
        });
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (handshake, answer) = (acceptor.accept(socket), answer.clone());
                let service = service_fn(move |request| respond(answer.clone(), request));
                tokio::spawn(async move {
                    http1::Builder::new().serve_connection(TokioIo::new(handshake.await.ok()?), service).await.ok()
                });
            }
        });
        Self { authority_pem: authority.certificate_pem().into(), port, seen, runtime: Some(runtime) }
    }

    pub fn url(&self) -> String {
        format!("https://{}:{}", Host::ADDRESS, self.port)
    }

    pub fn ca_bundle(&self) -> String {
        BASE64.encode(&self.authority_pem)
    }

    /// Puts it behind the Service `default/peer`.
    pub fn expose(&self, api: &Api) {
        let service = json!({"metadata": {"name": "peer"}, "spec": {"ports": [{"name": "tls", "port": 443}]}});
        api.create("/api/v1/namespaces/default/services", service);
        let slice = json!({
            "metadata": {"name": "peer", "labels": {"kubernetes.io/service-name": "peer"}}, "addressType": "IPv4",
            "endpoints": [{"addresses": [Host::ADDRESS]}], "ports": [{"name": "tls", "port": self.port}],
        });
        api.create("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice);
    }

    /// The requests since the last call.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[allow(deprecated, reason = "ring is the one provider of this project")]
fn acceptor(authority: &Authority, clients: Option<&str>) -> TlsAcceptor {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |pem| {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let names = vec![Host::ADDRESS.to_string(), "peer.default.svc".into()];
    let own = authority.issue_server(names, Validity::starting_now(3600)).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(own.certificate.as_bytes()).unwrap()];
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
    Arc::new(builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap()).into()
}

async fn respond(answer: Answer, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
    let seen = Seen { path: head.uri.path().into(), headers: head.headers, body };
    match tokio::task::spawn_blocking(move || answer(&seen)).await.unwrap() {
        Value::Null => std::future::pending().await,
        body => Ok(Response::builder().header("content-type", "application/json").body(body.to_string()).unwrap()),
    }
}
