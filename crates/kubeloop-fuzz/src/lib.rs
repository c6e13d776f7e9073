//! Checks that hold for any input to kubeloop's parsers, and inputs to start from.
//!
//! `cargo xtask fuzz` runs them under libFuzzer. Built in the ordinary way, each binary checks the
//! files that it is given, and the unit tests check the seeds.

mod decoding;
mod json;
mod memory;
mod protobuf;
mod response;
mod selectors;
mod survey;
mod vouched;

use std::{env, fs, io, path::PathBuf};

/// Lists, watches and single objects in JSON.
pub const JSON: Target = Target { check: json::check, seeds: json::seeds };
/// Lists, watches and refusals in protobuf.
pub const PROTOBUF: Target = Target { check: protobuf::check, seeds: protobuf::seeds };
/// Label and field selectors.
pub const SELECTORS: Target = Target { check: selectors::check, seeds: selectors::seeds };

/// One thing to fuzz.
#[derive(Debug)]
pub struct Target {
    check: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Panics if `input` shows a fault.
    pub fn check(&self, input: &[u8]) {
        (self.check)(input);
    }

    /// Writes the seeds into the folder that `KUBELOOP_FUZZ_CORPUS` names, if it is set.
    pub fn sow(&self) -> io::Result<()> {
        let Some(corpus) = env::var_os("KUBELOOP_FUZZ_CORPUS").map(PathBuf::from) else {
            return Ok(());
        };
        let mut seeds = (self.seeds)().into_iter().enumerate();
        seeds.try_for_each(|(number, seed)| fs::write(corpus.join(format!("seed-{number}")), seed))
    }

    /// Checks each file on the command line.
    pub fn replay(&self) -> io::Result<()> {
        env::args_os().skip(1).try_for_each(|path| fs::read(path).map(|input| self.check(&input)))
    }
}

/// Makes a binary of a [`Target`].
#[macro_export]
macro_rules! main {
    ($target:expr) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(
            init: $target.sow().expect("the seeds could not be written"),
            |input: &[u8]| $target.check(input)
        );

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            $target.replay()
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_passes_whole_and_with_one_byte_changed() {
        let mut random = fastrand::Rng::with_seed(1);
        for target in [JSON, PROTOBUF, SELECTORS] {
            for mut seed in (target.seeds)() {
                target.check(&seed);
                let at = random.usize(..seed.len());
                seed[at] = random.u8(..);
                target.check(&seed);
            }
        }
    }
}
