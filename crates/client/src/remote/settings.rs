//! Where a server is, how to know it, and who we are to it.

use std::{path::PathBuf, str::FromStr, sync::Arc};

use http::Uri;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};

#[derive(Clone, Debug, PartialEq)]
pub struct ServerUrl {
    /// With no slash at the end.
    pub text: String,
    pub host: String,
    pub port: u16,
}

impl FromStr for ServerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_end_matches('/');
        let uri = text.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("https") && uri.query().is_none());
        let authority = uri.as_ref().and_then(Uri::authority);
        let authority =
            authority.ok_or_else(|| format!("the server {text:?} is not a URL such as https://host:6443"))?;
        let host = authority.host().trim_matches(['[', ']']).into();
        Ok(Self { text: text.into(), host, port: authority.port_u16().unwrap_or(443) })
    }
}

pub enum Token {
    Given(String),
    File(PathBuf),
}

pub struct Settings {
    pub(super) url: ServerUrl,
    pub(super) server_name: ServerName<'static>,
    pub(super) authority_pem: String,
    pub(super) tls: Arc<ClientConfig>,
    pub(super) token: Option<Token>,
    /// That of a kubeconfig's context.
    pub(super) namespace: Option<String>,
}

impl Settings {
    /// `name` is what the server's certificate must say, if not its host. `identity` is a certificate and its key in PEM.
    pub fn new(
        url: ServerUrl,
        name: Option<&str>,
        authority_pem: &str,
        identity: Option<&[u8]>,
        token: Option<Token>,
    ) -> Result<Self, String> {
        let name = name.unwrap_or(&url.host);
        let server_name =
            ServerName::try_from(name.to_owned()).map_err(|_| format!("{name:?} is not a server's name"))?;
        Ok(Self {
            url,
            server_name,
            authority_pem: authority_pem.into(),
            tls: tls(authority_pem, identity)?,
            token,
            namespace: None,
        })
    }
}

fn certificates(pem: &[u8], name: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    parsed.filter(|chain| !chain.is_empty()).ok_or_else(|| format!("the {name} holds no certificate in PEM form"))
}

pub(super) fn tls(authority_pem: &str, identity: Option<&[u8]>) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(authority_pem.as_bytes(), "certificate-authority")? {
        roots.add(certificate).map_err(|error| format!("the certificate-authority is unusable: {error}"))?;
    }
    #[allow(deprecated, reason = "ring is the one provider of this project")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let builder = builder.with_root_certificates(roots);
    let mut config = match identity {
        Some(pem) => {
            let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| "the client-key holds no key in PEM form")?;
            let authenticated = builder.with_client_auth_cert(certificates(pem, "client-certificate")?, key);
            authenticated.map_err(|error| format!("the client-certificate and client-key are unusable: {error}"))?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config.into())
}
