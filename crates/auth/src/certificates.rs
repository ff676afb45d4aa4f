//! Authentication by client certificate.

use std::sync::Arc;

use keelson_api::{Time, user::User};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime, pem::PemObject};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ResolvesServerCert, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme};
use x509_parser::x509::X509Name;

use crate::KeyError;

/// The handshake proves only that the client holds its certificate's key. Whether the certificate is trusted is
/// decided afterwards, by [`ClientCertificates::identify`], so that a bad one gets a 401 instead of a TLS alert.
#[derive(Debug)]
pub struct ClientCertificates(Arc<dyn ClientCertVerifier>);

pub struct CertifiedUser {
    pub user: Arc<User>,
    /// A connection may outlast its certificate.
    pub expires: Time,
}

#[allow(deprecated, reason = "ring is the one provider of this project")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// For libraries that take the process's default.
pub fn install_crypto_provider() {
    // It fails only if one is installed already.
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}

impl ClientCertificates {
    pub fn signed_by(authority_pem: &str) -> Result<Arc<Self>, KeyError> {
        let mut roots = RootCertStore::empty();
        let root = CertificateDer::from_pem_slice(authority_pem.as_bytes()).map_err(KeyError::of)?;
        roots.add(root).map_err(KeyError::of)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build();
        Ok(Arc::new(Self(verifier.map_err(KeyError::of)?)))
    }

    /// For HTTP/2 and HTTP/1.1.
    pub fn server_config(self: Arc<Self>, own: Arc<dyn ResolvesServerCert>) -> Result<ServerConfig, KeyError> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config = builder.map_err(KeyError::of)?.with_client_cert_verifier(self).with_cert_resolver(own);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }

    /// Also for a certificate that has expired, which the caller must check.
    pub fn identify(&self, chain: &[CertificateDer<'_>]) -> Option<CertifiedUser> {
        let (leaf, intermediates) = chain.split_first()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let expires = Time::from_unix(certificate.validity().not_after.timestamp());
        let since_epoch = std::time::Duration::from_secs(expires.min(Time::now()).unix().try_into().ok()?);
        self.0.verify_client_cert(leaf, intermediates, UnixTime::since_unix_epoch(since_epoch)).ok()?;
        let (name, groups) = identity_in(certificate.subject()).ok().filter(|(name, _)| !name.is_empty())?;
        let mut user = User::authenticated(name, &groups);
        let fingerprint = keelson_api::names::digest(leaf);
        user.extra.insert("authentication.kubernetes.io/credential-id", [format!("X509SHA256={fingerprint}").into()]);
        Some(CertifiedUser { user: user.into(), expires })
    }
}

/// The common name is the user, and each organisation a group. A subject is read this one way when a certificate is
/// asked for and when it is shown, and one that other software could read differently is refused.
pub(crate) fn identity_in<'a>(subject: &'a X509Name<'_>) -> Result<(&'a str, Vec<&'a str>), &'static str> {
    let names: Result<Vec<_>, _> = subject.iter_common_name().map(|name| name.as_str()).collect();
    let groups: Result<Vec<_>, _> = subject.iter_organization().map(|group| group.as_str()).collect();
    match (names.as_deref(), groups) {
        (Ok([]), Ok(groups)) => Ok(("", groups)),
        (Ok([name]), Ok(groups)) => Ok((name, groups)),
        _ => Err("its subject must be in UTF-8, and have no more than one common name"),
    }
}

impl ClientCertVerifier for ClientCertificates {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Authority, Credentials, Validity};

    #[test]
    fn only_this_authoritys_client_certificates_identify() {
        let [ours, theirs] = [(); 2].map(|()| Authority::from_pem(&Authority::generate().unwrap()).unwrap());
        let certificates = ClientCertificates::signed_by(ours.certificate_pem()).unwrap();
        let identify =
            |issued: Result<Credentials, _>| certificates.identify(&[issued.unwrap().certificate_der().unwrap()]);

        let day = Validity::starting_now(86_400);
        let certified = identify(ours.issue_client("ada", "staff", day)).unwrap();
        assert_eq!(certified.user.username, "ada");
        assert_eq!(certified.user.groups, ["staff", "system:authenticated"]);
        assert!(certified.expires > Time::now());
        assert!(identify(theirs.issue_client("ada", "staff", day)).is_none());
        assert!(identify(ours.issue_server(vec!["localhost".into()], day)).is_none());
    }
}
