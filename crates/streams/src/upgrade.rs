//! Turns an HTTP/1.1 exchange into a connection of its own.

use std::io;

use bytes::Bytes;
use http::header::{CONNECTION, HOST, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, Request, Response, StatusCode, Uri, request::Parts};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::channel::Duplex;

const SPDY: &str = "SPDY/3.1";
const SPDY_PROTOCOL: &str = "x-stream-protocol-version";

/// An upgrade that has been agreed to. It takes place once its response has been sent.
pub struct Upgrade {
    pub(crate) is_web_socket: bool,
    pub(crate) protocol: &'static str,
    pending: OnUpgrade,
}

fn words<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','))
        .map(str::trim)
}

fn asks_for(headers: &HeaderMap, wanted: &str) -> bool {
    words(headers, UPGRADE.as_str()).any(|word| word.eq_ignore_ascii_case(wanted))
}

pub fn is_web_socket(headers: &HeaderMap) -> bool {
    asks_for(headers, "websocket")
}

impl Upgrade {
    /// Takes the first of the client's protocols that is among those given. The error is the text of a refusal.
    pub(crate) fn negotiate(
        head: &Parts,
        over_spdy: &[&'static str],
        over_web_socket: &[&'static str],
    ) -> Result<(Response<()>, Self), String> {
        let (headers, is_web_socket) = (&head.headers, is_web_socket(&head.headers));
        let pending = head.extensions.get::<OnUpgrade>().filter(|_| is_web_socket || asks_for(headers, SPDY));
        let pending = pending.cloned().ok_or("Upgrade request required: use WebSocket or SPDY/3.1, over HTTP/1.1")?;
        let (field, known) =
            if is_web_socket { (SEC_WEBSOCKET_PROTOCOL.as_str(), over_web_socket) } else { (SPDY_PROTOCOL, over_spdy) };
        let mut offered = words(headers, field).chain((!headers.contains_key(field)).then_some(""));
        let protocol = offered.find_map(|offer| known.iter().find(|own| **own == offer));
        let protocol = *protocol.ok_or_else(|| format!("the {field} must be one of {known:?}"))?;

        let mut response = Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).header(CONNECTION, "Upgrade");
        response = response.header(UPGRADE, if is_web_socket { "websocket" } else { SPDY });
        if is_web_socket {
            let key = headers.get(SEC_WEBSOCKET_KEY).ok_or("the request has no Sec-WebSocket-Key")?;
            response = response.header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()));
        }
        if !protocol.is_empty() {
            response = response.header(field, protocol);
        }
        Ok((response.body(()).map_err(|error| error.to_string())?, Self { is_web_socket, protocol, pending }))
    }

    pub(crate) fn is_in_base64(&self) -> bool {
        self.protocol.contains("base64")
    }

    pub(crate) async fn wire(self) -> io::Result<Box<dyn Duplex>> {
        Ok(Box::new(TokioIo::new(self.pending.await.map_err(io::Error::other)?)))
    }
}

/// Opens a SPDY connection to a plain `http` URL, as a CRI runtime hands them out.
pub(crate) async fn dial(url: &str, protocol: &str) -> io::Result<Box<dyn Duplex>> {
    let url: Uri = url.parse().map_err(io::Error::other)?;
    let server = url.authority().filter(|_| url.scheme_str() == Some("http"));
    let server = server.ok_or_else(|| io::Error::other("the runtime must stream over plain HTTP on this machine"))?;
    let socket = TcpStream::connect(server.as_str()).await?;
    socket.set_nodelay(true)?;
    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection.with_upgrades());
        let request = Request::post(url.path()).header(HOST, server.as_str()).header(CONNECTION, "Upgrade");
        let request = request.header(UPGRADE, SPDY).header(SPDY_PROTOCOL, protocol).body(Empty::<Bytes>::new())?;
        let response = sender.send_request(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(hyper::upgrade::on(response).await?);
        }
        let said = Limited::new(response.into_body(), 4096).collect().await?.to_bytes();
        Err::<_, Box<dyn std::error::Error + Send + Sync>>(String::from_utf8_lossy(&said).trim().into())
    };
    Ok(Box::new(TokioIo::new(exchange.await.map_err(io::Error::other)?)))
}
