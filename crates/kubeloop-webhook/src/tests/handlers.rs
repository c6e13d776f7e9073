use k8s_openapi::api::authentication::v1::UserInfo;

use super::*;

fn sized(gibibytes: i32) -> Value {
    disk("v2", json!({ "gibibytes": gibibytes, "unknown": true }))
}

#[tokio::test]
async fn each_handler_of_a_chain_sees_what_the_ones_before_it_did() {
    let double = || {
        Hook::mutator(async |mut disk: v2::Disk, review| {
            review.warn(format!("was\n{}", disk.spec.gibibytes));
            disk.spec.gibibytes *= 2;
            Ok(disk)
        })
    };
    let limit =
        Hook::raw_validator("/unused", async |disk, _| match disk["spec"]["gibibytes"].as_u64() {
            Some(..10) => Ok(()),
            _ => Err(Rejection::forbidden("too large")),
        });
    let chain = double().then(double()).then(limit);

    let outcome = Trial::create(&sized(2)).run(&chain).await;
    assert_eq!(outcome.result.unwrap(), sized(8));
    assert_eq!(outcome.warnings, ["was 2", "was 4"]);
    let outcome = Trial::create(&sized(3)).run(&chain).await;
    assert_eq!((outcome.result.unwrap_err().code(), outcome.warnings.len()), (403, 2));
}

#[tokio::test]
async fn a_handler_reads_the_request_and_gets_an_undecodable_old_object_as_a_value() {
    let describe = |review: Review<v2::Disk>| {
        let old = review
            .old()
            .map(|old| old.map(|it| it.spec.gibibytes).map_err(|it| it.path().to_owned()));
        let (user, subresource) = (review.user().username.as_deref(), review.subresource());
        let (operation, options) = (review.operation(), review.options());
        review.warn(format!(
            "{operation:?} {old:?} {user:?} {subresource:?} {options} {}",
            review.is_dry_run()
        ));
        std::future::ready(Ok(()))
    };
    let hook =
        Hook::validator(move |_, review| describe(review)).then(Hook::delete_validator(describe));
    let ada = UserInfo { username: Some("ada".into()), ..UserInfo::default() };
    for (trial, seen) in [
        (Trial::create(&sized(1)).user(ada).dry_run(), r#"Create None Some("ada") None null true"#),
        (
            Trial::update(&sized(-1), &sized(1)).subresource("status"),
            r#"Update Some(Err("spec.gibibytes")) None Some("status") null false"#,
        ),
        (Trial::delete(&sized(2)).options(json!({})), "Delete Some(Ok(2)) None None {} false"),
    ] {
        let outcome = trial.run(&hook).await;
        assert!(outcome.result.is_ok());
        assert_eq!(outcome.warnings, [seen]);
    }
}

#[tokio::test]
async fn an_object_that_does_not_fit_is_denied_and_everything_else_that_goes_wrong_is_a_failure() {
    let mistyped = disk("v2", json!({ "gibibytes": "hunter2" }));
    let denial = Trial::create(&mistyped).run(&allow()).await.result.unwrap_err();
    assert_eq!(
        format!("{denial:?}"),
        "Rejection(422: spec.gibibytes: Invalid value: expected u32)"
    );

    let fails = Hook::validator(async |_: v2::Disk, _| Ok("x".parse::<u8>().map(drop)?));
    let panics = Hook::mutator(async |_: v2::Disk, _| panic!("as asked"));
    let other_version = disk("v1", json!({ "gibibytes": 1 }));
    for (hook, object, named) in [
        (fails, sized(1), "invalid digit"),
        (panics, sized(1), "panicked"),
        (allow(), other_version, "example.com/v1 Disk"),
    ] {
        let failure = Trial::create(&object).run(&hook).await.result.unwrap_err();
        assert!(failure.code() == 500 && failure.to_string().contains(named), "{failure:?}");
    }
}

#[tokio::test]
async fn only_the_bare_removal_of_finalizers_from_a_deleting_object_skips_the_handlers() {
    let refuse = Hook::validator(async |_: v2::Disk, _| Err(Rejection::forbidden("no")));
    let object = |size, finalizers: &[&str], is_deleting: bool| {
        let mut object = sized(size);
        object["metadata"]["finalizers"] = json!(finalizers);
        object["metadata"]["managedFields"] = json!([{ "manager": finalizers.concat() }]);
        object["metadata"]["deletionTimestamp"] =
            json!(is_deleting.then_some("2026-01-01T00:00:00Z"));
        object
    };
    let held = object(1, &["a", "b"], true);
    for (old, new, is_admitted) in [
        (held.clone(), object(1, &["b"], true), true),
        (object(-1, &["a"], true), object(-1, &[], true), true),
        (held.clone(), held.clone(), false),
        (held.clone(), object(2, &["b"], true), false),
        (held.clone(), object(1, &["c"], true), false),
        (object(1, &["a"], false), object(1, &[], false), false),
    ] {
        assert_eq!(
            Trial::update(&old, &new).run(&refuse).await.result.is_ok(),
            is_admitted,
            "{new}"
        );
    }
    let strict = refuse.review_finalizer_removal(true);
    assert!(Trial::update(&held, &object(1, &[], true)).run(&strict).await.result.is_err());
}
