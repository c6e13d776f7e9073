use std::sync::Arc;

use kube_core::Resource;

/// An object of type `T`, or a wrapper of one such as `Arc<T>`, for functions that take either.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object",
    note = "pass a reference to a type that implements `kube::Resource`, or to an `Arc` of one; \
            through any other pointer or a second `&`, write `&**object`"
)]
pub trait AsObject<T> {
    /// The object.
    fn as_object(&self) -> &T;
}

#[diagnostic::do_not_recommend]
impl<T: Resource> AsObject<T> for T {
    fn as_object(&self) -> &T {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<T: Resource> AsObject<T> for Arc<T> {
    fn as_object(&self) -> &T {
        self
    }
}
