use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::core::DynamicObject;
use kubeloop_controller::Action;
use kubeloop_core::{GroupVersionKind, KindOf};
use kubeloop_manager::Call;
use serde_json::{Value, json};

use super::*;

fn operator() -> Operator {
    let operator = Operator::new("sweeper", |manager| {
        let evicts = manager.flag::<bool>("evict").unwrap_or(false);
        let configs = manager.controller::<ConfigMap>().calls::<Pod>(evicts.then_some(Call::Evict));
        Ok(manager.add(configs.reconcile(async |_, _| Ok(Action::done())))?)
    });
    operator.flag::<bool>("evict", "Evict Pods").flag::<u8>("batch", "How many at once")
}

fn print(operator: &Operator, args: &str) -> Result<String, Error> {
    let flags = Flags::parse(operator, args.split(' '))?;
    let options = flags.manifests.clone().unwrap();
    commands::manifests(operator, flags, &options)
}

fn pod(flags: &[&str]) -> Value {
    let installation = operator().installation(flags, "tools", "sweeper:1").unwrap();
    json!(installation.deployment)["spec"]["template"]["spec"].take()
}

#[tokio::test]
async fn an_election_brings_a_flow_schema_unless_it_is_declined() {
    for (args, has_one) in [
        ("manifests", false),
        ("--leader-elect manifests", true),
        ("--shard manifests", true),
        ("--leader-elect manifests --no-flow-schema", false),
    ] {
        let printed = print(&operator(), &format!("{args} -n tools --image a")).unwrap();
        assert_eq!(printed.contains("kind: FlowSchema"), has_one, "{args}");
    }
}

#[tokio::test]
async fn one_flag_scopes_the_watches_and_the_roles_and_own_flags_reach_the_set_up() {
    let explain = |flags| {
        print(&operator(), &format!("{flags} manifests -n tools --image a --explain")).unwrap()
    };
    let watch = |place| {
        String::from_iter(
            ["get", "list", "watch"].map(|it| format!("{it} configmaps{place}, for configmap\n")),
        )
    };
    assert_eq!(explain("--evict=false"), watch(""));
    assert_eq!(explain("--watch-namespace a,b"), watch(" in a") + &watch(" in b"));
    let selected = explain("--namespace-selector team=shop");
    assert!(selected.contains(&watch("")), "{selected}");
    assert!(selected.contains("watch namespaces, for namespace selector"), "{selected}");
    let args = pod(&["--namespace-selector", "team in (a,b)"])["containers"][0]["args"].take();
    assert_eq!(args[0], "--namespace-selector=team in (a,b)");
    let both = explain("--evict --leader-elect");
    assert!(
        both.contains("create pods/eviction")
            && both.contains("update leases.coordination.k8s.io \"sweeper\" in tools")
    );
}

#[tokio::test]
async fn the_deployment_gets_the_flags_and_kubebuilders_spellings_are_understood() {
    let go = [
        "--leader-elect=true",
        "--health-probe-bind-address=:9000",
        "--metrics-bind-address=0",
        "--zap-log-level=debug",
        "--kubeconfig=/home/config",
        "--batch=7",
    ];
    let args = [
        "--leader-elect",
        "--probe-addr=:9000",
        "--metrics-addr=0",
        "--log-level=debug",
        "--batch=7",
    ];
    assert_eq!(pod(&go)["containers"][0]["args"], json!(args));
    assert_eq!(pod(&go), pod(&args));
    assert_eq!(pod(&go)["containers"][0]["ports"][0]["containerPort"], 9000);
    assert_eq!(pod(&[])["containers"][0]["args"], json!(["--probe-addr=:8081"]));
    assert_eq!(pod(&["--probe-addr=0"])["containers"][0]["readinessProbe"], Value::Null);

    let configured = operator().configure(|it| it.probe_addr(Some(([0, 0, 0, 0], 7000).into())));
    let printed =
        configured.installation(&["--webhook-cert-path=/unused"], "a", "b").unwrap().to_yaml();
    assert!(printed.contains("7000") && !printed.contains("8081") && !printed.contains("volumes"));

    let [before, after] =
        ["--batch 7 manifests -n a --image b", "manifests -n a --image b --batch 7"];
    assert_eq!(print(&operator(), before).unwrap(), print(&operator(), after).unwrap());
}

#[test]
fn only_kubebuilders_spelling_without_a_choice_expects_protected_metrics() {
    for (args, expected) in [
        ("--metrics-bind-address=:8443", true),
        ("--metrics-bind-address :8443", true),
        ("--metrics-bind-address=:8443 --metrics-secure=false", false),
        ("--metrics-bind-address=0", false),
        ("--metrics-addr=:8080", false),
    ] {
        let flags = Flags::parse(&operator(), args.split(' ')).unwrap();
        assert_eq!(flags.expects_secure_metrics, expected, "{args}");
    }
}

#[tokio::test]
async fn each_bad_flag_is_named() {
    for (flags, named) in [
        ("--probe-addr 8081 manifests -n a --image b", "--probe-addr"),
        ("--metrics-addr :99999 manifests -n a --image b", "--metrics-addr"),
        ("--metrics-addr :8081 manifests -n a --image b", "--metrics-addr"),
        ("--watch-namespace a,B manifests -n a --image b", "--watch-namespace"),
        ("--namespace-selector =a manifests -n a --image b", "--namespace-selector"),
        ("--namespace-selector= manifests -n a --image b", "--namespace-selector"),
        ("--shard --leader-elect=false manifests -n a --image b", "--shard"),
        ("--namespace-selector a --watch-namespace a manifests -n a --image b", "not both"),
        ("--leader-elect=maybe manifests -n a --image b", "--leader-elect"),
        ("--log-level loud manifests -n a --image b", "--log-level"),
        ("--metrics-cert-path /certs manifests -n a --image b", "--metrics-addr"),
        ("--batch 300 manifests -n a --image b", "--batch"),
        ("--shiny manifests -n a --image b", "--shiny"),
        ("manifests -n a.b --image b", "--namespace"),
        ("manifests -n a --image b\n:c", "--image"),
        ("manifests -n a", "--image"),
    ] {
        let error = print(&operator(), flags).unwrap_err();
        assert!(
            matches!(error.0, error::Fault::Usage(_)) && error.to_string().contains(named),
            "{flags}: {error}"
        );
    }
    for name in ["leader-elect", "zap-encoder", "image", "batch", "a b"] {
        let error = operator().flag::<u8>(name, "").installation(&[], "a", "b").unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[tokio::test]
async fn a_dynamic_kind_must_be_declared_before_it_can_be_printed() {
    let operator = Operator::new("herder", |manager| {
        let geese =
            KindOf::<DynamicObject>::dynamic(GroupVersionKind::gvk("example.com", "v1", "Goose"));
        Ok(manager.add(manager.controller_for(geese).reconcile(async |_, _| Ok(Action::done())))?)
    });
    let error = operator.installation(&[], "a", "b").unwrap_err();
    assert!(std::error::Error::source(&error).unwrap().to_string().contains("v1 Goose"));
}

/// With the CRD of Widgets in this version.
fn with_widgets<const VERSION: u8>(mut operator: Operator) -> Operator {
    operator.crds.push(|| {
        let mut crd = Crd::default();
        crd.metadata.name = Some("widgets.example.com".into());
        crd.spec.versions = vec![Default::default()];
        crd.spec.versions[0].name = format!("v{VERSION}");
        crd
    });
    operator
}

#[tokio::test]
async fn print_crd_gives_the_crds_of_manifests_and_neither_loses_a_version() {
    let crds = |operator: &Operator| {
        commands::crds(operator, Flags::parse(operator, ["--print-crd"])?, "default")
    };
    let edited = with_widgets::<1>(operator())
        .edit_installation(|it| it.crds[0].spec.names.short_names = Some(vec!["wd".into()]));
    let expected = json!(edited.installation(&[], "default", "a").unwrap().crds[0]);
    assert_eq!(crds(&edited).unwrap(), format!("{expected}\n"));

    let both = with_widgets::<2>(edited);
    for printed in [crds(&both), print(&both, "manifests -n a --image b")] {
        let error = kubeloop_core::with_causes(&printed.unwrap_err());
        assert!(error.contains("widgets.example.com/v1"), "{error}");
    }
}

#[tokio::test]
async fn a_part_needs_no_image() {
    let operator = with_widgets::<1>(operator());
    for part in ["--only crds", "--only rbac", "--only webhooks", "--explain"] {
        let [without, with] = ["", " --image b"]
            .map(|image| print(&operator, &format!("manifests -n a {part}{image}")).unwrap());
        assert_eq!((&without, without.is_empty()), (&with, part == "--only webhooks"));
    }
}

#[tokio::test]
async fn a_watch_that_is_declared_as_a_call_follows_the_watched_namespaces() {
    let operator = Operator::new("a", |manager| {
        manager.calls::<Pod>([Call::Watch]);
        Ok(())
    });
    let printed = print(&operator, "--watch-namespace b manifests -n a --explain").unwrap();
    assert_eq!(printed, "get pods in b\nlist pods in b\nwatch pods in b\n");
}

#[cfg(feature = "webhook")]
#[test]
fn a_webhook_certificate_alone_implies_kubebuilders_port() {
    let port = |operator: &Operator, more: &[&str]| {
        let flags = Flags::parse(operator, [&["--webhook-cert-path=/certs"], more].concat());
        assemble::port(flags.unwrap().standard.webhook_addr)
    };
    let serving = operator().webhooks(|it, _| Ok(it));
    assert_eq!(port(&serving, &[]), Some(9443));
    assert_eq!(port(&serving, &["--webhook-port=9000"]), Some(9000));
    assert_eq!((port(&serving, &["--webhook-addr=0"]), port(&operator(), &[])), (None, None));
}

#[test]
fn a_saved_file_is_stale_only_if_its_lines_differ() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (saved, problem) in [
        ("a\nb\n", None),
        ("\u{feff}a\r\nb\r\n\r\n", None),
        ("a\nc\n", Some("line 2")),
        ("", Some("line 1")),
    ] {
        std::fs::write(&file, saved).unwrap();
        let error = commands::check(file.path(), "a\nb\n").err().map(|it| format!("{it:?}"));
        assert_eq!(error.is_some(), problem.is_some());
        assert!(error.zip(problem).is_none_or(|(error, problem)| error.contains(problem)));
    }
}

#[tokio::test]
#[should_panic = "--batch is declared as `u8` and read as `i32`"]
async fn a_flag_that_is_read_as_another_type_names_both() {
    let operator = Operator::new("a", |manager| {
        manager.flag::<i32>("batch");
        Ok(())
    });
    _ = operator.flag::<u8>("batch", "").installation(&[], "a", "a");
}

#[cfg(feature = "webhook")]
#[tokio::test]
async fn a_second_call_adds_to_the_webhooks_of_the_first() {
    use kubeloop_webhook::Hook;
    let operator = operator()
        .webhooks(|it, _| Ok(it.hook(Hook::validator(async |_: Pod, _| Ok(())))))
        .webhooks(|it, _| Ok(it.hook(Hook::validator(async |_: ConfigMap, _| Ok(())))));
    let installation = operator.installation(&[], "tools", "a").unwrap();
    assert_eq!(installation.validating_webhooks[0].webhooks.as_ref().unwrap().len(), 2);
}

#[cfg(feature = "webhook")]
#[tokio::test]
async fn a_webhook_server_whose_name_is_taken_leaves_nothing_behind() {
    use kubeloop_manager::Task;
    use kubeloop_webhook::{Certificates, WebhookServer, Webhooks};

    use crate::ServeExt;

    let serve = |manager: &Manager| {
        let webhooks = Webhooks::builder("a", "a").build().unwrap();
        let (addr, certificates) = (([127, 0, 0, 1], 0).into(), Certificates::from_folder("none"));
        manager.serve_webhooks(WebhookServer::bind(addr, &webhooks, certificates).unwrap())
    };
    let add_task = |manager: &Manager| manager.add(Task::new("webhooks", async |_| Ok(())));
    let add_check = |manager: &Manager| manager.ready_check("webhooks", async || Ok(()));
    for (first, second) in
        [(add_task as fn(&_) -> _, add_check as fn(&_) -> _), (add_check, add_task)]
    {
        let manager = Manager::offline("a", "a").build().unwrap();
        first(&manager).unwrap();
        assert!(serve(&manager).unwrap_err().to_string().contains("webhooks"));
        second(&manager).unwrap();
        assert!(manager.inspect().webhooks.is_none());
    }
}

#[cfg(feature = "webhook")]
#[tokio::test]
async fn webhooks_and_protected_metrics_bring_what_they_need() {
    let hook = || kubeloop_webhook::Hook::validator(async |_: Pod, _| Ok(()));
    let operator = operator().webhooks(move |it, _| Ok(it.hook(hook())));
    let describe = |flags: &[&str]| operator.installation(flags, "tools", "a").unwrap();
    let granted =
        |it: &Installation, text: &str| it.grants().iter().any(|it| it.to_string().contains(text));

    let managed = describe(&["--metrics-addr=:8443", "--metrics-secure"]);
    assert!(
        granted(&managed, "patch secrets \"sweeper-webhook-tls\" in tools")
            && granted(&managed, "tokenreviews")
    );
    assert!(managed.rbac_to_yaml().contains("sweeper.tools:metrics-reader"));
    assert_eq!((managed.validating_webhooks.len(), managed.services.len()), (1, 2));
    assert_eq!(
        json!(managed.deployment)["spec"]["template"]["spec"]["terminationGracePeriodSeconds"],
        55
    );

    let mounted = describe(&["--webhook-cert-path=/certs", "--webhook-port=9000"]);
    assert!(
        !granted(&mounted, "secrets")
            && mounted.to_yaml().contains("secretName: sweeper-webhook-tls")
    );
    let off = describe(&["--webhook-addr=0"]);
    assert!(
        !granted(&off, "secrets") && off.validating_webhooks.is_empty() && off.services.is_empty()
    );
    let error = operator.installation(&["--webhook-url=http://a"], "a", "b").unwrap_err();
    assert!(error.to_string().contains("--webhook-url"), "{error}");
}

#[tokio::test]
async fn the_debug_page_binds_loopback_unless_told_otherwise_and_gets_no_port_of_the_pod() {
    let bound = |text| {
        let flags =
            Flags::parse(&operator(), ["--debug-addr", text]).map_err(|it| it.to_string())?;
        Ok::<_, String>(flags.standard.debug_addr.unwrap().to_bind().map(|it| it.to_string()))
    };
    for text in ["8082", ":8082", "localhost:8082"] {
        assert_eq!(bound(text).unwrap().as_deref(), Some("127.0.0.1:8082"));
    }
    assert_eq!(bound("0.0.0.0:1").unwrap().as_deref(), Some("0.0.0.0:1"));
    assert_eq!(bound("0"), Ok(None));
    for text in ["70000", ":70000", "example.com:80", ""] {
        assert!(bound(text).unwrap_err().contains("--debug-addr"), "{text}");
    }

    let (with, without) = (pod(&["--debug-addr=8082"]), pod(&[]));
    assert_eq!(with["containers"][0]["args"][0], "--debug-addr=8082");
    assert_eq!(with["containers"][0]["ports"], without["containers"][0]["ports"]);
    let clash = operator().installation(&["--debug-addr=8081"], "a", "b").unwrap_err();
    assert!(clash.to_string().contains("--debug-addr: the port 8081"), "{clash}");
}

#[tokio::test]
async fn only_sharding_needs_more_than_the_leaders_lease() {
    let leases = |flag| {
        let args = format!("{flag} manifests -n tools --image a --explain");
        let printed = print(&operator(), &args).unwrap();
        let lines = printed.lines().filter(|it| it.contains("leases.coordination.k8s.io in tools"));
        let verbs = lines.filter_map(|it| it.split(' ').next());
        Vec::from_iter(std::collections::BTreeSet::from_iter(verbs)).join(" ")
    };
    assert_eq!(leases("--leader-elect"), "create");
    assert_eq!(leases("--shard"), "create delete get list update watch");
    assert_eq!(pod(&["--shard"])["containers"][0]["args"][0], "--shard");
}
