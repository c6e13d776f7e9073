//! Tests against a real kube-apiserver.

mod cache;
mod client;
mod collections;
mod engine;
mod envtest;
mod frozen;
mod informer;
mod inspect;
mod leader;
mod manager;
mod pod_updater;
mod protobuf;
mod readme;
mod reconcile;
mod selectors;
mod shard;
mod shipping;
mod source;
mod support;
mod testkit;
mod webapp;
mod webhook;
mod wire;
