//! Fuzzes the JSON cutter and framer.

#![cfg_attr(fuzzing, no_main)]

kubeloop_fuzz::main!(kubeloop_fuzz::JSON);
