use std::fs;

use serde_json::Value;

use super::*;

fn yaml(name: &str) -> String {
    format!(
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata:\n  name: {name}\nspec:\n  group: é\n"
    )
}

fn object(name: &str) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": name },
        "spec": { "group": "é" },
    })
}

fn read(contents: impl AsRef<[u8]>) -> Result<Vec<Value>> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("crds.yaml");
    fs::write(&file, contents).unwrap();
    Ok(Crd::read(file)?.into_iter().map(|crd| crd.0.object).collect())
}

#[test]
fn every_way_of_saving_two_crds_reads_the_same() {
    let (a, b) = (yaml("a"), yaml("b"));
    let both = format!("{a}---\n{b}");
    let objects = [object("a"), object("b")];
    let bare = |name| json!({ "metadata": { "name": name, "uid": "1" }, "spec": { "group": "é" }, "status": {} });
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let forms: Vec<(&str, Vec<u8>)> = vec![
        ("documents", both.clone().into()),
        (
            "empty documents",
            format!("---\n---\n# none\n---\n{a}...\n---\nnull\n--- # b\n{b}---\n").into(),
        ),
        ("CRLF", both.replace('\n', "\r\n").into()),
        ("BOMs", format!("\u{feff}{a}---\n\u{feff}{b}").into()),
        ("UTF-16LE", utf16(&format!("\u{feff}{both}"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&format!("\u{feff}{both}"), u16::to_be_bytes)),
        ("UTF-16 without a BOM", utf16(&both, u16::to_le_bytes)),
        (
            "other kinds",
            format!("kind: Secret\n---\n{a}---\n- op: add\n---\nkind: AllowList\n---\n{b}").into(),
        ),
        ("repeats", format!("{both}---\n{a}").into()),
        ("JSON values", format!("\u{feff}{:#}\n{}", objects[0], objects[1]).into()),
        ("JSON documents", format!("{}\n---\n{}", objects[0], objects[1]).into()),
        ("JSON array", json!(objects).to_string().into()),
        (
            "List",
            json!({ "kind": "List", "items": [objects[0], { "kind": "Pod" }, objects[1]] })
                .to_string()
                .into(),
        ),
        (
            "typed list",
            json!({ "kind": "CustomResourceDefinitionList", "items": [bare("a"), bare("b")] })
                .to_string()
                .into(),
        ),
    ];
    for (form, bytes) in forms {
        assert_eq!(
            read(bytes).unwrap_or_else(|error| panic!("{form}: {error}")),
            objects,
            "{form}"
        );
    }
}

#[test]
fn plain_scalars_mean_what_they_do_to_kubectl() {
    let crds = read(yaml("a") + "  enum: [0644, 0o17, 0, 0.5, 10, yes, =, 2024-01-01]\n").unwrap();
    assert_eq!(crds[0]["spec"]["enum"], json!([420, 15, 0, 0.5, 10, true, "=", "2024-01-01"]));
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let a = yaml("a");
    let cases: Vec<(Vec<u8>, &str)> = vec![
        ("".into(), "found no CustomResourceDefinition"),
        ("kind: Pod".into(), "found no CustomResourceDefinition"),
        (format!("{a}  bad: [\n").into(), "line"),
        (format!("{a}spec: {{}}\n").into(), "duplicate"),
        (a.replace("/v1", "/v1beta1").into(), "apiextensions.k8s.io/v1beta1"),
        (a.replace("Definition", "Defintion").into(), "CustomResourceDefintion"),
        (a.replace("name:", "nome:").into(), "no metadata.name"),
        (format!("{a}---\n{}", a.replace('é', "e")).into(), "contradicts the CRD a"),
        (b"a: b\nc: \xe9\n".into(), "line 2 is not UTF-8"),
        ("[".repeat(100_000).into(), "not valid YAML"),
    ];
    for (bytes, cause) in cases {
        let message = read(bytes).unwrap_err().to_string();
        assert!(message.contains("crds.yaml") && message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn errors_do_not_quote_neighbouring_secrets() {
    let message =
        read("kind: Secret\nstringData:\n  password: hunter2\n bad: [\n").unwrap_err().to_string();
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn a_folder_gives_its_manifests_in_order_of_name() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, contents: &str| fs::write(folder.path().join(name), contents).unwrap();
    assert!(Crd::read(folder.path()).unwrap_err().to_string().contains("subfolders are not read"));
    assert!(Crd::read(folder.path().join("absent")).unwrap_err().to_string().contains("absent"));

    write("3.JSON", &object("c").to_string());
    write("2.yml", &yaml("b"));
    write("1.yaml", &yaml("a"));
    write("kustomization.yaml", "resources:\n- 1.yaml\n");
    write("README.md", "{ not: [yaml");
    write("._1.yaml", "\0\u{5}\u{16}\u{7}");
    fs::create_dir(folder.path().join("patches.yaml")).unwrap();
    let crds = Crd::read(folder.path()).unwrap();
    assert_eq!(crds.iter().map(Crd::name).collect::<Vec<_>>(), ["a", "b", "c"]);
}
