use super::*;

/// The metadata of a child as format 1 stores it. Never change it: every release must accept it.
const FORMAT_1: &str = r#"{
    "name": "web",
    "namespace": "shop",
    "labels": {"kubeloop/controller": "webapp.webapp", "kubeloop/owner-uid": "u1"},
    "annotations": {
        "kubeloop/owner": "{\"v\":1,\"controller\":\"webapp.webapp\",\"kind\":\"WebApp.example.com\",\"key\":\"shop/front\",\"uid\":\"u1\",\"child\":\"Deployment.apps shop/web\"}"
    },
    "ownerReferences": [{
        "apiVersion": "example.com/v1", "kind": "WebApp", "name": "front", "uid": "u1",
        "controller": true, "blockOwnerDeletion": true
    }]
}"#;

fn marks(controller: &str) -> Marks {
    Marks::new("webapp", controller, &GroupVersionKind::gvk("example.com", "v1", "WebApp"))
}

fn owner(name: &str, uid: &str) -> Owner {
    let meta = json!({"namespace": "shop", "name": name, "uid": uid});
    Owner::of(&serde_json::from_value(meta).unwrap(), &marks("webapp"))
}

fn child(namespace: &str, name: &str) -> ChildId {
    let kind = GroupKind::of(&GroupVersionKind::gvk("apps", "v1", "Deployment"));
    ChildId { kind, key: ObjectKey::namespaced(namespace, name) }
}

fn marked(child: &ChildId) -> Value {
    let mut metadata = json!({"namespace": child.key.namespace(), "name": child.key.name()});
    marks("webapp").put(&mut metadata, child, &owner("front", "u1")).unwrap();
    metadata
}

#[test]
fn format_1_is_written_and_accepted() {
    let (child, stored) = (child("shop", "web"), serde_json::from_str(FORMAT_1).unwrap());
    assert!(marks("webapp").are_all_on(&stored, &child, &owner("front", "u1")));
    assert_eq!(marked(&child), json!(stored));
}

#[test]
fn any_name_gives_a_stable_label() {
    assert_eq!(marks("a b/c").id, "webapp-a-b-c-05995eff55de2222");
    let names = ["é".repeat(99), "x".repeat(99), "x".repeat(100), "-".into(), String::new()];
    let ids = std::collections::HashSet::<_>::from_iter(names.iter().map(|name| {
        let marks = Marks::new(name, name, &marks("").primary);
        assert!(marks.selector("u1").is_ok() && LabelFilter::equal(marks.finalizer(), "").is_ok());
        marks.id
    }));
    assert_eq!(ids.len(), names.len());
}

#[test]
fn only_an_object_with_every_mark_is_proven() {
    let (marks, web, front) = (marks("webapp"), child("shop", "web"), owner("front", "u1"));
    for lost in ["labels", "annotations", "ownerReferences"] {
        let mut metadata = marked(&web);
        metadata[lost] = Value::Null;
        let meta = serde_json::from_value(metadata).unwrap();
        assert!(!marks.are_all_on(&meta, &web, &front), "{lost}");
        assert!(marks.claim(&meta, &web, &front, false).is_ok(), "{lost}");
    }
    let copy = serde_json::from_value(marked(&web)).unwrap();
    assert!(!marks.are_all_on(&copy, &child("shop", "web-copy"), &front));
}

#[test]
fn adoption_takes_only_what_is_nobodys() {
    let (local, remote) = (child("shop", "web"), child("other", "web"));
    let mut orphan = marked(&local);
    orphan["ownerReferences"] = Value::Null;
    let (rival, successor) = (owner("back", "u2"), owner("front", "u3"));
    for (metadata, child, controller, owner, can_adopt, problem) in [
        (json!({}), &local, "webapp", &rival, true, "it exists and is not this owner's"),
        (marked(&local), &local, "webapp", &rival, false, r#"controlled by WebApp "front""#),
        (marked(&local), &local, "webapp", &successor, false, "controlled by an earlier WebApp"),
        (orphan, &local, "webapp", &rival, true, "was left by"),
        (
            marked(&remote),
            &remote,
            "webapp",
            &rival,
            false,
            r#"belongs to WebApp.example.com "shop/front""#,
        ),
        (marked(&remote), &remote, "webapp", &successor, true, "was left by"),
        (marked(&local), &local, "renamed", &owner("front", "u1"), true, "former name"),
    ] {
        let (marks, meta) = (marks(controller), serde_json::from_value(metadata).unwrap());
        let error = marks.claim(&meta, child, owner, false).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
        assert_eq!(marks.claim(&meta, child, owner, true).is_ok(), can_adopt, "{error}");
    }
}
