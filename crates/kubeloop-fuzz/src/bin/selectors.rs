//! Fuzzes label and field selectors.

#![cfg_attr(fuzzing, no_main)]

kubeloop_fuzz::main!(kubeloop_fuzz::SELECTORS);
