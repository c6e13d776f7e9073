//! A controller that runs Jobs on a schedule, with history limits and three concurrency policies. It uses
//! nothing but its client.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use k8s_openapi::api::batch::v1::Job;
use kubeloop::{
    manager::Call,
    reconcile::{Child, Readiness},
};
use kubeloop_testkit::Test;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(kube_derive::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cron.example.com", version = "v1", kind = "CronJob", namespaced)]
#[kube(status = "Status", crates(kube_core = "::kube_core"))]
struct CronJobSpec {
    /// A Job is due at each multiple of this many seconds.
    period: u64,
    policy: Policy,
    succeeded_limit: usize,
    failed_limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Policy {
    Allow,
    Forbid,
    Replace,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Status {
    active: Vec<String>,
    last_scheduled: u64,
}

async fn reconcile(cron: Arc<CronJob>, client: Client, now: u64) -> Result<Action, Error> {
    let (children, spec) = (client.children(&cron), &cron.spec);
    let (mut active, mut succeeded, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    // Their names put the newest last.
    for job in children.list::<Job>().await? {
        match Readiness::of(&job) {
            Readiness::Ready => succeeded.push(job),
            Readiness::Failed(_) => failed.push(job),
            _ => active.push(job),
        }
    }

    let due = now - now % spec.period;
    let mut last_scheduled = cron.status.as_ref().map_or(0, |status| status.last_scheduled);
    if last_scheduled < due && (spec.policy != Policy::Forbid || active.is_empty()) {
        let name = format!("{}-{due:04}", cron.name_any());
        let pod =
            json!({"restartPolicy": "Never", "containers": [{"name": "work", "image": "work"}]});
        let job: Job =
            object(json!({"metadata": {"name": name}, "spec": {"template": {"spec": pod}}}));
        active.retain(|job| spec.policy != Policy::Replace && job.name_any() != name);
        active.push(children.apply(Child::new(job).create_once()).await?.into_object());
        last_scheduled = due;
    }
    let succeeded = succeeded.iter().rev().take(spec.succeeded_limit);
    for job in succeeded.chain(failed.iter().rev().take(spec.failed_limit)).chain(&active) {
        children.keep::<Job>(&ObjectKey::of(job));
    }
    children.prune().await?;

    let status =
        Status { active: active.iter().map(|job| job.name_any()).collect(), last_scheduled };
    client.modify_status(&cron, |it| it.status = Some(status.clone())).await?;
    Ok(Action::requeue_after(Duration::from_secs(due + spec.period - now)))
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_follow_the_schedule_the_policy_and_the_history_limits()
-> Result<(), kubeloop_testkit::Error> {
    static NOW: AtomicU64 = AtomicU64::new(1000);
    let operator = kubeloop::operator::Operator::new("cron", |manager| {
        let crons =
            manager.controller::<CronJob>().calls::<CronJob>([Call::ModifyStatus]).manages::<Job>();
        Ok(manager
            .add(crons.reconcile_with(|it, client| reconcile(it, client, NOW.load(Relaxed))))?)
    });
    let test = Test::builder(operator.crd::<CronJob>()).timeout(PATIENCE).start().await?;
    let jobs = async || {
        test.idle().await.unwrap();
        let jobs = test.client().list::<Job>(&Selection::new().namespace(test.namespace())).await;
        Vec::from_iter(jobs.unwrap().iter().map(|it| it.name_any()))
    };

    for (name, policy) in
        [("allow", Policy::Allow), ("forbid", Policy::Forbid), ("replace", Policy::Replace)]
    {
        let spec = CronJobSpec { period: 1000, policy, succeeded_limit: 1, failed_limit: 0 };
        test.apply(CronJob::new(name, spec)).await?;
    }
    assert_eq!(jobs().await, ["allow-1000", "forbid-1000", "replace-1000"]);

    NOW.fetch_add(1000, Relaxed);
    assert_eq!(test.skip_delays(), 3);
    assert_eq!(jobs().await, ["allow-1000", "allow-2000", "forbid-1000", "replace-2000"]);

    for name in ["forbid-1000", "allow-1000", "allow-2000"] {
        test.make_ready::<Job>(name).await?;
    }
    test.make_failed::<Job>("replace-2000").await?;
    assert_eq!(jobs().await, ["allow-2000", "forbid-1000", "forbid-2000"]);
    let forbid = test.get::<CronJob>("forbid").await?.unwrap();
    assert_eq!(forbid.status.as_ref().unwrap().active, ["forbid-2000"]);
    Ok(())
}
