//! gRPC without generated code. Callers declare the few messages that they use with [`messages!`].
//!
//! tonic sees only bytes, so that its generic code is compiled once instead of once for each method.

mod client;
mod codec;
mod server;

pub use client::{Answers, Peer, Trust};
pub use server::{Replies, decode, reply, serve};
pub use tonic::{Code, Status};

/// Declares protobuf messages. Each field is `NUMBER name: Type as (prost's attributes)`.
#[macro_export]
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($tag:tt $field:ident: $type:ty as ($($wire:tt)*)),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, ::prost::Message)]
        pub struct $name {
            $(#[prost($($wire)*, tag = $tag)] pub $field: $type),*
        }
    )*};
}
