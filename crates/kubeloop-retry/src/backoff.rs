use std::{fmt, time::Duration};

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

/// An endless series of delays: a base that doubles up to a maximum, times a random factor in `[1, 2)`.
///
/// The factor applies after the maximum, so that clients which failed together stay spread out
/// however long the outage lasts. The default is that of client-go's reflector: a base of 0.8 s
/// doubling to 30 s, which settles on delays of 30 to 60 s.
#[derive(Clone)]
pub struct Backoff {
    initial: Duration,
    max: Duration,
    /// Jitters around its interval, not above it, so it runs at 1.5 times the base, give or take a third.
    centred: ExponentialBackoff,
}

impl Backoff {
    /// A series whose base starts at `initial` and doubles up to `max`.
    ///
    /// # Errors
    ///
    /// If `initial` is zero or longer than `max`.
    pub fn new(initial: Duration, max: Duration) -> Result<Self, InvalidBackoff> {
        if initial.is_zero() {
            Err(InvalidBackoff::ZeroInitial)
        } else if initial > max {
            Err(InvalidBackoff::InitialAboveMax { initial, max })
        } else {
            Ok(Self::between(initial, max))
        }
    }

    fn between(initial: Duration, max: Duration) -> Self {
        let centre = |base: Duration| base.saturating_add(base / 2);
        let centred = ExponentialBackoffBuilder::new()
            .with_initial_interval(centre(initial))
            .with_max_interval(centre(max))
            .with_multiplier(2.0)
            .with_randomization_factor(1.0 / 3.0)
            .with_max_elapsed_time(None)
            .build();
        Self { initial, max, centred }
    }

    /// How long to wait before the next attempt. Each call advances the series.
    pub fn next_delay(&mut self) -> Duration {
        // The series is computed in floating point, which can round across its ends.
        let longest = self.max.saturating_add(self.max - Duration::from_nanos(1));
        self.centred.next_backoff().unwrap_or(longest).clamp(self.initial, longest)
    }

    /// Starts the series again.
    pub fn reset(&mut self) {
        self.centred.reset();
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::between(Duration::from_millis(800), Duration::from_secs(30))
    }
}

impl fmt::Debug for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff")
            .field("initial", &self.initial)
            .field("max", &self.max)
            .finish_non_exhaustive()
    }
}

/// Why [`Backoff::new`] refused its arguments.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidBackoff {
    /// Doubling zero would retry without pause for ever.
    #[error("the initial backoff delay must be above zero")]
    ZeroInitial,
    /// The series would start above its own maximum.
    #[error("the initial backoff delay ({initial:?}) must not exceed the maximum ({max:?})")]
    #[non_exhaustive]
    InitialAboveMax {
        /// The initial delay given.
        initial: Duration,
        /// The maximum given.
        max: Duration,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_doubles_to_its_cap_and_jitters_over_the_whole_range() {
        let bases = [0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30.0, 30.0];
        let mut spans = bases.map(|_| (f64::MAX, f64::MIN));
        let mut backoff = Backoff::default();
        for _ in 0..1000 {
            for (base, (least, most)) in bases.iter().zip(&mut spans) {
                let factor = backoff.next_delay().as_secs_f64() / base;
                (*least, *most) = (least.min(factor), most.max(factor));
            }
            backoff.reset();
        }
        for (least, most) in spans {
            assert!((0.999_999..1.1).contains(&least), "{least}");
            assert!((1.9..2.000_001).contains(&most), "{most}");
        }
    }

    #[test]
    fn never_gives_up() {
        assert_eq!(Backoff::default().centred.max_elapsed_time, None);
    }

    #[test]
    fn extreme_limits_do_not_overflow() {
        let tiny = Duration::from_nanos(1);
        for (initial, max) in [(tiny, tiny), (tiny, Duration::MAX), (Duration::MAX, Duration::MAX)]
        {
            let mut backoff = Backoff::new(initial, max).unwrap();
            let last = (0..1000).map(|_| backoff.next_delay()).last().unwrap();
            // Jitter cannot go above `Duration::MAX`, so there it reaches a third below.
            assert!(last >= max.min(Duration::MAX / 5 * 3), "{last:?}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        let second = Duration::from_secs(1);
        assert_eq!(Backoff::new(Duration::ZERO, second).unwrap_err(), InvalidBackoff::ZeroInitial);
        assert_eq!(
            Backoff::new(2 * second, second).unwrap_err().to_string(),
            "the initial backoff delay (2s) must not exceed the maximum (1s)"
        );
    }
}
