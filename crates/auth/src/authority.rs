//! The cluster's certificate authority.

use jiff::{Timestamp, ToSpan, tz::Offset};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const AUTHORITY_DAYS: i32 = 20 * 365;
const LEAF_DAYS: i32 = 365;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct KeyError(pub(crate) String);

impl KeyError {
    pub fn of(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// A certificate and its key, in PEM.
pub struct Credentials {
    pub certificate: String,
    pub key: String,
}

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// A new authority's certificate and key as one PEM text, so that one atomic write stores both.
    pub fn generate() -> Result<String, KeyError> {
        let name = format!("keelson-ca@{}", Timestamp::now().as_second());
        let mut params = params(&name, Vec::new(), AUTHORITY_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let key = new_key()?;
        Ok(params.self_signed(&key).map_err(KeyError::of)?.pem() + &key.serialize_pem())
    }

    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let (certificate, key) = pem.split_at(pem.find("-----BEGIN PRIVATE KEY").unwrap_or(pem.len()));
        let key = KeyPair::from_pem(key).map_err(KeyError::of)?;
        let issuer = Issuer::from_ca_cert_pem(certificate, key).map_err(KeyError::of)?;
        Ok(Self { certificate: certificate.to_owned(), issuer })
    }

    pub fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    /// `names` are host names and addresses.
    pub fn issue_server(&self, names: Vec<String>) -> Result<Credentials, KeyError> {
        self.sign(params("keelson", names, LEAF_DAYS)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub fn issue_client(&self, user: &str, group: &str) -> Result<Credentials, KeyError> {
        let mut params = params(user, Vec::new(), LEAF_DAYS)?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Credentials, KeyError> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages.push(purpose);
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(KeyError::of)?;
        Ok(Credentials { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

impl Credentials {
    pub fn certificate_der(&self) -> Result<CertificateDer<'static>, KeyError> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).map_err(KeyError::of)
    }

    pub fn key_der(&self) -> Result<PrivateKeyDer<'static>, KeyError> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(KeyError::of)
    }
}

/// P-256, which every client speaks and which is quick to make and to use.
pub(crate) fn new_key() -> Result<KeyPair, KeyError> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(KeyError::of)
}

fn params(common_name: &str, alternative_names: Vec<String>, days: i32) -> Result<CertificateParams, KeyError> {
    let midnight = |days_ahead: i32| {
        let date = Offset::UTC.to_datetime(Timestamp::now()).date().saturating_add(days_ahead.days());
        rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    let mut params = CertificateParams::new(alternative_names).map_err(KeyError::of)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    // Valid since yesterday, for clients whose clocks are behind.
    (params.not_before, params.not_after) = (midnight(-1), midnight(days));
    Ok(params)
}
