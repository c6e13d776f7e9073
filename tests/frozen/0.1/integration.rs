//! The consumer's test, with its library and program under the names that it expects.

extern crate greeter_0_1 as greeter;

macro_rules! env {
    ("CARGO_BIN_EXE_greeter") => {
        std::env!("CARGO_BIN_EXE_greeter-0-1")
    };
}

#[path = "consumer/tests/operator.rs"]
mod operator;
