//! Tests against a real kube-apiserver.

mod envtest;
mod support;
