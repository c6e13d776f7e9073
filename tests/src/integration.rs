//! Tests against a real kube-apiserver.

mod envtest;
mod protobuf;
mod support;
mod wire;
