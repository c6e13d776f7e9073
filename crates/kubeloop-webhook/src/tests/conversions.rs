use super::*;

/// The `response` to a review.
async fn review(wanted: &str, objects: &[Value]) -> Value {
    let request = json!({ "uid": "1", "desiredAPIVersion": format!("example.com/{wanted}"), "objects": objects });
    let body = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request });
    match conversion::review(&[disks().versions], body.to_string().into(), 1 << 20).await {
        endpoint::Answer::Review(_, answer) => answer.parse::<Value>().unwrap()["response"].take(),
        _ => panic!("it was not taken for a review"),
    }
}

#[tokio::test]
async fn a_mixed_list_keeps_its_order_and_its_metadata() {
    let mut zoned = disk("v2", json!({ "gibibytes": 2, "zone": "z" }));
    zoned["metadata"]["fromALaterServer"] = json!(1);
    let untouched = disk("v1", json!({ "size": "panic", "unknown": 1 }));
    let response =
        review("v1", &[zoned.clone(), untouched.clone(), disk("v3", json!({ "mebibytes": 3072 }))])
            .await;

    let mut stashed = disk("v1", json!({ "size": "2" }));
    stashed["metadata"]["fromALaterServer"] = json!(1);
    stashed["metadata"]["annotations"] = json!({ ZONE: "z" });
    let converted = json!([stashed, untouched, disk("v1", json!({ "size": "3" }))]);
    assert_eq!(
        response,
        json!({ "uid": "1", "result": { "status": "Success" }, "convertedObjects": converted })
    );
    assert_eq!(review("v2", &[stashed]).await["convertedObjects"], json!([zoned]));
}

#[tokio::test]
async fn what_an_apply_has_taken_out_of_an_object_is_not_missed() {
    let without_spec = |version| {
        let mut object = disk(version, Value::Null);
        object.as_object_mut().unwrap().remove("spec");
        object
    };
    let converted = review("v1", &[without_spec("v2"), disk("v2", json!({}))]).await;
    assert_eq!(
        converted["convertedObjects"],
        json!([without_spec("v1"), disk("v1", json!({ "size": "0" }))])
    );
}

#[tokio::test]
async fn a_failure_names_the_object_and_converts_nothing() {
    for (bad, problem) in [
        (disk("v1", json!({ "size": "huge" })), "huge is no size"),
        (disk("v1", json!({ "size": "panic" })), "panicked"),
        (disk("v1", json!({ "size": 5 })), "spec.size: expected a string"),
        (disk("v9", json!({})), "no converter"),
    ] {
        let response = review("v2", &[disk("v1", json!({ "size": "1" })), bad]).await;
        let message = response["result"]["message"].as_str().unwrap();
        assert!(
            message.contains(r#"Disk "b/a" from example.com/v"#) && message.contains(problem),
            "{message}"
        );
        assert_eq!(
            (&response["result"]["status"], &response["convertedObjects"]),
            (&json!("Failure"), &json!([]))
        );
    }
}

#[test]
fn a_round_trip_names_what_is_lost() {
    disks().check_round_trip(&disk("v2", json!({ "gibibytes": 1 }))).unwrap();
    let zoned = disk("v2", json!({ "gibibytes": 1, "zone": "z" }));
    assert_eq!(disks().convert::<v3::Disk>(&zoned).unwrap().spec.mebibytes, 1024);
    assert_eq!(
        disks().check_round_trip(&zoned).unwrap_err().to_string(),
        "a round trip from example.com/v2 through example.com/v3 changes /spec/zone"
    );
}

#[test]
fn a_converter_cannot_edit_labels_in_vain_or_refuse_zero_values() {
    let conversion = |relabel: bool| {
        Conversion::hub().spoke(
            move |old: v1::Disk, _| {
                let spec = v2::DiskSpec { gibibytes: old.spec.size.parse()?, zone: None };
                let mut new = v2::Disk { metadata: old.metadata, spec };
                new.metadata.labels.iter_mut().for_each(|it| it.retain(|_, _| !relabel));
                Ok(new)
            },
            |new, _| Ok(v1::Disk::new("", v1::DiskSpec { size: new.spec.gibibytes.to_string() })),
        )
    };
    for (relabel, named) in [(true, "`EditableMetadata` argument"), (false, "zero values")] {
        let error = conversion(relabel).check_round_trip(&disk("v1", json!({ "size": "1" })));
        assert!(error.as_ref().unwrap_err().to_string().contains(named), "{error:?}");
    }
}
