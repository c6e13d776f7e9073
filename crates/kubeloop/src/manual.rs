//! Compiles the code in the README and the guides as doc tests.

macro_rules! pages {
    ($($(#[$condition:meta])? $name:ident: $path:literal,)*) => {$(
        $(#[$condition])?
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

pages! {
    collections: "docs/collections.md",
    #[cfg(feature = "files")]
    collection_inputs: "docs/collection-inputs.md",
    pod_updater: "docs/pod-updater.md",
    leader_election: "docs/leader-election.md",
    caching: "docs/caching.md",
    client: "docs/client.md",
    informers: "docs/informers.md",
    #[cfg(feature = "inspect")]
    debugging: "docs/debugging.md",
    engine: "docs/engine.md",
    manager: "docs/manager.md",
    #[cfg(feature = "webhook")]
    metrics: "docs/metrics.md",
    namespaces: "docs/namespaces.md",
    performance: "docs/performance.md",
    protobuf: "docs/protobuf.md",
    queues: "docs/queues.md",
    sharding: "docs/sharding.md",
    sources: "docs/sources.md",
    #[cfg(feature = "operator")]
    testing: "docs/testing.md",
    coming_from: "docs/coming-from.md",
    #[cfg(feature = "operator")]
    operators: "docs/operators.md",
    reconciles: "docs/reconciles.md",
    #[cfg(all(feature = "operator", feature = "webhook"))]
    webhooks: "docs/webhooks.md",
    #[cfg(feature = "operator")]
    shipping: "docs/shipping.md",
    #[cfg(feature = "operator")]
    readme: "README.md",
}
