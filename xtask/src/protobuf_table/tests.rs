use super::*;

/// The table's line for a message `M` with the given protobuf and Go fields.
fn line(proto_fields: &str, go_fields: &str) -> Result<String> {
    let proto = proto::parse(&format!("package k8s.x.v1;\nmessage M {{\n{proto_fields}\n}}"))?;
    let mut go = go::Declarations::default();
    go.add_file(&format!("/*\ntype M struct {{\n*/\ntype M struct {{\n{go_fields}\n}}"));
    let packages = BTreeMap::from([(proto.package.clone(), Package { proto, go })]);
    describe(&packages, ("k8s.x.v1", "M"), &mut Vec::new())
}

#[test]
fn go_declarations_decide_names_and_presence() {
    for (proto, declaration, json, expected) in [
        ("optional bool", "A bool", "b,omitempty", "b:bool?"),
        ("optional bool", "A *bool", "b,omitempty", "b:bool"),
        ("optional bool", "A *bool", "b", "b:bool!"),
        ("optional int32", "A int32", "b", "b:int32"),
        ("optional bytes", "A []byte", "b", "b:bytes!"),
        ("repeated string", "A []string", "b", "b:[]string!"),
        ("map<string, .k8s.y.v2.N>", "A Named", "b,omitempty", "b:{}y.v2.N"),
        ("optional N", "A N", "b,omitempty", "b:N"),
        ("optional N", "N", ",inline", ":N"),
        ("optional Time", "A Time", "b,omitempty,omitzero", "b:Time?"),
    ] {
        let go = format!("{declaration} `json:\"{json}\" protobuf:\"bytes,3,opt\"`");
        let line = line(&format!("{proto} a = 3;"), &go).unwrap();
        assert_eq!(line, format!("object x.v1.M 3:{expected}\n"));
    }
}

#[test]
fn what_the_table_cannot_express_is_refused() {
    let go = r#"A N `json:"a,omitzero" protobuf:"bytes,1,opt"`"#;
    let own_json = format!("{go}\n}}\nfunc (m *M) MarshalJSON() ([]byte, error) {{");
    for (proto, go, expected) in [
        ("", r#"A bool `json:"a"`"#, "no protobuf number"),
        ("", go, "not in protobuf"),
        ("optional bool a = 1;", "", "Go lacks field 1"),
        ("optional sint32 a = 1;", go, "sint32 is not supported"),
        ("optional N a = 1;", go, "omitzero"),
        ("optional bool a = 1;", &own_json, "JSON form is not known"),
        ("oneof a {", go, "cannot understand"),
    ] {
        let error = format!("{:#}", line(proto, go).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}
