use std::fs;

use crate::*;

fn text(contents: impl AsRef<[u8]>) -> Result<Text, Problem> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.yaml");
    fs::write(&file, contents).unwrap();
    Text::read(&file)
}

#[test]
fn the_second_documents_port_is_found_on_its_line() {
    let cases = [
        ("a: 1\n---\n# none\n---\nnull\n---\nx: {y: 1}\nx.y:\n- {}\n- port: 80\n", 10),
        ("a: 1\r\n---\r\n80: yes\r\nx.y: [{},\r\n  {port: 1.5}]\r\n", 5),
        ("{\"a\": 1}\nnull\n{\n\t\"x.y\": [{}, {\n\t\t\"port\": null\n}]}", 5),
        ("{}\n---\n{\"x.y\": [{},\n {\"without\": 1}]}", 4),
    ];
    for (contents, line) in cases {
        let text = text(contents).unwrap();
        let outlines = text.outlines();
        assert_eq!((text.documents().unwrap().len(), outlines.len()), (2, 2), "{contents}");
        assert_eq!(outlines[1].line("x.y[1].port"), Some(line), "{contents}");
        assert_eq!(outlines[1].field("x.y").element(1).line("port"), Some(line), "{contents}");
    }
}

#[test]
fn a_problem_has_the_line_and_no_value() {
    let cases: [(&[u8], u64); 5] = [
        (b"a: hunter2\n b: [\n", 2),
        (b"a: hunter2\nb: 1\na: hunter2\n", 3),
        (b"a: hunter2\nb: \xe9\n", 2),
        (b"{\n\"a\": \"hunter2\"\n\"b\": 1}", 3),
        (b"a: 1\nb: !!int hunter2\n", 2),
    ];
    for (bytes, line) in cases {
        let problem = text(bytes).and_then(|text| text.documents()).unwrap_err().to_string();
        assert!(problem.contains(&format!("a.yaml:{line}: ")), "{problem}");
        assert!(!problem.contains("hunter2"), "{problem}");
    }
}

#[test]
fn a_token_that_looks_like_a_huge_number_is_not_quoted() {
    for contents in ["a: 1\ntoken: 4815e162342\n", "&x 4815e162342: 1\ntoken: *x\n"] {
        let problem = text(contents).unwrap().documents().unwrap_err();
        assert!(problem.line().is_some() && !problem.cause().contains("4815"), "{problem}");
    }
}
