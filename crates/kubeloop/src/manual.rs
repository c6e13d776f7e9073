//! Compiles the code in the README and the guides as doc tests.

macro_rules! pages {
    ($($(#[$condition:meta])? $name:ident: $path:literal,)*) => {$(
        $(#[$condition])?
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

pages! {
    collections: "docs/guides/collections.md",
    #[cfg(feature = "files")]
    collection_inputs: "docs/reference/collection-inputs.md",
    pod_updater: "docs/reference/pod-updater.md",
    leader_election: "docs/reference/leader-election.md",
    caching: "docs/guides/caching.md",
    client: "docs/reference/client.md",
    informers: "docs/reference/informers.md",
    #[cfg(feature = "inspect")]
    debugging: "docs/guides/debugging.md",
    engine: "docs/guides/engine.md",
    manager: "docs/reference/manager.md",
    #[cfg(feature = "webhook")]
    metrics: "docs/reference/metrics.md",
    namespaces: "docs/guides/namespaces.md",
    performance: "docs/reference/performance.md",
    protobuf: "docs/reference/protobuf.md",
    queues: "docs/reference/queues.md",
    sharding: "docs/guides/sharding.md",
    sources: "docs/reference/sources.md",
    #[cfg(feature = "operator")]
    testing: "docs/guides/testing.md",
    coming_from: "docs/guides/coming-from.md",
    #[cfg(feature = "operator")]
    operators: "docs/tutorial.md",
    reconciles: "docs/guides/reconciles.md",
    #[cfg(all(feature = "operator", feature = "webhook"))]
    webhooks: "docs/guides/webhooks.md",
    #[cfg(feature = "operator")]
    shipping: "docs/guides/shipping.md",
    #[cfg(feature = "operator")]
    readme: "README.md",
}
