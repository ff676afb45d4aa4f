//! The streams of `exec`, `attach` and `port-forward`: several channels on one upgraded HTTP connection, which speaks
//! SPDY/3.1 or WebSocket. Both ends are here, since a CRI runtime is reached the same way. Nothing here knows pods.

mod channel;
pub mod command;
pub mod forward;
pub mod output;
mod socket;
mod spdy;
mod upgrade;

pub use channel::{Channel, Input, Output};
pub use command::{Console, Size, Sizes};
pub use spdy::{Frame, Packer, Unpacker};
pub use upgrade::{Upgrade, is_web_socket};
