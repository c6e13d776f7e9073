//! Fuzzes the protobuf reader and decoder.

#![cfg_attr(fuzzing, no_main)]

kubeloop_fuzz::main!(kubeloop_fuzz::PROTOBUF);
