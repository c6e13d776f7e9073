/// On which replicas a [`Task`](crate::Task) runs, and when it starts and stops.
///
/// Work starts in the order of these variants. It stops in the same order, except that servers
/// stop last, since the other work's last writes may need them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Placement {
    /// On every replica, for as long as any other work runs. The cache outlives it, and the Lease's
    /// release does not wait for it.
    Server,
    /// On every replica.
    EveryReplica,
    /// On every replica. With [sharding](crate::Builder::sharding), each runs its share of the keys of
    /// a controller from the manager's builder or from [`Task::sharded`](crate::Task::sharded), which are
    /// placed here by default. Any other controller runs on the leader instead, as these do without
    /// sharding. A function is not divided, and runs on every replica.
    Sharded,
    /// Only while this replica leads.
    Leader,
}

impl Placement {
    pub(crate) const START_ORDER: [Self; 4] =
        [Self::Server, Self::EveryReplica, Self::Sharded, Self::Leader];
    /// What stops first, in order.
    pub(crate) const WORK: &[Self] = &[Self::EveryReplica, Self::Sharded, Self::Leader];
    pub(crate) const SERVERS: &[Self] = &[Self::Server];
}
