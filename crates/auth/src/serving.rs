//! The certificate that a server shows, which changes while it runs.

use std::sync::Arc;

use keelson_api::Time;
use parking_lot::RwLock;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::certificates::provider;
use crate::{Authority, Credentials, KeyError, Renewing};

fn load(credentials: &Credentials) -> Result<CertifiedKey, KeyError> {
    let key = provider().key_provider.load_private_key(credentials.key_der()?).map_err(KeyError::of)?;
    let chain: Result<_, _> = CertificateDer::pem_slice_iter(credentials.certificate.as_bytes()).collect();
    Ok(CertifiedKey::new(chain.map_err(KeyError::of)?, key))
}

impl Authority {
    /// For a server in a process that has the authority's key. The chain ends in the authority itself, which is where
    /// a joining node gets it from.
    pub fn serving(self: Arc<Self>, names: Vec<String>, seconds: i64) -> Result<Arc<dyn ResolvesServerCert>, KeyError> {
        let serving = Renewing::new(seconds, move |validity| {
            let mut issued = self.issue_server(names.clone(), validity)?;
            issued.certificate += self.certificate_pem();
            load(&issued)
        });
        serving.at(Time::now())?;
        Ok(Arc::new(serving))
    }
}

impl ResolvesServerCert for Renewing<CertifiedKey> {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.at(Time::now()).inspect_err(|error| tracing::error!("cannot renew a serving certificate: {error}")).ok()
    }
}

/// For a server that gets its certificates from elsewhere. Until the first, every handshake fails.
#[derive(Debug, Default)]
pub struct Replaceable(RwLock<Option<Arc<CertifiedKey>>>);

impl Replaceable {
    pub fn replace(&self, credentials: &Credentials) -> Result<(), KeyError> {
        *self.0.write() = Some(load(credentials)?.into());
        Ok(())
    }
}

impl ResolvesServerCert for Replaceable {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}
