//! Selectors, as kubeloop reads them and as the server does.

use std::{fmt::Display, str::FromStr};

use k8s_openapi::{
    api::core::v1::ConfigMap,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_core::{DynamicObject, ResourceExt};
use kubeloop::{
    cache::{CacheExt, Config, InformerCache, Selection},
    client::Client,
    informer::Scope,
};
use kubeloop_core::{FieldFilter, KindOf, LabelFilter, ResourceInfo};
use kubeloop_envtest::proxy::{Select, Verb};
use kubeloop_wire::{Discovery, ListOptions, Query};
use serde_json::json;

use crate::support::{Env, PATIENCE, WidgetKind, config_map, shared_plane};

/// Who takes a selector.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Taken {
    Both,
    Neither,
    /// It is loosely spelled, and is printed in a form that the server takes.
    OnlyHere,
    /// The server passes over a part of it, or it names a field with unusual punctuation.
    OnlyThere,
}

/// The objects of one kind in a test's namespace, on the server and in a cache.
struct Objects<'a> {
    env: &'a Env,
    resource: ResourceInfo,
    cache: InformerCache,
}

impl<'a> Objects<'a> {
    async fn of(env: &'a Env, kind: &KindOf<DynamicObject>) -> Self {
        let resource = Discovery::new(env.client.clone()).resolve(kind.gvk()).await.unwrap();
        let config = Config::new().namespace(&env.namespace);
        let cache = InformerCache::builder(env.client.clone()).defaults(config).build().unwrap();
        Self { env, resource, cache }
    }

    /// The names that the server selects, unless it refuses the selector.
    async fn live(&self, query: Query) -> Option<Vec<String>> {
        let query = query.namespace(Some(&self.env.namespace));
        let mut list = match query.list(&self.env.client, ListOptions::default()).await {
            Err(error) if error.code() == Some(400) => return None,
            list => list.unwrap(),
        };
        let mut names = Vec::new();
        while let Some(object) = list.next().await.unwrap() {
            names.push(object.summary().key().name().to_owned());
        }
        Some(names)
    }

    /// Says where the table is wrong, or the cache and the server select different objects.
    async fn disagreements<F: FromStr + Display>(
        &self,
        table: &[(Taken, &[&str])],
        ask: fn(Query, &str) -> Query,
        select: fn(Selection<DynamicObject>, F) -> Selection<DynamicObject>,
    ) -> Vec<String> {
        let kind = KindOf::<DynamicObject>::dynamic(self.resource.gvk().clone());
        let informer = self.cache.informer(&kind).await.unwrap();
        informer.wait_synced(PATIENCE).await.unwrap();
        let store = informer.store();
        let live = async |text: &str| self.live(ask(Query::new(self.resource.clone()), text)).await;
        let mut found = Vec::new();
        for &(expected, texts) in table {
            for text in texts {
                let (ours, theirs) = (text.parse::<F>().ok(), live(text).await);
                let taken = match (&ours, &theirs) {
                    (Some(_), Some(_)) => Taken::Both,
                    (None, None) => Taken::Neither,
                    (Some(_), None) => Taken::OnlyHere,
                    (None, Some(_)) => Taken::OnlyThere,
                };
                if taken != expected {
                    found.push(format!("{text:?} is taken by {taken:?}, not {expected:?}"));
                }
                let Some(filter) = ours else { continue };
                let printed = live(&filter.to_string()).await;
                let cached = select(Selection::new(), filter).select(&store);
                let cached = Some(Vec::from_iter(cached.iter().map(|object| object.name_any())));
                if cached != printed || (theirs.is_some() && cached != theirs) {
                    found.push(format!("{text:?}: {cached:?}, {printed:?} and {theirs:?}"));
                }
            }
        }
        found
    }
}

/// Creates one ConfigMap with no label, and one for each value of the label `a`.
async fn put_labelled(env: &Env, values: &[&str]) {
    env.put_config_map("bare", "").await;
    for (number, value) in values.iter().enumerate() {
        let mut object = config_map(&format!("n{number}"), "");
        let labels = [("a", *value), ("example.com/in", "notin")];
        object.labels_mut().extend(labels.map(|(key, value)| (key.into(), value.into())));
        env.api::<ConfigMap>().create(&Default::default(), &object).await.unwrap();
    }
}

#[tokio::test]
async fn label_selectors_mean_what_they_do_to_the_server() {
    let env = Env::new().await;
    let (largest, too_large) = (i64::MAX.to_string(), (1_u64 << 63).to_string());
    let values = ["", "0", "1", "2", "010", "1.5", "1_0", "0x10", "1e1", "x", &largest, &too_large];
    put_labelled(&env, &values).await;

    let (name, prefix) = ("b".repeat(63), ["c"; 127].join("."));
    let longest = format!("{prefix}/{name}!={name}");
    let too_long = [format!("c{longest}"), format!("{name}b"), format!("{longest}b")];
    let (padded, overpadded) = (format!("a>{:063}", 1), format!("a>{:064}", 1));
    let table: &[(Taken, &[&str])] = &[
        (Taken::Both, &["", " ", "a", "!a", " ! a ", "a,!b", "in", "!notin", "A_b.c-D", &longest]),
        (Taken::Both, &["a=1", "a==1", "a!=1", "a=", "a!=", "a= ,a", "a=1,a=2", "\ta\r=\n1"]),
        (Taken::Both, &["a in (1,x)", "a in(1)", "a notin (1, 2)", "example.com/in in (notin)"]),
        (Taken::Both, &["a in ()", "a notin ( )", "a in (,)", "a in (1,)", "a in (1,,2),a"]),
        (Taken::Both, &["a>1", "a<1", "a > 0 , a < 11", "a>9", "a<0", "a>08", "b<1", &padded]),
        (Taken::Both, &["a>9223372036854775806", "a<9223372036854775807", "a>0,a!=2,a,a<10"]),
        (Taken::Neither, &["a>", "a<x", "a>-1", "a>+1", "a>1.5", "a>1_0", "a>0x1", &overpadded]),
        (Taken::Neither, &["a>=1", "a<=1", "a=>1", "a<>1", "a>>1", ">1", "!a>1", "0<a<2", "a>(1)"]),
        (Taken::Neither, &["a>9223372036854775808", "a>1 2", "a>\u{661}"]),
        (Taken::Neither, &[",", "a,", ",a", "a,,b", "!", "!!a", "a!", "a b", "=1", "!a=1"]),
        (Taken::Neither, &["a===1", "a!==1", "a= =1", "a! =1", "a=1=2", "a=1 2", "a=-", "a=é"]),
        (Taken::Neither, &["a in", "a in 1", "a in (1", "a in (1))", "a in ((1))", "a in (1 2)"]),
        (Taken::Neither, &["a IN (1)", "a not in (1)", "!a in (1)", "a in (1)b", "a=(1)", "in ()"]),
        (Taken::Neither, &["/a", "a/", "a/b/c", "A.com/a", "a..b/c", "a_b/c", "-a", "a."]),
        (Taken::Neither, &too_long.each_ref().map(String::as_str)),
        (Taken::OnlyHere, &["a\u{a0}=\u{c}1"]),
        (Taken::OnlyThere, &["a=1\0"]),
    ];
    let kind = KindOf::dynamic(KindOf::<ConfigMap>::new().gvk().clone());
    let objects = Objects::of(&env, &kind).await;
    let found = objects.disagreements::<LabelFilter>(table, Query::labels, Selection::labels).await;
    assert!(found.is_empty(), "{found:#?}");
}

#[tokio::test]
async fn field_selectors_mean_what_they_do_to_the_server() {
    let (env, kind) = (Env::new().await, WidgetKind::fresh());
    let fields = ["a", "größe", "x/y", "x:y"];
    let mut crd = serde_json::to_value(kind.crd()).unwrap();
    let version = &mut crd["spec"]["versions"][0];
    version["selectableFields"] =
        fields.map(|it| json!({ "jsonPath": format!(".spec.{it}") })).into();
    version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
        fields.iter().map(|field| (*field, json!({ "type": "string" }))).collect();
    let crd: CustomResourceDefinition = serde_json::from_value(crd).unwrap();
    shared_plane().install_crds([crd]).await.unwrap();
    for (number, value) in ["", "1", " 1", "1 ", "!1", r"=,\", "é&b"].into_iter().enumerate() {
        let spec: serde_json::Value = fields.iter().map(|field| (*field, value)).collect();
        let object = DynamicObject::new(&format!("n{number}"), &kind.resource());
        let object = object.data(json!({ "spec": spec }));
        kind.api(&env).create(&Default::default(), &object).await.unwrap();
    }

    let table: &[(Taken, &[&str])] = &[
        (Taken::Both, &["", ",", "spec.a=1", "spec.a==1", "spec.a!=1", "spec.a=", "spec.a=="]),
        (Taken::Both, &["spec.a= 1", "spec.a=1 ", "spec.a=!1", r"spec.a=\=\,\\", "spec.a=é&b"]),
        (Taken::Both, &[",spec.a!=,,metadata.name!=n1,", "metadata.name=n1,metadata.name=n2"]),
        (Taken::Both, &["metadata.name=n1", "metadata.name=", "metadata.namespace!="]),
        (Taken::Both, &["spec.größe=1", "spec.x/y!=1"]),
        (Taken::Neither, &[" ", "spec.a", "!spec.a", "=1", "spec.a>1", "spec.a>=1", ".spec.a=1"]),
        (Taken::Neither, &["spec.a===1", "spec.a!==1", "spec.a=1=2", r"spec.a=\1", r"spec.a=\"]),
        (Taken::Neither, &["spec.a in (1)", "spec.a=1,2", "spec['a']=1", "spec..a=1"]),
        (Taken::Neither, &["spec.a = 1", "spec.a == 1", "spec.a != "]),
        (Taken::OnlyHere, &["spec.a!=, metadata.name!=n1", "spec.a =1"]),
        (Taken::OnlyThere, &["=", "spec.a=1,!=", "spec.x:y=1"]),
    ];
    let objects = Objects::of(&env, &KindOf::dynamic(kind.gvk())).await;
    let found = objects.disagreements::<FieldFilter>(table, Query::fields, Selection::fields).await;
    assert!(found.is_empty(), "{found:#?}");
}

#[tokio::test]
async fn a_watch_with_a_comparison_answers_only_the_lists_that_repeat_it() {
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    put_labelled(&env, &["0", "1", "2", "3"]).await;
    let scope = Scope::new().labels("a>1".parse().unwrap());
    let config = Config::new().namespace(&env.namespace).scope(scope);
    let cache = InformerCache::builder(proxy.client()).defaults(config).build().unwrap();
    let informer = cache.informer(&KindOf::<ConfigMap>::new()).await.unwrap();
    informer.wait_synced(PATIENCE).await.unwrap();
    let client = Client::builder("test", proxy.client()).cache(cache).build().unwrap();

    for (selector, names, requests) in [
        ("a>1", "n2 n3", 0),
        ("a<3,a>1", "n2", 0),
        ("a", "n0 n1 n2 n3", 1),
        ("a>0", "n1 n2 n3", 1),
        ("a<1", "n0", 1),
    ] {
        proxy.clear_requests();
        let selection =
            Selection::new().namespace(&env.namespace).labels(selector.parse().unwrap());
        let listed = client.list::<ConfigMap>(&selection).await.unwrap();
        let listed = Vec::from_iter(listed.iter().map(|object| object.name_any())).join(" ");
        let sent = proxy.requests(&Select::verb(Verb::List)).len();
        assert_eq!((&*listed, sent), (names, requests), "{selector}");
    }
}
