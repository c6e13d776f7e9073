use std::{fmt, sync::Arc};

use kubeloop_workqueue::Key;

use crate::{
    Context, Error, Handlers, Registration,
    handlers::{Group, Pending},
};

/// Handlers that join their [shared controllers](crate::Controller::shared) all at once or not at all.
///
/// Nothing changes before [`commit`](Self::commit), and dropping it is the rollback. Each run of a
/// chain starts with all of a transaction's handlers for that chain or with none, and once one of them
/// has been called, every later run of any chain has them.
///
/// ```
/// use kubeloop_controller::{Controller, Transaction};
/// use kubeloop_store::Store;
///
/// let (_ports, ports) = Controller::shared("ports", Store::<&str, u16>::new("ports").1);
/// let (_hosts, hosts) = Controller::shared("hosts", Store::<u32, String>::new("hosts").1);
///
/// let mut firewall = Transaction::new();
/// firewall.register(&ports, "open", async |_, _, _| Ok(None));
/// firewall.register(&hosts, "allow", async |_, _, _| Ok(None));
/// assert!(ports.names().is_empty());
///
/// let registration = firewall.commit();
/// assert_eq!([ports.names(), hosts.names()], [["open"], ["allow"]]);
/// drop(registration); // Removes both.
/// ```
#[derive(Default)]
#[must_use = "a transaction registers nothing until it is committed"]
pub struct Transaction {
    group: Arc<Group>,
    pending: Vec<Box<dyn Pending>>,
}

impl Transaction {
    /// One with no handlers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Like [`Handlers::register`], but deferred until the commit.
    pub fn register<K, V, F, Fut>(&mut self, handlers: &Handlers<K, V>, name: &str, handler: F)
    where
        K: Key,
        V: Send + Sync + 'static,
        F: Fn(K, Option<Arc<V>>, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Arc<V>>, Error>> + Send + 'static,
    {
        self.pending.push(handlers.prepare(name, handler, self.group.clone()));
    }

    /// Appends the handlers to their chains, in the order given, and enqueues every stored key of each
    /// controller that has started. The registration stands for them all.
    pub fn commit(self) -> Registration {
        let chains = self.pending.iter().map(|handler| handler.append()).collect();
        self.group.commit();
        self.pending.iter().for_each(|handler| handler.announce());
        Registration::new(chains, &self.group)
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("handlers", &self.pending.len()).finish()
    }
}
