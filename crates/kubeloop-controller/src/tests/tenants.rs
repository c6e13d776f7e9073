//! Turns between tenants, and the cap on one tenant's workers.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_tenant_waits_for_one_turn_behind_a_backlog_and_not_at_all_with_a_cap() {
    // Each run takes 10 s, and the quiet tenant's key comes after 1 s.
    for (has_tenants, cap, starts_at) in
        [(false, None, 2_500_000), (true, None, 10_000), (true, Some(3), 1000)]
    {
        let log = Log::new();
        let writer = log.clone();
        let mut controller = Controller::from_fn("test", move |key: (&str, u32), _| {
            writer.push(key.0);
            async {
                sleep(secs(10)).await;
                Ok(Action::done())
            }
        });
        if has_tenants {
            controller = controller.tenants(|key| key.0);
        }
        let controller =
            cap.into_iter().fold(controller.workers(4), Controller::max_workers_per_tenant);
        (0..1000).for_each(|n| controller.handle().enqueue(("busy", n)));
        controller.start().await.unwrap();
        sleep(secs(1)).await;
        controller.handle().enqueue(("quiet", 0));
        settle().await;
        let runs = log.take();
        assert_eq!(runs.len(), 1001);
        assert_eq!(runs.iter().find(|run| run.0 == "quiet"), Some(&("quiet", starts_at)));
    }
}
