//! Tests against a real kube-apiserver.

mod collections;
mod envtest;
mod pod_updater;
mod leader;
mod cache;
mod envtest;
mod informer;
mod protobuf;
mod source;
mod support;
mod wire;
