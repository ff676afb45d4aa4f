//! Who is calling, and what they may do.

mod access;
mod authority;
mod bearer;
mod certificates;
mod impersonation;
mod nodes;
pub mod rbac;
mod signer;
#[cfg(test)]
mod tests;

pub use access::{Access, Subject};
pub use authority::{Authority, Credentials, KeyError};
pub use bearer::{Bearer, TokenError};
pub use certificates::{CertifiedUser, ClientCertificates, install_crypto_provider};
pub use impersonation::Impersonation;
pub use signer::{ISSUER, TokenSigner};
