use super::*;

fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// The next `n` delays of one key, in milliseconds.
fn delays(limiter: &impl RateLimiter<u32>, key: u32, n: usize) -> Vec<u128> {
    (0..n).map(|_| limiter.delay(&key).as_millis()).collect()
}

#[test]
fn exponential_counts_each_key_until_it_is_forgotten() {
    let limiter = Exponential::new(ms(1), ms(6)).unwrap();
    assert_eq!(delays(&limiter, 1, 5), [1, 2, 4, 6, 6]);
    assert_eq!(delays(&limiter, 2, 2), [1, 2]);
    limiter.forget(&1);
    assert_eq!((limiter.retries(&1), limiter.retries(&2)), (0, 2));
    assert_eq!(delays(&limiter, 1, 1), [1]);
}

#[test]
fn the_thousandth_failure_waits_the_maximum() {
    for (base, max) in [
        (ms(5), ms(1000)),
        (Duration::from_nanos(1), Duration::MAX),
        (Duration::MAX, Duration::MAX),
    ] {
        assert_eq!(delays(&Exponential::new(base, max).unwrap(), 1, 1000)[999], max.as_millis());
    }
}

#[test]
fn combinators_charge_and_forget_every_member() {
    let fast_slow = Arc::new(FastSlow::new(ms(3), ms(50), 3).unwrap());
    let both = MaxOf::new(fast_slow.clone(), Exponential::new(ms(1), ms(1000)).unwrap());
    let limiter = MaxWait::new(both, ms(100)).unwrap();
    assert_eq!(delays(&limiter, 1, 8), [3, 3, 4, 50, 50, 50, 64, 100]);
    assert_eq!((limiter.retries(&1), fast_slow.retries(&1)), (8, 8));
    limiter.forget(&1);
    assert_eq!(limiter.retries(&1), 0);
}

#[tokio::test(start_paused = true)]
async fn the_bucket_is_shared_goes_into_debt_and_refills_to_its_burst() {
    let bucket = TokenBucket::new(2.0, 2).unwrap();
    assert_eq!(delays(&bucket, 1, 3), [0, 0, 500]);
    bucket.forget(&1);
    assert_eq!(delays(&bucket, 2, 2), [1000, 1500]);
    tokio::time::advance(ms(1000)).await;
    assert_eq!(delays(&bucket, 1, 1), [1000]);
    tokio::time::advance(ms(60_000)).await;
    assert_eq!(delays(&bucket, 1, 3), [0, 0, 500]);
    assert_eq!(
        delays(&TokenBucket::new(f64::MIN_POSITIVE, 1).unwrap(), 1, 2),
        [0, Duration::MAX.as_millis()]
    );
}

#[tokio::test(start_paused = true)]
async fn presets_give_the_delays_of_their_originals() {
    let series = delays(&controller_runtime(), 1, 19);
    assert_eq!([series[0], series[17], series[18]], [5, 655_360, 1_000_000]);

    let series = delays(&client_go_per_key(), 1, 21);
    assert_eq!([series[0], series[19], series[20]], [1, 524_288, 1_000_000]);

    let series = delays(&lasso(), 1, 31);
    assert_eq!(
        [series[0], series[12], series[13], series[29], series[30]],
        [5, 20_480, 30_000, 30_000, 120_000]
    );

    let limiter = client_go();
    let series: Vec<_> = (0..102).flat_map(|key| delays(&limiter, key, 1)).collect();
    assert_eq!(series[99..], [5, 100, 200]);
}

#[test]
fn nonsense_is_refused_by_name() {
    let refused = [
        (Exponential::<u8>::new(ms(0), ms(1)).err(), "base"),
        (Exponential::<u8>::new(ms(2), ms(1)).err(), "max"),
        (FastSlow::<u8>::new(ms(2), ms(1), 1).err(), "slow"),
        (FastSlow::<u8>::new(ms(0), ms(0), 1).err(), "slow"),
        (MaxWait::new((), ms(0)).err(), "max"),
        (TokenBucket::new(1.0, 0).err(), "burst"),
    ];
    let rates = [0.0, -1.0, f64::NAN, f64::INFINITY]
        .map(|rate| (TokenBucket::new(rate, 1).err(), "per_second"));
    for (error, setting) in refused.into_iter().chain(rates) {
        assert_eq!(error.expect(setting).setting(), setting);
    }
}
