//! A PKCS#10 request for a certificate.

use keelson_api::Str;
use rcgen::{
    CertificateParams, CustomExtension, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyUsagePurpose,
    SubjectPublicKeyInfo,
};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::prelude::FromDer;
use yasna::models::TaggedDerValue;

use crate::authority::{leaf_params, new_key, pem_of};
use crate::{Authority, KeyError, Validity};

const ALTERNATIVE_NAMES: [u64; 4] = [2, 5, 29, 17];
/// In the part of a certificate that is signed.
const SUBJECT_POSITION: usize = 5;

pub struct SigningRequest {
    pub common_name: String,
    pub organizations: Vec<String>,
    /// Among its alternative names are host names or addresses.
    pub names_hosts: bool,
    /// Among them is anything else, such as a mail address or a URI.
    pub names_others: bool,
    /// Its alternative name, if that is a host name and it has no other.
    pub sole_host: Option<String>,
    pub is_signed_by_its_key: bool,
    subject: Vec<u8>,
    public_key: Vec<u8>,
    alternative_names: Option<Vec<u8>>,
}

impl SigningRequest {
    /// A request for a new key, and that key, both in PEM.
    pub fn draft(user: &str, group: &str, hosts: Vec<String>) -> Result<(String, String), KeyError> {
        let (mut params, key) = (CertificateParams::new(hosts).map_err(KeyError::of)?, new_key()?);
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.distinguished_name.push(DnType::CommonName, user);
        let request = params.serialize_request(&key).and_then(|request| request.pem());
        Ok((request.map_err(KeyError::of)?, key.serialize_pem()))
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self, KeyError> {
        let (_, block) = x509_parser::pem::parse_x509_pem(pem).map_err(KeyError::of)?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(KeyError::of)?;
        let info = &request.certification_request_info;
        let attributes = info.iter_attributes().filter_map(|attribute| match attribute.parsed_attribute() {
            x509_parser::cri_attributes::ParsedCriAttribute::ExtensionRequest(wanted) => Some(&wanted.extensions),
            _ => None,
        });
        let names = attributes.flatten().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectAlternativeName(names) => Some((extension.value, &names.general_names)),
            _ => None,
        });
        let has_name = |is_host: bool| {
            let mut all = names.iter().flat_map(|(_, names)| *names);
            all.any(|name| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_)) == is_host)
        };
        let (common_name, organizations) = crate::certificates::identity_in(&info.subject).map_err(KeyError::of)?;
        Ok(Self {
            common_name: common_name.into(),
            organizations: organizations.into_iter().map(String::from).collect(),
            names_hosts: has_name(true),
            names_others: has_name(false),
            sole_host: match names.map(|(_, names)| names.as_slice()) {
                Some([GeneralName::DNSName(name)]) => Some((*name).into()),
                _ => None,
            },
            is_signed_by_its_key: request.verify_signature().is_ok(),
            subject: info.subject.as_raw().into(),
            public_key: info.subject_pki.raw.into(),
            alternative_names: names.map(|(encoded, _)| encoded.into()),
        })
    }
}

impl Authority {
    /// A certificate, in PEM, with the request's subject, key and alternative names, and nothing else that it asks for.
    pub fn certify(&self, request: &SigningRequest, usages: &[Str], validity: Validity) -> Result<String, KeyError> {
        let mut params = leaf_params("", Vec::new(), validity)?;
        params.key_usages.clear();
        for usage in usages {
            match usage.as_str() {
                "digital signature" => params.key_usages.push(KeyUsagePurpose::DigitalSignature),
                "key encipherment" => params.key_usages.push(KeyUsagePurpose::KeyEncipherment),
                "client auth" => params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth),
                "server auth" => params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth),
                other => return Err(KeyError(format!("the usage {other:?} cannot be granted"))),
            }
        }
        let names = request.alternative_names.clone();
        params
            .custom_extensions
            .extend(names.map(|names| CustomExtension::from_oid_content(&ALTERNATIVE_NAMES, names)));
        let key = SubjectPublicKeyInfo::from_der(&request.public_key).map_err(KeyError::of)?;
        let draft = params.signed_by(&key, &self.issuer).map_err(KeyError::of)?;

        // rcgen keeps one value for each attribute of a name, and a user's groups are several organisations.
        let outer = elements(draft.der())?;
        let [signed, algorithm, _] = outer.as_slice() else { return Err(KeyError::of("the draft is no certificate")) };
        let mut fields = elements(&yasna::construct_der(|writer| writer.write_tagged_der(signed)))?;
        let subject = yasna::parse_der(&request.subject, |reader| reader.read_tagged_der()).map_err(KeyError::of)?;
        fields[SUBJECT_POSITION] = subject;
        let signed = yasna::construct_der(|writer| {
            writer.write_sequence(|writer| fields.iter().for_each(|field| writer.next().write_tagged_der(field)));
        });
        let signature = rcgen::SigningKey::sign(self.issuer.key(), &signed).map_err(KeyError::of)?;
        Ok(pem_of(yasna::construct_der(|writer| {
            writer.write_sequence(|writer| {
                writer.next().write_der(&signed);
                writer.next().write_tagged_der(algorithm);
                writer.next().write_bitvec_bytes(&signature, signature.len() * 8);
            });
        })))
    }
}

fn elements(sequence: &[u8]) -> Result<Vec<TaggedDerValue>, KeyError> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|reader| reader.read_tagged_der()))
        .map_err(KeyError::of)
}
