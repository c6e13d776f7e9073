mod assemble;
mod commands;
mod error;
mod flags;
mod permissions;
#[cfg(test)]
mod tests;
#[cfg(feature = "webhook")]
mod webhooks;

use std::{fmt, ops::Deref, process::ExitCode, str::FromStr, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube_client::CustomResourceExt;
use kubeloop_controller::Error as AnyError;
use kubeloop_manager::{Builder, Manager};
use kubeloop_manifest::Installation;

pub use self::error::Error;
use self::flags::{Flags, OwnFlag};

/// A whole program: its controllers, CRDs and flags. It can be run, printed as manifests, or tested,
/// any number of times. Cheap to clone.
///
/// Its controllers wait for a kind that is not installed, unless they say otherwise.
#[derive(Clone)]
#[must_use = "an operator does nothing until `main` is awaited"]
pub struct Operator {
    name: String,
    about: String,
    setup: Arc<SetUp>,
    crds: Vec<fn() -> Crd>,
    flags: Vec<OwnFlag>,
    adjustments: Vec<Arc<dyn Fn(Builder) -> Builder + Send + Sync>>,
    edits: Vec<Arc<Edit>>,
    #[cfg(feature = "webhook")]
    webhooks: Vec<Arc<webhooks::Register>>,
}

type SetUp = dyn Fn(&Setup) -> Result<(), AnyError> + Send + Sync;
type Edit = dyn Fn(&mut Installation) + Send + Sync;

/// What an [`Operator`]'s set-up gets: the [`Manager`], through `Deref`, and the values of its own flags.
#[derive(Clone)]
pub struct Setup {
    manager: Manager,
    flags: Flags,
}

impl Operator {
    /// `setup` adds the controllers and tasks. It also runs for `manifests`, with a manager that has no
    /// cluster, so it should only describe: do I/O in a task.
    ///
    /// The name is that of the Lease, the ServiceAccount, the Deployment and the field manager, and is
    /// in the marks on children. Do not change it once the operator is installed.
    pub fn new(
        name: &str,
        setup: impl Fn(&Setup) -> Result<(), AnyError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            about: "A Kubernetes operator".into(),
            setup: Arc::new(setup),
            crds: Vec::new(),
            flags: Vec::new(),
            adjustments: Vec::new(),
            edits: Vec::new(),
            #[cfg(feature = "webhook")]
            webhooks: Vec::new(),
        }
    }

    /// The first line of `--help`.
    pub fn about(self, about: &str) -> Self {
        Self { about: about.into(), ..self }
    }

    /// Makes the CRD of `T` part of the installation. That of a conversion is, without this.
    /// Several versions of one kind need a conversion that has them all, or printing fails.
    pub fn crd<T: CustomResourceExt>(mut self) -> Self {
        self.crds.push(T::crd);
        self
    }

    /// Adds the flag `--NAME VALUE`, which [`Setup::flag`] reads. A value that is no `T` is refused at
    /// once. A `bool` needs no value. `manifests` passes it on to the Deployment, so it is no place
    /// for a secret.
    pub fn flag<T: FromStr<Err: fmt::Display> + 'static>(mut self, name: &str, help: &str) -> Self {
        self.flags.push(OwnFlag::new::<T>(name, help));
        self
    }

    /// Configures the manager. The standard flags are applied afterwards, if they are given.
    pub fn configure(
        mut self,
        adjust: impl Fn(Builder) -> Builder + Send + Sync + 'static,
    ) -> Self {
        self.adjustments.push(Arc::new(adjust));
        self
    }

    /// Changes the installation before it is printed or tested, as to set resources or add an object.
    pub fn edit_installation(
        mut self,
        edit: impl Fn(&mut Installation) + Send + Sync + 'static,
    ) -> Self {
        self.edits.push(Arc::new(edit));
        self
    }

    /// Does what the process's arguments say: runs until SIGTERM or SIGINT, or prints.
    ///
    /// It logs to standard error, unless a `tracing` subscriber is already set. An error is printed
    /// with its causes, and gives the status 1, or 2 for a bad flag.
    pub async fn main(self) -> ExitCode {
        commands::main(&self).await
    }

    /// The manager that would run with these flags, for a `main` of your own. Its ports are bound.
    ///
    /// # Errors
    /// If a flag or a setting is invalid, a port is in use, or the set-up fails.
    pub fn manager(&self, flags: &[&str], kube: kube_client::Client) -> Result<Manager, Error> {
        self.online(Flags::parse(self, flags)?, kube)
    }

    /// What `FLAGS manifests --namespace NAMESPACE --image IMAGE` prints, as typed values.
    ///
    /// # Errors
    /// If a flag, a name or the image is invalid, the set-up fails, or a kind cannot be resolved.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn installation(
        &self,
        flags: &[&str],
        namespace: &str,
        image: &str,
    ) -> Result<Installation, Error> {
        self.describe(Flags::parse(self, flags)?, namespace, image, |it| it)
    }
}

impl Setup {
    /// The value of a flag from [`Operator::flag`], if it was given.
    ///
    /// # Panics
    /// If the operator has no flag of this name and type.
    #[track_caller]
    pub fn flag<T: FromStr + 'static>(&self, name: &str) -> Option<T> {
        self.flags.own(name)
    }
}

impl Deref for Setup {
    type Target = Manager;

    fn deref(&self) -> &Manager {
        &self.manager
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operator").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("manager", &self.manager).finish_non_exhaustive()
    }
}
