//! Checks that the manual holds together: its links lead somewhere, its index has every page, its
//! Rust is compiled, and the tutorial's steps lead to its tested program.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::shell;

#[derive(Default)]
struct Page {
    /// Destinations in this repository.
    links: Vec<String>,
    anchors: BTreeSet<String>,
    has_rust: bool,
}

impl Page {
    fn read(path: &Path) -> Self {
        Self::parse(&fs::read_to_string(path).unwrap())
    }

    fn parse(markdown: &str) -> Self {
        let (mut page, mut heading) = (Self::default(), None::<String>);
        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. })
                    if !dest_url.contains("://") =>
                {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    page.has_rust |= language.starts_with("rust");
                }
                Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
                Event::Text(text) | Event::Code(text) => {
                    heading.iter_mut().for_each(|heading| heading.push_str(&text));
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.extend(heading.take().map(anchor)),
                _ => {}
            }
        }
        page
    }
}

/// As GitHub makes it.
fn anchor(heading: String) -> String {
    let kept = heading.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
    kept.to_lowercase().replace(' ', "-")
}

/// The file that `link` names, if it and the heading exist.
fn follow(from: &Path, link: &str) -> Option<PathBuf> {
    let (path, anchor) = link.split_once('#').map_or((link, None), |(a, b)| (a, Some(b)));
    let target = if path.is_empty() { from.into() } else { from.parent()?.join(path) };
    let target = target.canonicalize().ok()?;
    anchor.is_none_or(|anchor| Page::read(&target).anchors.contains(anchor)).then_some(target)
}

fn root() -> PathBuf {
    shell::root().canonicalize().unwrap()
}

fn pages_in(folders: &[&str]) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(|folder| fs::read_dir(root().join(folder)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

const MANUAL: [&str; 4] = ["docs", "docs/guides", "docs/reference", "docs/contributing"];

#[test]
fn a_link_to_a_missing_file_or_heading_leads_nowhere() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("page.md");
    let links = "[a](#without-operator) [b](page.md#gone) [c](gone.md) [d](https://example.com)";
    fs::write(&path, format!("# Without `Operator`?\n\n{links}")).unwrap();
    let links = Page::read(&path).links;
    let found = Vec::from_iter(links.iter().map(|link| follow(&path, link).is_some()));
    assert_eq!(found, [true, false, false]);
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for path in [pages_in(&MANUAL), pages_in(&[""])].concat() {
        let links = Page::read(&path).links.into_iter();
        let links = links.filter(|link| follow(&path, link).is_none());
        broken.extend(links.map(|link| format!("{}: {link}", path.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_has_every_page() {
    let index = root().join("docs/README.md");
    let links = Page::read(&index).links;
    let listed = BTreeSet::from_iter(links.iter().filter_map(|link| follow(&index, link)));
    let mut pages = pages_in(&MANUAL);
    pages.retain(|page| *page != index && !listed.contains(page));
    assert!(pages.is_empty(), "{pages:#?}");
}

#[test]
fn every_page_with_rust_is_compiled() {
    let list = fs::read_to_string(root().join("crates/kubeloop/src/manual.rs")).unwrap();
    let is_listed =
        |page: &Path| list.contains(&format!("{:?}", page.strip_prefix(root()).unwrap()));
    let mut pages = pages_in(&MANUAL);
    pages.retain(|page| Page::read(page).has_rust && !is_listed(page));
    assert!(pages.is_empty(), "{pages:#?}");
}

#[test]
fn the_tutorials_diffs_turn_the_template_into_its_program() {
    let read = |path: &str| fs::read_to_string(root().join("docs").join(path)).unwrap();
    let (tutorial, mut program) = (read("tutorial.md"), read("template/src/main.rs"));
    for block in tutorial.split("```diff\n").skip(1) {
        let diff = block.split("```").next().unwrap();
        let without = |sign| {
            let lines = diff.lines().filter(|line| !line.starts_with(sign));
            String::from_iter(lines.map(|line| format!("{}\n", line.get(1..).unwrap_or(""))))
        };
        let (before, after) = (without('+'), without('-'));
        assert_eq!(program.matches(&before).count(), 1, "{diff}");
        program = program.replace(&before, &after);
    }
    assert_eq!(program, read("tutorial/main.rs"));
}
