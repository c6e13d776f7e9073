//! Warnings about slow runs.

use super::*;

fn taking_its_key_in_seconds() -> Controller<u64> {
    Controller::from_fn("test", async |key, _| {
        sleep(secs(key)).await;
        Ok(Action::done())
    })
}

#[tokio::test(start_paused = true)]
async fn a_slow_run_is_named_whenever_its_time_has_doubled_and_at_its_end() {
    let (output, _guard) = Output::capture();
    let controller = taking_its_key_in_seconds();
    controller.start().await.unwrap();
    sleep(secs(7)).await;
    [29, 130].into_iter().for_each(|key| controller.handle().enqueue(key));
    sleep(secs(50)).await;
    // A stop that waits for the run is when its name is needed most.
    controller.stop().await;
    let warnings = output.lines_with("WARN");
    let seconds = warnings.iter().map(|line| line.rsplit_once("seconds=").unwrap().1);
    assert_eq!(Vec::from_iter(seconds), ["30.0", "60.0", "120.0", "130.0"]);
    assert!(warnings.iter().all(|line| line.contains("controller=test key=130")), "{warnings:?}");
}

#[tokio::test(start_paused = true)]
async fn the_warning_can_be_turned_off_and_not_set_to_zero() {
    let (output, _guard) = Output::capture();
    let controller = taking_its_key_in_seconds().warn_after(Duration::MAX);
    controller.handle().enqueue(1000);
    controller.run_until(settle()).await.unwrap();
    assert_eq!(output.lines_with("WARN"), [""; 0]);
    let invalid = taking_its_key_in_seconds().warn_after(Duration::ZERO).validate();
    assert_eq!(invalid.unwrap_err().setting(), "warn_after");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_run_that_blocks_its_thread_is_found_slow_meanwhile() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = Mutex::new(released);
    let controller = Controller::from_fn("test", move |_: u32, _| {
        _ = released.lock().recv();
        ready(Ok(Action::done()))
    });
    let controller = controller.warn_after(ms(1));
    let handle = controller.handle();
    handle.enqueue(7);
    let found = async {
        while !handle.standings().any(|(key, it)| key == 7 && it.is_slow) {
            // It wakes the other thread, which then drives the timers.
            tokio::spawn(ready(())).await.unwrap();
        }
        drop(release);
    };
    controller.run_until(found).await.unwrap();
}
