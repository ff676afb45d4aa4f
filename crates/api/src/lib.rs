//! Kubernetes types and their encodings.
