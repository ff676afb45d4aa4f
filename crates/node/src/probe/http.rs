//! The HTTP request of a probe or hook.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use keelson_api::core::v1::HTTPGetAction;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const MOST_REDIRECTS: usize = 10;
const UNSAFE_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');

type Failure = Box<dyn std::error::Error + Send + Sync>;

struct Place {
    secure: bool,
    port: u16,
    path: String,
}

/// The status code. Redirects are followed while they stay on the host.
pub async fn get(action: &HTTPGetAction, host: &str, port: u16, agent: &'static str) -> Result<u16, String> {
    let path = format!("/{}", action.path.strip_prefix('/').unwrap_or(&action.path));
    let mut place = Place { secure: action.scheme == "HTTPS", port, path };
    for _ in 0..MOST_REDIRECTS {
        let response = ask(action, host, &place, agent).await.map_err(|error| {
            let scheme = if place.secure { "https" } else { "http" };
            format!("GET {scheme}://{}{}: {error}", authority(host, place.port), place.path)
        })?;
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        match location.and_then(|location| redirected(&place, host, location.to_str().ok()?)) {
            Some(next) => place = next,
            None => return Ok(response.status().as_u16()),
        }
    }
    Err(format!("stopped after {MOST_REDIRECTS} redirects"))
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn redirected(from: &Place, host: &str, location: &str) -> Option<Place> {
    let before_query = location.split('?').next()?;
    if before_query.contains("://") || location.starts_with("//") {
        let uri: Uri = location.parse().ok()?;
        let secure = uri.scheme_str()? == "https";
        let port = uri.port_u16().unwrap_or(if secure { 443 } else { 80 });
        let path = uri.path_and_query()?.to_string();
        return (uri.host()?.trim_matches(['[', ']']) == host).then_some(Place { secure, port, path });
    }
    let (folder, _) = from.path.split('?').next()?.rsplit_once('/')?;
    let path = if location.starts_with('/') { location.into() } else { format!("{folder}/{location}") };
    Some(Place { path, ..*from })
}

async fn ask(action: &HTTPGetAction, host: &str, place: &Place, agent: &'static str) -> Result<Response<()>, Failure> {
    let mut request = Request::get(utf8_percent_encode(&place.path, UNSAFE_IN_PATH).to_string()).body(Empty::new())?;
    let headers: &mut HeaderMap = request.headers_mut();
    for header in &action.http_headers {
        headers.try_append(HeaderName::try_from(&*header.name)?, HeaderValue::try_from(&*header.value)?)?;
    }
    let authority = authority(host, place.port);
    for (name, value) in [(HOST, &*authority), (USER_AGENT, agent), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        headers.try_entry(name)?.or_try_insert(value.try_into()?)?;
    }
    let stream = TcpStream::connect((host, place.port)).await?;
    if !place.secure {
        return exchange(Box::new(stream), request).await;
    }
    let config = ClientConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate))
        .with_no_client_auth();
    let name = ServerName::try_from(host.to_owned())?;
    exchange(Box::new(tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, stream).await?), request).await
}

#[allow(deprecated, reason = "ring is the one provider of this project")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

async fn exchange(stream: Box<dyn Connection>, request: Request<Empty<Bytes>>) -> Result<Response<()>, Failure> {
    let mut builder = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = builder.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
    // Dropping the body and the sender ends the connection.
    let answer = async move { sender.send_request(request).await.map(|response| response.map(drop)) };
    Ok(tokio::join!(answer, connection).0?)
}

/// Kubernetes defines HTTPS probes as not checking certificates: pods rarely have one for their address.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_are_followed_only_on_the_same_host() {
        let from = Place { secure: false, port: 8080, path: "/a/b?next=/c".into() };
        for (location, expected) in [
            ("/up?to=http://x", Some((false, 8080, "/up?to=http://x"))),
            ("up", Some((false, 8080, "/a/up"))),
            ("https://10.42.0.2/up", Some((true, 443, "/up"))),
            ("http://elsewhere.invalid/", None),
            ("//elsewhere.invalid/", None),
        ] {
            let next = redirected(&from, "10.42.0.2", location);
            assert_eq!(next.as_ref().map(|next| (next.secure, next.port, &*next.path)), expected, "{location}");
        }
    }
}
