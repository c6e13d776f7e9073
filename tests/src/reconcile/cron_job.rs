//! A controller that runs Jobs on a schedule, with history limits and three concurrency policies. It uses
//! nothing but its client.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use k8s_openapi::api::batch::v1::Job;
use kubeloop::reconcile::{Child, Readiness};
use serde::{Deserialize, Serialize};

use super::*;

#[derive(kube_derive::CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "cron.example.com", version = "v1", kind = "CronJob", namespaced)]
#[kube(status = "Status", schema = "disabled", crates(kube_core = "::kube_core"))]
struct CronJobSpec {
    /// A Job is due at each multiple of this many seconds.
    period: u64,
    policy: Policy,
    succeeded_limit: usize,
    failed_limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Policy {
    Allow,
    Forbid,
    Replace,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
async fn jobs_follow_the_schedule_the_policy_and_the_history_limits() {
    let kind = WidgetKind { group: "cron.example.com".into() };
    let mut crd = json!(kind.crd());
    crd["metadata"]["name"] = "cronjobs.cron.example.com".into();
    crd["spec"]["names"] = json!({"kind": "CronJob", "plural": "cronjobs"});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    shared_plane().install_crds([object::<k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition>(crd)]).await.unwrap();

    let (rig, clock) = (Rig::new().await, Arc::new(AtomicU64::new(1000)));
    let (manager, now) = (rig.builder().build().unwrap(), clock.clone());
    let controller = manager.controller::<CronJob>().manages::<Job>();
    let controller =
        controller.reconcile_with(move |it, client| reconcile(it, client, now.load(Relaxed)));
    let handle = controller.handle();
    manager.add(controller).unwrap();
    let running = Running::new(&manager);

    let user = Client::builder("user", rig.env.client.clone()).build().unwrap();
    let policies =
        [("allow", Policy::Allow), ("forbid", Policy::Forbid), ("replace", Policy::Replace)];
    for (name, policy) in policies {
        let spec = CronJobSpec { period: 1000, policy, succeeded_limit: 1, failed_limit: 0 };
        let mut cron = CronJob::new(name, spec);
        cron.metadata.namespace = Some(rig.env.namespace.clone());
        user.create(&cron).await.unwrap();
    }
    let expect = async |names: &[&str]| {
        let jobs = async || {
            user.list::<Job>(&Selection::new().namespace(&rig.env.namespace)).await.unwrap()
        };
        eventually_eq("the Jobs", names, async || {
            Vec::from_iter(jobs().await.iter().map(|it| it.name_any()))
        })
        .await;
    };
    // In place of the requeue, whose time the test does not wait out.
    let tick = || {
        clock.fetch_add(1000, Relaxed);
        policies.iter().for_each(|(name, _)| handle.enqueue(rig.key(name)));
    };
    let end = async |name: &str, types: [&str; 2]| {
        let time = "2030-01-01T00:00:00Z";
        let conditions = types.map(|it| json!({"type": it, "status": "True"}));
        let completion = (types[1] == "Complete").then_some(time);
        let status =
            json!({"startTime": time, "completionTime": completion, "conditions": conditions});
        user.patch_status::<Job>(&rig.key(name), Patch::merge(json!({"status": status})))
            .await
            .unwrap();
    };
    let (success, failure) = (["SuccessCriteriaMet", "Complete"], ["FailureTarget", "Failed"]);

    expect(&["allow-1000", "forbid-1000", "replace-1000"]).await;
    tick();
    expect(&["allow-1000", "allow-2000", "forbid-1000", "replace-2000"]).await;
    end("forbid-1000", success).await;
    end("allow-1000", success).await;
    end("allow-2000", success).await;
    end("replace-2000", failure).await;
    expect(&["allow-2000", "forbid-1000", "forbid-2000"]).await;
    eventually_eq("the active Jobs", json!(["forbid-2000"]), async || {
        json!(user.get::<CronJob>(&rig.key("forbid")).await.unwrap().as_deref())["status"]["active"]
            .clone()
    })
    .await;
    running.stop().await;
}
