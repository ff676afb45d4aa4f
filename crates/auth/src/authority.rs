//! The cluster's certificate authority.

use std::time::Duration;

use keelson_api::Time;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const DAY_SECONDS: i64 = 24 * 3600;
const AUTHORITY_SECONDS: i64 = 20 * 365 * DAY_SECONDS;
/// For peers whose clocks are behind.
const BACKDATED_SECONDS: i64 = 300;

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

#[derive(Clone, Copy)]
pub struct Validity {
    pub issued: Time,
    pub seconds: i64,
}

impl Validity {
    pub fn starting_now(seconds: i64) -> Self {
        Self { issued: Time::now(), seconds }
    }

    /// After two thirds of its life.
    pub fn renewal(self) -> Time {
        self.issued.plus_seconds((self.seconds / 3 * 2).max(1))
    }

    pub fn is_fresh(self, now: Time) -> bool {
        (self.issued..self.renewal()).contains(&now)
    }
}

pub struct Authority {
    certificate: String,
    pub(crate) issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// A new authority's certificate and key as one PEM text, so that one atomic write stores both.
    pub fn generate() -> Result<String, KeyError> {
        let name = format!("keelson-ca@{}", Time::now().unix());
        let mut params = params(&name, Vec::new(), Validity::starting_now(AUTHORITY_SECONDS))?;
        // It cannot be issued again if the clock turns out to have been ahead.
        params.not_before = rcgen::date_time_ymd(2000, 1, 1);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let key = new_key()?;
        Ok(params.self_signed(&key).map_err(KeyError::of)?.pem() + &key.serialize_pem())
    }

    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let Credentials { certificate, key } = Credentials::from_pem(pem)?;
        let key = KeyPair::from_pem(&key).map_err(KeyError::of)?;
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&certificate, key).map_err(KeyError::of)?, certificate })
    }

    pub fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    /// `names` are host names and addresses.
    pub fn issue_server(&self, names: Vec<String>, validity: Validity) -> Result<Credentials, KeyError> {
        self.sign(leaf_params("keelson", names, validity)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub fn issue_client(&self, user: &str, group: &str, validity: Validity) -> Result<Credentials, KeyError> {
        let mut params = leaf_params(user, Vec::new(), validity)?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.sign(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn sign(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Credentials, KeyError> {
        params.extended_key_usages.push(purpose);
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(KeyError::of)?;
        Ok(Credentials { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

impl Credentials {
    pub fn joined(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }

    /// The reverse of [`joined`](Self::joined).
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let (certificate, key) = pem.split_at(pem.find("-----BEGIN PRIVATE KEY").unwrap_or(pem.len()));
        let credentials = Self { certificate: certificate.into(), key: key.into() };
        credentials.key_der().and(credentials.certificate_der()).map(|_| credentials)
    }

    /// The common name, and the time for which it was issued.
    pub fn describe(&self) -> Result<(String, Validity), KeyError> {
        let der = self.certificate_der()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).map_err(KeyError::of)?;
        let (name, _) = crate::certificates::identity_in(parsed.subject()).map_err(KeyError::of)?;
        let issued = parsed.validity().not_before.timestamp() + BACKDATED_SECONDS;
        Ok((
            name.into(),
            Validity { issued: Time::from_unix(issued), seconds: parsed.validity().not_after.timestamp() - issued },
        ))
    }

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

/// The certificates in a PEM file, without whatever else an editor has left in it.
pub fn certificates_in(file: &[u8]) -> Result<String, KeyError> {
    let blocks = pem::parse_many(file).map_err(KeyError::of)?.into_iter().filter(|block| block.tag() == "CERTIFICATE");
    let certificates: String = blocks.map(|block| pem_of(block.into_contents())).collect();
    if certificates.is_empty() { Err(KeyError::of("it holds no certificate in PEM")) } else { Ok(certificates) }
}

/// The first private key in a PEM file, likewise.
pub fn key_in(file: &[u8]) -> Result<String, KeyError> {
    let key =
        pem::parse_many(file).map_err(KeyError::of)?.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"));
    key.as_ref().map(pem::encode).ok_or_else(|| KeyError::of("it holds no private key in PEM"))
}

pub(crate) fn pem_of(certificate: Vec<u8>) -> String {
    pem::encode_config(
        &pem::Pem::new("CERTIFICATE", certificate),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}

pub(crate) fn leaf_params(
    common_name: &str,
    names: Vec<String>,
    validity: Validity,
) -> Result<CertificateParams, KeyError> {
    let mut params = params(common_name, names, validity)?;
    (params.is_ca, params.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
    // The default comes from the key, and a node may ask again for the same one.
    let serial: [u8; 16] = ring::rand::generate(&ring::rand::SystemRandom::new()).map_err(KeyError::of)?.expose();
    params.serial_number = Some(serial.to_vec().into());
    Ok(params)
}

fn params(
    common_name: &str,
    alternative_names: Vec<String>,
    validity: Validity,
) -> Result<CertificateParams, KeyError> {
    let after = |seconds: i64| {
        let since_epoch = validity.issued.plus_seconds(seconds.min(AUTHORITY_SECONDS)).unix().max(0);
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(since_epoch.unsigned_abs())
    };
    let mut params = CertificateParams::new(alternative_names).map_err(KeyError::of)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    (params.not_before, params.not_after) = (after(-BACKDATED_SECONDS), after(validity.seconds));
    Ok(params)
}
