//! The programs in `tests/frozen`, driven from outside with the permissions that their release asked
//! for. They watch every namespace, so each test has a control plane of its own.
//!
//! These tests share no steps with those of the current examples, which change with them.

mod readme;
mod webapp;

use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::support::Env;

macro_rules! releases {
    ($($module:ident: $release:literal,)*) => {$(
        mod $module {
            #[tokio::test]
            async fn the_readme_operator_still_works() {
                super::readme::check($release).await;
            }

            #[tokio::test]
            async fn the_webapp_still_works() {
                super::webapp::check($release).await;
            }
        }
    )*};
}

releases! {
    v0_1: "0.1",
}

/// The name of the example that a release's program is built as.
fn example(program: &str, release: &str) -> String {
    format!("{program}-{}", release.replace('.', "-"))
}

/// The objects of one kind in `example.com/v1`.
struct Objects {
    api: Api<DynamicObject>,
    resource: ApiResource,
}

impl Objects {
    fn new(env: &Env, kind: &str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", kind));
        Self { api: Api::namespaced_with(env.client.clone(), &env.namespace, &resource), resource }
    }

    async fn put(&self, name: &str, spec: Value) -> DynamicObject {
        let object = DynamicObject::new(name, &self.resource).data(json!({"spec": spec}));
        self.api.patch(name, &PatchParams::apply("test"), &Patch::Apply(object)).await.unwrap()
    }
}

/// Whether somebody holds this Lease, which must exist, in the namespace `default`.
async fn is_held(env: &Env, lease: &str) -> bool {
    let lease = Api::<Lease>::namespaced(env.client.clone(), "default").get(lease).await.unwrap();
    lease.spec.and_then(|spec| spec.holder_identity).is_some_and(|holder| !holder.is_empty())
}
