//! What the debug page costs: CPU for each run that its history records, and for each view with
//! 100,000 failing keys, the time to answer and the longest that a worker waits meanwhile.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use kubeloop::{controller::Controller, prelude::*, workqueue::limiter};
use kubeloop_harness::process;
use kubeloop_inspect::DebugPage;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep},
};

const KEYS: usize = 100_000;
const ROUNDS: usize = 7;
const HISTORY_BYTES: usize = 16 << 20;

fn manager(history_bytes: usize) -> Result<Manager> {
    let server = tower::service_fn(async |_| -> Result<http::Response<String>, Infallible> {
        panic!("a request went to the server")
    });
    let kube = kube_client::Client::new(server, "default");
    Ok(Manager::builder("bench", kube).history_bytes(history_bytes).build()?)
}

fn key(n: usize) -> ObjectKey {
    ObjectKey::namespaced("production", &format!("application-{n}"))
}

/// Runs the manager until `work` is done.
async fn during<T>(manager: &Manager, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        result = manager.run_until(std::future::pending()) => anyhow::bail!("the manager ended: {result:?}"),
        result = work => result,
    }
}

/// In µs, for a reconcile that does nothing.
async fn cpu_for_each_run(history_bytes: usize) -> Result<f64> {
    let (manager, runs) = (manager(history_bytes)?, Arc::new(AtomicUsize::new(0)));
    let counter = runs.clone();
    let controller = Controller::from_fn("bench", move |_: ObjectKey, _| {
        counter.fetch_add(1, Relaxed);
        std::future::ready(Ok(Action::done()))
    });
    (0..KEYS).for_each(|n| controller.handle().enqueue(key(n)));
    manager.add(controller)?;
    let start = process::cpu()?;
    during(&manager, async {
        while runs.load(Relaxed) < KEYS {
            sleep(Duration::from_millis(1)).await;
        }
        Ok((process::cpu()? - start).as_secs_f64() * 1e6 / KEYS as f64)
    })
    .await
}

async fn get(addr: SocketAddr, view: &str) -> Result<()> {
    let (mut stream, mut response) = (TcpStream::connect(addr).await?, String::new());
    stream.write_all(format!("GET /{view} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    ensure!(response.starts_with("HTTP/1.1 200"), "{view} was refused");
    Ok(())
}

async fn views() -> Result<()> {
    // When one more key last ran, which it does without pause, and its longest wait.
    let beat = Arc::new(Mutex::new((Instant::now(), Duration::ZERO)));
    let (manager, own, busy) = (manager(HISTORY_BYTES)?, beat.clone(), key(KEYS));
    let controller = Controller::from_fn("bench", move |key: ObjectKey, _| {
        let mut beat = own.lock().expect("nothing panics");
        *beat = (Instant::now(), beat.1.max(beat.0.elapsed()));
        let again = Action::requeue_after(Duration::ZERO);
        std::future::ready(if key == busy { Ok(again) } else { Err("it failed".into()) })
    });
    let hour = Duration::from_secs(3600);
    let controller = controller.rate_limiter(limiter::Exponential::new(hour, hour)?);
    (0..=KEYS).for_each(|n| controller.handle().enqueue(key(n)));
    manager.add(controller)?;
    let page = DebugPage::bind(([127, 0, 0, 1], 0).into())?;
    let addr = page.addr();
    manager.add(page.task(&manager))?;
    let longest_wait = || {
        let mut beat = beat.lock().expect("nothing panics");
        std::mem::replace(&mut *beat, (Instant::now(), Duration::ZERO)).1.as_secs_f64() * 1e3
    };
    during(&manager, async {
        while manager.inspect().controllers[0].failing < KEYS {
            sleep(Duration::from_millis(200)).await;
        }
        println!("\n| View | ms to answer | A worker's longest wait, ms |\n|---|--:|--:|");
        for (name, view) in [
            ("None, for 200 ms", None),
            ("Overview", Some("")),
            ("A controller's 500th page", Some("?controller=bench&page=500")),
            ("Search", Some("?q=99")),
            ("A key", Some("?controller=bench&key=production/application-99999")),
        ] {
            let (mut times, mut waits) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                let (start, _) = (Instant::now(), longest_wait());
                match view {
                    Some(view) => get(addr, view).await?,
                    None => sleep(Duration::from_millis(200)).await,
                }
                times.push(start.elapsed().as_secs_f64() * 1e3);
                waits.push(longest_wait());
            }
            println!("| {name} | {} | {} |", quartiles(times), quartiles(waits));
        }
        Ok(())
    })
    .await
}

fn quartiles(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarter| values[values.len() * quarter / 4]);
    format!("{median:.1} ({low:.1}–{high:.1})")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (mut off, mut on) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        off.push(cpu_for_each_run(0).await?);
        on.push(cpu_for_each_run(HISTORY_BYTES).await?);
    }
    println!("µs for each run: {} without a history, {} with", quartiles(off), quartiles(on));
    views().await
}
