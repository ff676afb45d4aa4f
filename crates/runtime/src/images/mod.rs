//! Images: names, the store of unpacked layers, and the two ways in.

mod archive;
mod digest;
mod format;
mod layer;
mod pull;
mod reference;
mod store;

pub(crate) use digest::Digest;
pub(crate) use format::RunSettings;
pub(crate) use pull::Puller;
pub use store::ImageStore;
