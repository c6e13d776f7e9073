//! Compiles the code in the README and the manual as doc tests.

macro_rules! pages {
    ($($(#[$condition:meta])? $name:ident: $path:literal,)*) => {$(
        $(#[$condition])?
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

pages! {
    #[cfg(feature = "operator")]
    guide_caching: "docs/guides/caching.md",
    guide_collections: "docs/guides/collections.md",
    guide_coming_from: "docs/guides/coming-from.md",
    #[cfg(feature = "inspect")]
    guide_debugging: "docs/guides/debugging.md",
    guide_engine: "docs/guides/engine.md",
    #[cfg(feature = "operator")]
    guide_namespaces: "docs/guides/namespaces.md",
    #[cfg(feature = "operator")]
    guide_reconciles: "docs/guides/reconciles.md",
    #[cfg(feature = "operator")]
    guide_sharding: "docs/guides/sharding.md",
    #[cfg(feature = "operator")]
    guide_shipping: "docs/guides/shipping.md",
    #[cfg(feature = "operator")]
    guide_testing: "docs/guides/testing.md",
    #[cfg(all(feature = "operator", feature = "webhook"))]
    guide_webhooks: "docs/guides/webhooks.md",
    client: "docs/reference/client.md",
    #[cfg(feature = "files")]
    collection_inputs: "docs/reference/collection-inputs.md",
    collections: "docs/reference/collections.md",
    #[cfg(feature = "webhook")]
    envtest: "docs/reference/envtest.md",
    informers: "docs/reference/informers.md",
    leader_election: "docs/reference/leader-election.md",
    manager: "docs/reference/manager.md",
    #[cfg(feature = "webhook")]
    metrics: "docs/reference/metrics.md",
    pod_updater: "docs/reference/pod-updater.md",
    protobuf: "docs/reference/protobuf.md",
    queues: "docs/reference/queues.md",
    sharding: "docs/reference/sharding.md",
    sources: "docs/reference/sources.md",
    #[cfg(feature = "webhook")]
    webhooks: "docs/reference/webhooks.md",
    #[cfg(feature = "operator")]
    readme: "README.md",
}
