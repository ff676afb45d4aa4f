//! The network against the real kernel. Needs root, `ip` and `nft`.

mod api;
mod pods;
mod services;
mod world;
