//! The group `networking.k8s.io`.

mod addresses;
mod ingress;
mod policy;
