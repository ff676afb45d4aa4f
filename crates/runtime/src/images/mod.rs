//! Images: names, the store of unpacked layers, and the two ways in.

mod archive;
mod digest;
mod format;
mod implied;
mod layer;
mod pull;
mod reference;
mod registries;
mod repository;
mod room;
mod store;
mod tarball;

pub use digest::Digest;
pub(crate) use format::RunSettings;
pub use layer::unpack as unpack_layer;
pub(crate) use pull::Puller;
pub(crate) use reference::Reference;
pub use registries::Registries;
pub use store::ImageStore;
pub(crate) use store::StoredImage;
