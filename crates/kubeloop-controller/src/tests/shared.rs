use kubeloop_store::Writer;

use super::*;

type Step = fn(u32) -> Result<Option<Arc<u32>>, Error>;

struct Fixture {
    controller: Controller<&'static str>,
    handlers: Handlers<&'static str, u32>,
    writer: Writer<&'static str, u32>,
    /// Each call's handler, and the value that it was given.
    log: Log<(&'static str, u32)>,
}

impl Fixture {
    fn new() -> Self {
        let (writer, store) = Store::new("numbers");
        writer.insert("key", 1);
        writer.mark_synced();
        let (controller, handlers) = Controller::shared("test", store);
        Self { controller, handlers, writer, log: Log::new() }
    }

    /// Registers a handler that takes 10 ms, and passes `step` the attempt.
    fn register(&self, name: &'static str, step: Step) -> Registration {
        let log = self.log.clone();
        self.handlers.register(name, move |_, value, cx| {
            log.push((name, *value.unwrap()));
            async move {
                sleep(ms(10)).await;
                step(cx.attempt())
            }
        })
    }
}

#[tokio::test(start_paused = true)]
async fn handlers_run_in_order_and_pass_on_what_they_return() {
    let it = Fixture::new();
    it.register("a", |_| Ok(Some(Arc::new(2)))).detach();
    it.register("b", |_| Ok(None)).detach();
    it.register("c", |_| Err(Error::ignored("skip"))).detach();
    it.register("d", |_| Ok(None)).detach();
    it.controller.run_until(settle()).await.unwrap();
    assert_eq!(it.log.values(), [("a", 1), ("b", 2), ("c", 2), ("d", 2)]);
}

#[tokio::test(start_paused = true)]
async fn failures_accumulate_and_retry_the_whole_chain_unless_all_are_terminal() {
    let (output, _guard) = Output::capture();
    let it = Fixture::new();
    it.register("a", |attempt| {
        Err(if attempt == 2 { Error::conflict("stale") } else { Error::terminal("bad") })
    })
    .detach();
    it.register("b", |attempt| if attempt == 1 { panic!("oops") } else { Ok(None) }).detach();
    it.register("c", |_| Ok(None)).detach();
    it.controller.run_until(settle()).await.unwrap();
    assert_eq!(it.log.values(), [("a", 1), ("b", 1), ("c", 1)].repeat(3));
    let errors = output.errors();
    assert_eq!(errors.len(), 2, "{errors:#?}");
    assert!(
        errors[0].ends_with("handler a: terminal error: bad; handler b: panicked: oops"),
        "{errors:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn handlers_come_and_go_while_the_controller_runs() {
    let it = Fixture::new();
    it.controller.start().await.unwrap();
    sleep(secs(1)).await;
    let [a, b, _c] = ["a", "b", "c"].map(|name| it.register(name, |_| Ok(None)));
    sleep(ms(5)).await;
    drop(b);
    a.remove().await;
    assert_eq!((it.log.start.elapsed(), it.handlers.names()), (ms(1010), vec!["c".to_owned()]));
    it.writer.insert("key", 2);
    settle().await;
    assert_eq!(it.log.take(), [(("a", 1), 1000), (("c", 1), 1010), (("c", 2), 1020)]);
}

#[tokio::test(start_paused = true)]
async fn stale_copies_of_a_finalized_object_skip_the_handlers_for_a_minute() {
    let it = Fixture::new();
    // Below 10, the value is the number of finalizers on an object that is being deleted.
    it.handlers.skip_finalized(|&value| (value < 10).then(|| Deletion::new("uid", value as usize)));
    it.register("finalize", |_| Ok(Some(Arc::new(0)))).detach();
    it.controller.start().await.unwrap();
    sleep(secs(1)).await;
    it.handlers.handle().enqueue("key");
    sleep(secs(64)).await;
    it.writer.insert("key", 10);
    settle().await;
    assert_eq!(
        it.log.take(),
        [(("finalize", 1), 0), (("finalize", 1), 61_000), (("finalize", 10), 65_000)]
    );
}
