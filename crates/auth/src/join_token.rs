//! The token with which a node joins: the fingerprint of the cluster's authority, and a bootstrap token.

use std::io::{Read, Write};
use std::{fmt, str::FromStr, sync::Arc};

use keelson_api::names::digest;
use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme};

use crate::KeyError;
use crate::authority::pem_of;
use crate::certificates::provider;

const PREFIX: &str = "K1";
/// Thirty-two, so that every byte picks evenly.
const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";

#[derive(Clone, PartialEq)]
pub struct JoinToken {
    fingerprint: String,
    pub id: String,
    pub secret: String,
}

impl JoinToken {
    pub fn generate(authority_pem: &str) -> Result<Self, KeyError> {
        let authority = CertificateDer::from_pem_slice(authority_pem.as_bytes()).map_err(KeyError::of)?;
        let random: [u8; 32] = ring::rand::generate(&ring::rand::SystemRandom::new()).map_err(KeyError::of)?.expose();
        let letters = |bytes: &[u8]| bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect();
        Ok(Self { fingerprint: digest(&authority), id: letters(&random[..6]), secret: letters(&random[6..22]) })
    }

    /// As Kubernetes knows it.
    pub fn bearer(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    pub fn pins(&self, authority_pem: &str) -> bool {
        CertificateDer::from_pem_slice(authority_pem.as_bytes()).is_ok_and(|der| digest(&der) == self.fingerprint)
    }

    /// Begins a handshake only to see the server's chain, and gives the pinned authority in PEM if it is there. Anybody
    /// could show it: that the server belongs to it is checked on the connections that follow.
    pub fn authority_shown_on(&self, socket: &mut (impl Read + Write)) -> std::io::Result<Option<String>> {
        let onlooker = Arc::new(Onlooker::default());
        let begin = || {
            let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            let config = builder.dangerous().with_custom_certificate_verifier(onlooker.clone()).with_no_client_auth();
            ClientConnection::new(config.into(), std::net::IpAddr::from([0; 4]).into())
        };
        let outcome = begin().map_err(std::io::Error::other)?.complete_io(socket);
        match onlooker.0.lock().take() {
            Some(chain) => Ok(chain.into_iter().map(pem_of).find(|pem| self.pins(pem))),
            None => outcome.map(|_| None),
        }
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{PREFIX}{}::{}", self.fingerprint, self.bearer())
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = |word: &str, length: usize| {
            word.len() == length && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        };
        let parse = || {
            let (fingerprint, bearer) = text.trim().strip_prefix(PREFIX)?.split_once("::")?;
            let (id, secret) = bearer.split_once('.')?;
            (is_word(fingerprint, 64) && is_word(id, 6) && is_word(secret, 16)).then(|| Self {
                fingerprint: fingerprint.into(),
                id: id.into(),
                secret: secret.into(),
            })
        };
        parse().ok_or("it is not a whole token as `keelson token create` prints it")
    }
}

/// Notes the chain, and trusts nobody.
#[derive(Debug, Default)]
struct Onlooker(Mutex<Option<Vec<Vec<u8>>>>);

impl ServerCertVerifier for Onlooker {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        *self.0.lock() = Some(rest.iter().map(|certificate| certificate.to_vec()).collect());
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::HandshakeNotComplete)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn a_token_reads_back_whole_or_not_at_all_and_pins_one_authority() {
        let [ours, theirs] = [(); 2].map(|()| Authority::generate().unwrap());
        let token = JoinToken::generate(&ours).unwrap();
        assert!(token.pins(&ours) && !token.pins(&theirs));
        let text = token.to_string();
        assert!(format!(" {text}\r\n").parse() == Ok(token));
        assert!((0..text.len()).all(|end| text[..end].parse::<JoinToken>().is_err()));
    }
}
