/// Why an installation cannot be derived.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, an image or a port cannot be used.
    #[error("the {setting} {value:?} must {requirement}")]
    #[non_exhaustive]
    Setting {
        /// What it is, such as `image`.
        setting: &'static str,
        /// What was given.
        value: String,
        /// What it must do.
        requirement: &'static str,
    },
    /// A role needs a kind's plural and scope, and only a server would know them.
    #[error(
        "the plural and scope of {kind} are not known without a cluster; add \
         `Declaration::of_resource(ResourceInfo::namespaced(gvk, \"PLURAL\"), &[])` with `declare`, \
         or `ResourceInfo::cluster` if it has no namespace"
    )]
    #[non_exhaustive]
    UnknownKind {
        /// The kind.
        kind: String,
    },
}

pub(crate) fn require(
    is_valid: bool,
    setting: &'static str,
    value: &str,
    requirement: &'static str,
) -> Result<(), Error> {
    is_valid.then_some(()).ok_or_else(|| Error::Setting {
        setting,
        value: value.into(),
        requirement,
    })
}
