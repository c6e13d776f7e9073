use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_core::PartialObjectMeta;
use kubeloop_core::ObjectKey;
use kubeloop_store::{Ended, Event, Subscription};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::json;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use crate::*;

fn yaml(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: {value}\n")
}

fn value(object: &ConfigMap) -> &str {
    &object.data.as_ref().unwrap()["value"]
}

/// On the paused clock, which stands still while a folder is being read.
async fn settle() {
    sleep(Duration::from_secs(1)).await;
}

struct Fixture {
    root: TempDir,
    folder: Folder<ConfigMap>,
    changes: Subscription<ObjectKey, ConfigMap>,
}

impl Fixture {
    fn new() -> Self {
        Self::with(|path| Folder::builder(path))
    }

    fn with(builder: impl FnOnce(&Path) -> Builder<ConfigMap>) -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = builder(root.path()).start();
        Self { changes: folder.store().subscribe(), root, folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    async fn events(&mut self) -> Vec<String> {
        settle().await;
        let batch = self.changes.try_batch().into_iter().flat_map(Result::unwrap);
        let mut events = Vec::from_iter(batch.map(|(key, event)| match event {
            Event::Add { new, .. } => format!("add {key} {}", value(&new)),
            Event::Update { new, .. } => format!("update {key} {}", value(&new)),
            Event::Delete { .. } => format!("delete {key}"),
        }));
        events.sort();
        events
    }

    fn problems(&self) -> Vec<String> {
        let root = format!("{}{}", self.root.path().display(), std::path::MAIN_SEPARATOR);
        let problems = self.folder.problems().values().into_iter();
        problems.map(|problem| problem.to_string().replace(&root, "")).collect()
    }
}

const NONE: [&str; 0] = [];

#[tokio::test(start_paused = true)]
async fn only_differences_are_announced_and_an_object_can_move_between_files() {
    let mut it = Fixture::new();
    it.write("1.yaml", format!("{}---\n{}", yaml("a", "x"), yaml("b", "x")));
    assert_eq!(it.events().await, ["add a x", "add b x"]);
    // Of the same size, and within the same tick of a coarse clock.
    it.write("1.yaml", format!("{}---\n{}", yaml("a", "z"), yaml("b", "x")));
    assert_eq!(it.events().await, ["update a z"]);
    it.write("1.yaml", format!("# Moved.\n{}", yaml("a", "'z'")));
    it.write("2.YML", yaml("b", "x"));
    assert_eq!(it.events().await, NONE);
    fs::remove_file(it.path("1.yaml")).unwrap();
    it.write("2.YML", "[]");
    assert_eq!(it.events().await, ["delete a", "delete b"]);
    assert_eq!(it.problems(), NONE);
}

#[tokio::test(start_paused = true)]
async fn every_way_of_saving_two_objects_reads_the_same() {
    let both = format!("{}---\n{}", yaml("a", "é"), yaml("b", "é"));
    let bare = |name| json!({ "metadata": { "name": name }, "data": { "value": "é" } });
    let [a, b] = ["a", "b"].map(|name| {
        let mut object = bare(name);
        (object["apiVersion"], object["kind"]) = ("v1".into(), "ConfigMap".into());
        object
    });
    let list =
        |kind, items| json!({ "apiVersion": "v1", "kind": kind, "items": items }).to_string();
    let forms: [Vec<u8>; 7] = [
        format!("\u{feff}---\n{both}---\n").replace('\n', "\r\n").into(),
        format!("\u{feff}{both}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("{both}---\n{both}").into(),
        format!("{a:#}\n{b}").into(),
        json!([a, b]).to_string().into(),
        list("List", json!([a, b])).into(),
        list("ConfigMapList", json!([bare("a"), bare("b")])).into(),
    ];
    let mut it = Fixture::new();
    for ignored in
        [".a.yaml.swp", ".#a.yaml", "#a.yaml#", "a.yaml~", "a.yaml.tmp", "._a.yaml", "4913"]
    {
        it.write(ignored, "\0[");
    }
    it.write("a.yaml", &both);
    assert_eq!(it.events().await, ["add a é", "add b é"]);
    for form in forms {
        it.write("a.yaml", form);
        assert_eq!((it.events().await, it.problems()), (vec![], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_file_keeps_its_objects_and_is_named_with_its_line_but_no_value() {
    let second = |text: String| format!("{}---\n{text}", yaml("a", "new")).into_bytes();
    let b = || yaml("b", "hunter2");
    let cases = [
        (second(b() + " bad: [\n"), "a.yaml:14: it is not valid YAML or JSON"),
        (second(yaml("b", "[hunter2]")), "a.yaml:13: data.value: expected a string"),
        (
            second(b().replace("Map", "Mpa")),
            "a.yaml:9: expected v1 ConfigMap, but found `v1 ConfigMpa`",
        ),
        (second(b().replace("v1", "v2")), "a.yaml:8: expected v1 ConfigMap, but found `v2"),
        (second(b().replace("kind", "knid")), "a.yaml:8: an object needs an apiVersion and a kind"),
        (second(b().replace("name", "nome")), "a.yaml:11: an object needs a metadata.name"),
        (second(yaml("b", "80")), "a.yaml:13: data.value: expected a string; a number, or a word"),
        (second(b().replace("\ndata", "\ndtaa")), "a.yaml:13: dtaa: unknown field"),
        (
            second(b().replace("name: b", "name: b\n  managedFields:\n  - manger: hunter2")),
            "a.yaml:13: metadata.managedFields[0].manger: unknown field",
        ),
        (
            (b() + &b()).into(),
            "a.yaml:7: it is not valid YAML or JSON: duplicate key `apiVersion` at line 7; if a new",
        ),
        ("---\n\n--- \r\n...\n".into(), "a.yaml: it is empty"),
        (second(yaml("a", "hunter2")), "a.yaml:8: a is defined twice"),
        (second("hunter2".into()), "a.yaml:8: expected a Kubernetes object"),
        ("\u{feff}\r\n".into(), "a.yaml: it is empty"),
        (b"a: hunter2\nb: \xe9".into(), "a.yaml:2: line 2 is not UTF-8"),
    ];
    let mut it = Fixture::new();
    it.write("a.yaml", yaml("a", "old"));
    assert_eq!(it.events().await, ["add a old"]);
    for (n, (bytes, expected)) in cases.into_iter().enumerate() {
        it.write("a.yaml", bytes);
        it.write("other.yaml", yaml(&format!("c{n}"), "x"));
        assert!(it.events().await.iter().all(|event| event.contains(" c")), "{expected}");
        assert!(it.folder.store().get(&ObjectKey::cluster(&format!("c{n}"))).is_some());
        let [problem] = &it.problems()[..] else { panic!("no one problem for {expected}") };
        assert!(problem.starts_with(expected) && !problem.contains("hunter2"), "{problem}");
        assert!(it.folder.wait_synced().await.is_err());
    }
    it.write("a.yaml", yaml("a", "new"));
    assert_eq!((it.events().await, it.problems()), (vec!["update a new".into()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn other_kinds_can_be_skipped_but_not_another_version_of_this_one() {
    let mut it = Fixture::with(|path| Folder::builder(path).skip_other_kinds());
    let others =
        [yaml("b", "x").replace("ConfigMap", "Secret"), yaml("c", "x").replace("v1", "a.io/v1")];
    it.write("1.yaml", others.join("---\n") + "---\n" + &yaml("a", "x"));
    it.write("2.yaml", yaml("d", "x").replace("v1", "v2"));
    assert_eq!(it.events().await, ["add a x"]);
    assert_eq!(it.problems(), ["2.yaml:1: expected v1 ConfigMap, but found `v2 ConfigMap`"]);
}

#[tokio::test(start_paused = true)]
async fn unknown_fields_can_be_allowed_and_a_type_that_takes_any_has_none() {
    let mut it = Fixture::with(|path| Folder::builder(path).allow_unknown_fields());
    let metadata = Folder::<PartialObjectMeta<ConfigMap>>::builder(it.root.path()).start();
    it.write("a.yaml", yaml("a", "x") + "newer: true\n");
    assert_eq!((it.events().await, it.problems()), (vec!["add a x".into()], vec![]));
    assert_eq!((metadata.store().len(), metadata.problems().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_first_file_wins_a_key_and_the_next_takes_over() {
    let mut it = Fixture::new();
    it.write("1.yaml", yaml("a", "first"));
    it.write("2.yaml", format!("\n\n{}", yaml("a", "second")));
    it.write("3.yaml", yaml("a", "first"));
    assert_eq!(it.events().await, ["add a first"]);
    assert_eq!(it.problems(), ["2.yaml:3: a is ignored, because 1.yaml defines it"]);
    ["1.yaml", "3.yaml"].iter().for_each(|name| fs::remove_file(it.path(name)).unwrap());
    assert_eq!((it.events().await, it.problems()), (vec!["update a second".into()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_missing_folder_is_waited_for_and_never_taken_for_an_empty_one() {
    let mut it = Fixture::with(|path| Folder::builder(path.join("later")));
    assert_eq!(it.folder.wait_synced().await.unwrap_err().path(), it.path("later"));
    assert!(!it.folder.store().is_synced());
    fs::create_dir(it.path("later")).unwrap();
    it.write("later/a.yaml", yaml("a", "x"));
    assert_eq!((it.events().await, it.problems()), (vec!["add a x".into()], vec![]));

    fs::rename(it.path("later"), it.path("away")).unwrap();
    assert_eq!((it.events().await, it.problems().len()), (vec![], 1));
    fs::rename(it.path("away"), it.path("later")).unwrap();
    assert_eq!((it.events().await, it.problems()), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_problem_is_kept_and_counted_until_it_is_mended_also_while_its_folder_is_away() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let count = async || {
        settle().await;
        let page = recorder.handle().render();
        let series = r#"kubeloop_file_problems{kind="v1 ConfigMap",folder=""#;
        let line = page.lines().find(|line| line.starts_with(series)).expect(&page);
        line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()
    };
    let it = Fixture::with(|path| Folder::builder(path.join("in")));
    fs::create_dir(it.path("in")).unwrap();
    assert_eq!(count().await, 0);
    ["in/a.yaml", "in/b.yaml"].iter().for_each(|name| it.write(name, "["));
    assert_eq!(count().await, 2);
    fs::rename(it.path("in"), it.path("away")).unwrap();
    assert_eq!((count().await, it.problems().len()), (3, 3));
    it.write("away/a.yaml", "[]");
    fs::rename(it.path("away"), it.path("in")).unwrap();
    assert_eq!((count().await, it.folder.problems().keys()), (1, vec![it.path("in/b.yaml")]));
    drop((it.folder, it.changes));
    assert_eq!(count().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_file_is_not_read_while_it_grows_but_one_that_never_rests_is() {
    let mut it = Fixture::new();
    it.write("a.yaml", yaml("a", "x"));
    assert_eq!(it.events().await, ["add a x"]);
    let start = Instant::now();
    while it.changes.backlog() == 0 {
        it.write("a.yaml", yaml("a", &"z".repeat(2 + start.elapsed().as_millis() as usize)));
        sleep(Duration::from_millis(100)).await;
        assert!(start.elapsed() < Duration::from_secs(3));
    }
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn files_and_folders_beyond_the_limits_are_problems() {
    let mut it = Fixture::new();
    it.write("a.yaml", yaml("a", "x"));
    assert_eq!(it.events().await, ["add a x"]);
    let grow = |path, len| fs::File::create(path).unwrap().set_len(len).unwrap();
    grow(it.path("a.yaml"), 1 << 30);
    assert_eq!(it.events().await, NONE);
    assert_eq!(it.problems(), ["a.yaml: it is larger than 64 MiB"]);
    (0..5).for_each(|n| grow(it.path(&format!("{n}.yaml")), 60 << 20));
    assert_eq!(it.events().await, NONE);
    assert!(it.problems().iter().any(|it| it.ends_with("its files have more than 256 MiB")));
    (0..10_000).for_each(|n| it.write(&format!("{n}.yaml"), ""));
    assert_eq!(it.events().await, NONE);
    assert!(it.problems().iter().any(|it| it.ends_with("it has more than 10000 files")));
}

#[tokio::test(start_paused = true)]
async fn it_stops_with_the_last_handle_of_either_store() {
    let Fixture { root: _root, folder, changes } = Fixture::new();
    let (weak, problems) = (folder.store().downgrade(), folder.problems());
    drop((folder, changes));
    settle().await;
    assert!(!weak.has_ended());
    drop(problems);
    assert_eq!(timeout(Duration::from_secs(1), weak.ended()).await, Ok(Ended::Stopped));
}

#[cfg(unix)]
mod links {
    use std::os::unix::{fs::symlink, net::UnixListener};

    use super::*;

    /// Updates a volume as the kubelet does.
    fn mount(root: &Path, version: usize, files: &[(String, String)]) {
        let data = format!("..{version}");
        fs::create_dir(root.join(&data)).unwrap();
        files.iter().for_each(|(name, text)| fs::write(root.join(&data).join(name), text).unwrap());
        let old = fs::read_link(root.join("..data")).map(|old| root.join(old));
        symlink(&data, root.join("..data_tmp")).unwrap();
        fs::rename(root.join("..data_tmp"), root.join("..data")).unwrap();
        for (name, _) in files.iter().filter(|(name, _)| !root.join(name).is_symlink()) {
            symlink(Path::new("..data").join(name), root.join(name)).unwrap();
        }
        let Ok(old) = old else { return };
        for name in fs::read_dir(&old).unwrap().map(|entry| entry.unwrap().file_name()) {
            if !root.join(&name).exists() {
                fs::remove_file(root.join(name)).unwrap();
            }
        }
        fs::remove_dir_all(old).unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_swap_is_followed_also_for_a_single_file() {
        let file = |file: &str, name, value| (file.to_owned(), yaml(name, value));
        let mut it = Fixture::new();
        let single = Folder::<ConfigMap>::builder(it.path("1.yaml")).start().store();
        mount(it.root.path(), 0, &[file("1.yaml", "a", "x"), file("2.yaml", "b", "x")]);
        assert_eq!(it.events().await, ["add a x", "add b x"]);
        mount(it.root.path(), 1, &[file("1.yaml", "a", "z"), file("3.yaml", "b", "x")]);
        assert_eq!((it.events().await, it.problems()), (vec!["update a z".into()], vec![]));
        assert_eq!(Vec::from_iter(single.values().iter().map(|it| value(it))), ["z"]);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 3)]
    async fn thousands_of_objects_change_in_one_step_at_each_swap() {
        const FILES: usize = 20;
        const EACH: usize = 100;
        let files = |version: usize| {
            Vec::from_iter((0..FILES).map(|file| {
                let objects =
                    (0..EACH).map(|n| yaml(&format!("o{file}-{n}"), &format!("v{version}")));
                (format!("{file}.yaml"), Vec::from_iter(objects).join("---\n"))
            }))
        };
        let mut it = Fixture::with(|path| {
            mount(path, 0, &files(0));
            Folder::builder(path).poll_interval(Duration::from_millis(5))
        });
        // The second swap of each pair lands while the first is being read.
        for version in [2, 4] {
            mount(it.root.path(), version - 1, &files(version - 1));
            sleep(Duration::from_millis(40)).await;
            mount(it.root.path(), version, &files(version));
            loop {
                let batch = timeout(Duration::from_secs(120), it.changes.next_batch()).await;
                assert_eq!(batch.unwrap().unwrap().len() % (FILES * EACH), 0);
                let objects = it.folder.store().values();
                assert!(objects.iter().all(|object| value(object) == value(&objects[0])));
                if value(&objects[0]) == format!("v{version}") {
                    break;
                }
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_dangling_link_or_a_special_file_is_a_problem_and_keeps_its_objects() {
        let mut it = Fixture::new();
        it.write("target", yaml("a", "x"));
        symlink("target", it.path("a.yaml")).unwrap();
        assert_eq!(it.events().await, ["add a x"]);
        fs::remove_file(it.path("target")).unwrap();
        assert_eq!((it.events().await, it.problems().len()), (vec![], 1));
        let _socket = UnixListener::bind(it.path("target")).unwrap();
        assert_eq!(it.events().await, NONE);
        assert_eq!(it.problems(), ["a.yaml: it is not a regular file"]);
    }
}
