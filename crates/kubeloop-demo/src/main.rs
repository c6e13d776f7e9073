//! Starts a control plane and the `webapp` example, and checks what the operator does as a WebApp is
//! created and edited, as its Deployment is deleted, and as others fail.

mod scene;

use std::{
    net::{Ipv4Addr, TcpListener},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use k8s_openapi::{
    api::apps::v1::Deployment,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use kubeloop_envtest::{ControlPlane, Process};
use serde_json::json;
use tokio::time::{Instant, sleep};

const NAME: &str = "shop";
const PATIENCE: Duration = Duration::from_secs(60);

/// Shows the webapp operator at work on a real control plane.
#[derive(Parser)]
#[command(bin_name = "cargo xtask demo")]
struct Args {
    /// Stay up afterwards, with the debug page, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let webapp = std::env::current_exe()?.with_file_name("examples").join("webapp");
    ensure!(webapp.is_file(), "{} is missing; run `cargo xtask demo`", webapp.display());

    println!("Starting etcd and kube-apiserver");
    let plane = ControlPlane::start().await?;
    println!("Installing the WebApp CRD, and starting the operator");
    let printed = Command::new(&webapp).arg("--print-crd").output()?.stdout;
    plane.install_crds([serde_json::from_slice::<CustomResourceDefinition>(&printed)?]).await?;
    let mut command = Command::new(&webapp);
    // Nothing but the kubeconfig, so that no proxy or cluster from the environment is used.
    command.env_clear().env("KUBECONFIG", plane.kubeconfig());
    // The retries of the planned failures would scroll everything else away.
    let level = "warn,kubeloop_controller=off";
    command.env("RUST_LOG", std::env::var_os("RUST_LOG").unwrap_or_else(|| level.into()));

    // The port is free again by the time that the operator binds it.
    let page = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    command.arg(format!("--debug-addr={page}"));

    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "WebApp"));
    let mut demo = Demo {
        operator: Process::spawn(&mut command)?,
        apps: Api::default_namespaced_with(plane.client(), &kind),
        deployments: Api::default_namespaced(plane.client()),
    };
    demo.show().await?;
    println!("\n4. Create more WebApps, of which two cannot work");
    scene::set(&demo.apps, plane.client()).await?;
    scene::expect_failures(page).await?;

    if args.keep {
        println!("\nEverything stays up until Ctrl-C. See what the operator is doing, and why:\n");
        println!("  http://{page}/");
        println!("\nThe Secret of cart and checkout changes every few seconds.");
        println!("\nOr, in another terminal:\n");
        println!("  export KUBECONFIG={}", plane.kubeconfig().display());
        println!("  {} get webapps,deployments", plane.kubectl()?.display());
        tokio::select! {
            signal = tokio::signal::ctrl_c() => signal?,
            result = scene::rotate_secret(plane.client()) => result?,
        }
    }
    let status = demo.operator.stop(Duration::from_secs(10)).await?;
    ensure!(status.success(), "the operator answered SIGTERM with {status}");
    println!("\nThe operator stopped cleanly.");
    Ok(())
}

struct Demo {
    operator: Process,
    apps: Api<DynamicObject>,
    deployments: Api<Deployment>,
}

impl Demo {
    async fn show(&mut self) -> Result<()> {
        println!("\n1. Create the WebApp {NAME}, with nginx:1.27 and 2 replicas");
        self.apply("nginx:1.27", 2).await?;
        self.expect("nginx:1.27", 2).await?;

        println!("\n2. Edit it to nginx:1.28 and 5 replicas");
        self.apply("nginx:1.28", 5).await?;
        let first = self.expect("nginx:1.28", 5).await?;

        println!("\n3. Delete its Deployment");
        self.deployments.delete(NAME, &Default::default()).await?;
        let second = self.expect("nginx:1.28", 5).await?;
        ensure!(second.uid() != first.uid(), "the Deployment is still the deleted one");
        Ok(())
    }

    async fn apply(&self, image: &str, replicas: i32) -> Result<()> {
        let spec = json!({"image": image, "replicas": replicas});
        let app = json!({"apiVersion": "example.com/v1", "kind": "WebApp", "metadata": {"name": NAME}, "spec": spec});
        self.apps.patch(NAME, &PatchParams::apply("demo"), &Patch::Apply(app)).await?;
        Ok(())
    }

    /// Waits until the Deployment matches and the WebApp's status says so.
    async fn expect(&mut self, image: &str, replicas: i32) -> Result<Deployment> {
        let start = Instant::now();
        loop {
            match self.check(image, replicas).await {
                Ok(deployment) => {
                    let (uid, took) = (deployment.uid().unwrap_or_default(), start.elapsed());
                    println!("   ok in {took:.0?}: Deployment {uid} runs {replicas} of {image}");
                    return Ok(deployment);
                }
                Err(error) if start.elapsed() > PATIENCE => return Err(error),
                Err(_) => sleep(Duration::from_millis(20)).await,
            }
            if let Some(status) = self.operator.try_wait()? {
                bail!("the operator exited with {status}");
            }
        }
    }

    async fn check(&self, image: &str, replicas: i32) -> Result<Deployment> {
        let deployment = self.deployments.get_opt(NAME).await?.context("there is no Deployment")?;
        let spec = json!(deployment.spec);
        let found = (&spec["template"]["spec"]["containers"][0]["image"], &spec["replicas"]);
        ensure!(found.0 == image && found.1 == replicas, "the Deployment has {found:?}");
        let app = self.apps.get(NAME).await?;
        let observed = &app.data["status"]["observedGeneration"];
        ensure!(*observed == json!(app.metadata.generation), "observedGeneration is {observed}");
        Ok(deployment)
    }
}
