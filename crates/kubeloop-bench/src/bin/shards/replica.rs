//! One replica. It answers each line of input with a report, and stops at the input's end.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kubeloop::{controller::Error, prelude::*, shard::Slots};
use kubeloop_harness::{
    connect,
    probe::operator::{new_deployment, set_spec},
    process,
    webapps::WebApp,
};
use serde::{Deserialize, Serialize};

pub(crate) const PROBE_INTERVAL: Duration = Duration::from_millis(100);

static GENERATIONS: AtomicUsize = AtomicUsize::new(0);

/// One line of its output.
#[derive(Serialize, Deserialize)]
pub(crate) enum Line {
    Report(Report),
    /// The probe of this name has been reconciled.
    Ran(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    ranges: String,
    /// How many generations of WebApps it has brought about.
    pub(crate) generations: usize,
    pub(crate) objects: usize,
    pub(crate) rss: u64,
    pub(crate) cpu: Duration,
}

impl Report {
    pub(crate) fn slots(&self) -> Slots {
        Slots::parse(&self.ranges).unwrap_or_default()
    }
}

pub(crate) async fn run(namespace: &str) -> Result<()> {
    let own = namespace.to_owned();
    let manager = Manager::builder("webapp", connect::client().await?)
        .cache(|cache| cache.namespaces([namespace]))
        .sharding(true)
        .elector(|elector| elector.namespace(own))
        .build()?;
    manager
        .add(manager.controller::<WebApp>().manages::<Deployment>().reconcile_with(reconcile))?;
    manager.add(manager.controller::<ConfigMap>().reconcile_key(async |key, _| {
        print(&Line::Ran(key.name().into()))?;
        Ok(Action::requeue_after(PROBE_INTERVAL))
    }))?;
    let asked = manager.clone();
    std::thread::spawn(move || {
        let mut questions = std::io::stdin().lines();
        if let Err(error) = questions.try_for_each(|_| report(&asked)) {
            eprintln!("Error: {error:?}");
        }
        asked.shut_down();
    });
    Ok(manager.run_until(pending()).await?)
}

fn report(manager: &Manager) -> Result<()> {
    let state = manager.inspect();
    Ok(print(&Line::Report(Report {
        ranges: state.shard.map(|shard| shard.ranges).unwrap_or_default(),
        generations: GENERATIONS.load(Relaxed),
        objects: state.watches.iter().map(|watch| watch.objects).sum(),
        rss: process::rss()?,
        cpu: process::cpu()?,
    }))?)
}

fn print(line: &Line) -> std::io::Result<()> {
    use std::io::Write;
    writeln!(std::io::stdout(), "{}", serde_json::to_string(line)?)
}

async fn reconcile(app: Arc<WebApp>, client: Client) -> Result<Action, Error> {
    let (children, mut deployment) = (client.children(&app), new_deployment(&app));
    set_spec(&mut deployment, &app, None);
    children.apply(deployment).await?;
    children.prune().await?;
    let generation = app.meta().generation;
    if app.status.as_ref().and_then(|it| it.observed_generation) != generation {
        let report =
            |app: &mut WebApp| app.status.get_or_insert_default().observed_generation = generation;
        client.modify_status(&app, report).await?;
        GENERATIONS.fetch_add(1, Relaxed);
    }
    Ok(Action::done())
}
