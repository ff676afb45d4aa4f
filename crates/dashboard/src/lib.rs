//! The dashboard. It runs beside the browser, and is one more client of the API: it follows what its user may list, sends
//! the page a small card for each object, and passes on the page's few questions. It has no way to write.

mod board;
mod card;
mod routes;

use std::{convert::Infallible, io, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use keelson_api::{ApiError, ApiResult};
use keelson_client::remote::Connector;
use ring::rand::{SystemRandom, generate};
use tokio::net::TcpListener;

use self::board::Board;

pub struct Dashboard {
    connector: Connector,
    board: Arc<Board>,
    /// Every path starts with it. A cookie would also go to whatever else listens on this machine.
    token: String,
}

impl Dashboard {
    /// Without a namespace it shows all, or the kubeconfig's own to a user who may not list the pods of all.
    pub async fn start(connector: Connector, namespace: Option<String>) -> ApiResult<Self> {
        let random = generate::<[u8; 24]>(&SystemRandom::new())
            .map_err(|_| ApiError::internal("the system gives no random numbers"))?;
        Ok(Self {
            board: Board::follow(&connector, namespace).await?,
            connector,
            token: BASE64.encode(random.expose()),
        })
    }

    /// Of the page.
    pub fn path(&self) -> String {
        format!("/{}/", self.token)
    }

    pub async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let this = Arc::new(self);
        loop {
            let ((socket, _), this) = (listener.accept().await?, this.clone());
            let service = service_fn(move |request: http::Request<_>| {
                let this = this.clone();
                async move { Ok::<_, Infallible>(this.respond(&request.into_parts().0).await) }
            });
            tokio::spawn(
                http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service),
            );
        }
    }
}
