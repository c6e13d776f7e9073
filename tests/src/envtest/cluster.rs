use std::process::Command;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube_client::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch, VersionMatch},
};
use kubeloop_envtest::{Crd, Permission};
use serde_json::json;

use crate::support::{
    Env, Example, Widget, WidgetKind, config_map, eventually, own_plane, shared_plane, unique,
    within,
};

/// The HTTP status of an outcome.
fn code<T>(outcome: kube_client::Result<T>) -> u16 {
    match outcome {
        Ok(_) => 200,
        Err(kube_client::Error::Api(status)) => status.code,
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn permissions_hold_as_soon_as_they_are_granted_revoked_or_restored() {
    let env = Env::new().await;
    let read = Permission::new("", "configmaps", &["list"]).namespace(&env.namespace);
    let user = shared_plane().add_user(&unique("system:a/b c?"), [read]).await.unwrap();
    let list = async |api: Api<ConfigMap>| code(api.list(&ListParams::default()).await);
    let codes = async || {
        (
            list(Api::namespaced(user.client(), &env.namespace)).await,
            list(Api::all(user.client())).await,
        )
    };

    assert_eq!(codes().await, (200, 403));
    user.grant([Permission::new("", "configmaps", &["list"])]).await.unwrap();
    assert_eq!(codes().await, (200, 200));
    user.revoke().await.unwrap();
    assert_eq!(codes().await, (403, 403));
    user.restore().await.unwrap();
    assert_eq!(codes().await, (200, 200));
}

#[tokio::test]
async fn a_wildcard_in_another_grant_does_not_hold_up_a_revocation() {
    let env = Env::new().await;
    let list = Permission::new("", "configmaps", &["list"]);
    let user = shared_plane().add_user(&unique("user"), [list]).await.unwrap();
    user.grant([Permission::new("*", "*", &["get"])]).await.unwrap();
    within("the revocation", user.revoke()).await.unwrap();
    let api = Api::<ConfigMap>::namespaced(user.client(), &env.namespace);
    assert_eq!((code(api.list(&Default::default()).await), code(api.get("a").await)), (403, 403));
}

#[tokio::test]
async fn kubectl_works_with_the_kubeconfig_files() {
    let plane = shared_plane();
    let user = plane.add_user(&unique("user"), []).await.unwrap();
    let cache = tempfile::tempdir().unwrap();
    for (kubeconfig, name) in [(plane.kubeconfig(), "admin"), (user.kubeconfig(), user.name())] {
        let mut command = Command::new(plane.kubectl().unwrap());
        command
            .args(["auth", "whoami", "-o=jsonpath={.status.userInfo}", "--cache-dir"])
            .arg(cache.path());
        let mut kubectl = Example::spawn("kubectl", command.env("KUBECONFIG", kubeconfig));
        assert_eq!(kubectl.next().await["username"], name);
    }
}

#[tokio::test]
async fn a_crd_from_a_value_is_usable_at_once() {
    let env = Env::new().await;
    WidgetKind::shared().await;
    let widgets = env.api::<Widget>();
    widgets.create(&Default::default(), &Widget::sized("a", 1)).await.unwrap();
    let patch = Patch::Merge(json!({ "spec": { "size": 2 }, "status": { "note": "seen" } }));
    let widget = widgets.patch_status("a", &Default::default(), &patch).await.unwrap();
    assert_eq!((widget.spec.size, widget.status.unwrap().note.as_deref()), (1, Some("seen")));
}

#[tokio::test]
async fn crds_from_a_folder_can_be_installed_twice_and_removed() {
    let (env, plane, kind) = (Env::new().await, shared_plane(), WidgetKind::fresh());
    let folder = tempfile::tempdir().unwrap();
    let mut saved = json!(kind.crd());
    saved["metadata"]["resourceVersion"] = "7".into();
    std::fs::write(folder.path().join("widget.json"), saved.to_string()).unwrap();

    for _ in 0..2 {
        plane.install_crds(Crd::read(folder.path()).unwrap()).await.unwrap();
        assert_eq!(code(kind.api(&env).list(&ListParams::default()).await), 200);
    }
    kind.uninstall(plane).await;
    let groups = env.client.list_api_groups().await.unwrap().groups;
    assert!(groups.iter().all(|group| group.name != kind.group));
}

#[tokio::test]
async fn a_crd_that_the_server_refuses_is_reported_with_its_file_and_cause() {
    let (plane, kind) = (shared_plane(), WidgetKind::fresh());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("widget.yml");
    let refusal = async |contents: String| {
        std::fs::write(&file, contents).unwrap();
        format!("{:?}", plane.install_crds(Crd::read(&file).unwrap()).await.unwrap_err())
    };
    let good = json!(kind.crd()).to_string();

    let message = refusal(good.replace("subresources", "subresorces")).await;
    assert!(message.contains("widget.yml") && message.contains("subresorces"), "{message}");

    kind.install(plane).await;
    let message = refusal(good.replace("widgets", "gadgets")).await;
    assert!(message.contains("widget.yml") && message.contains("already in use"), "{message}");
}

#[tokio::test]
async fn objects_and_clients_survive_restarts_and_history_does_not_survive_compaction() {
    let data = tempfile::tempdir().unwrap();
    let settings =
        own_plane().data_folder(data.path().join("etcd")).api_server_arg("--watch-cache=false");
    let plane = settings.clone().start().await.unwrap();
    let env = Env::on(&plane).await;
    let api = env.api::<ConfigMap>();
    let first = env.put_config_map("a", "1").await.resource_version().unwrap();
    let last = env.put_config_map("a", "2").await;

    let history = ListParams::default().at(&first).matching(VersionMatch::Exact);
    assert_eq!(code(api.list(&history).await), 200);
    plane.compact_etcd().await.unwrap();
    plane.compact_etcd().await.unwrap();
    assert_eq!(code(api.list(&history).await), 410);

    plane.etcd().restart().await.unwrap();
    plane.ready().await.unwrap();
    assert_eq!(api.get("a").await.unwrap(), last);

    let before = plane.api_server().id().await;
    plane.api_server().restart().await.unwrap();
    assert_ne!(plane.api_server().id().await, before);
    assert_eq!(api.get("a").await.unwrap(), last);

    drop(plane);
    assert!(api.get("a").await.is_err());
    let plane = settings.start().await.unwrap();
    assert_eq!(
        Api::<ConfigMap>::namespaced(plane.client(), &env.namespace).get("a").await.unwrap(),
        last
    );
}

#[tokio::test]
async fn the_controller_manager_collects_garbage_and_deletes_namespaces() {
    // Its own control plane, or it would collect the garbage of other tests.
    let plane = own_plane().start().await.unwrap();
    let env = Env::on(&plane).await;
    let api = env.api::<ConfigMap>();
    let mut child = config_map("child", "");
    child.owner_references_mut().extend(env.put_config_map("owner", "").await.owner_ref(&()));
    api.create(&Default::default(), &child).await.unwrap();
    api.delete("owner", &Default::default()).await.unwrap();

    let _controllers = plane.start_controller_manager(&[]).await.unwrap();
    eventually("the child to go", async || api.get_opt("child").await.unwrap().is_none()).await;
    let namespaces = Api::<Namespace>::all(env.client.clone());
    namespaces.delete(&env.namespace, &Default::default()).await.unwrap();
    eventually("the namespace to go", async || {
        namespaces.get_opt(&env.namespace).await.unwrap().is_none()
    })
    .await;
}
