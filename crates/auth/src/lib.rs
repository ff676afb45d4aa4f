//! Who is calling, and what they may do.

mod access;
mod authority;
mod bearer;
mod certificates;
mod impersonation;
mod join_token;
mod legacy;
mod nodes;
pub mod oidc;
pub mod rbac;
mod renewing;
mod serving;
mod signer;
mod signing_request;
#[cfg(test)]
mod tests;

pub use access::{Access, Subject, path_matches};
pub use authority::{Authority, Credentials, KeyError, Validity, certificates_in, key_in};
pub use bearer::{Bearer, TokenError};
pub use certificates::{CertifiedUser, ClientCertificates, install_crypto_provider};
pub use impersonation::Impersonation;
pub use join_token::JoinToken;
pub use renewing::Renewing;
pub use serving::Replaceable;
pub use signer::{ISSUER, TokenSigner};
pub use signing_request::SigningRequest;
