//! It has no code. The checks of one package at a time select it beside that package.
//!
//! cargo compiles k8s-openapi again for each set of features that it or any of its dependencies is
//! given. With this package's features on, the sets differ only in what a member can get wrong:
//! the Kubernetes version, and `schemars`.
