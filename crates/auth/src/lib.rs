//! Who is calling, and what they may do.

mod authority;
mod authorization;
mod certificates;
mod tokens;

pub use authority::{Authority, Credentials, KeyError};
pub use authorization::{Access, Authorizer, Bootstrap, Subject, component};
pub use certificates::{CertifiedUser, ClientCertificates};
pub use tokens::{ISSUER, TokenSigner};
