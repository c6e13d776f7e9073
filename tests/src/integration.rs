//! Tests against a real kube-apiserver.

mod cache;
mod client;
mod collections;
mod envtest;
mod informer;
mod leader;
mod pod_updater;
mod protobuf;
mod source;
mod support;
mod wire;
