//! The consumer's program, with its library under the name that it expects.

extern crate greeter_0_1 as greeter;

include!("consumer/src/main.rs");
