use super::*;

#[derive(Debug, thiserror::Error)]
enum Wrapper {
    #[error("could not apply")]
    Source(#[source] Terminal),
    #[error("could not apply: {0}")]
    Quoting(#[source] Terminal),
    #[error(transparent)]
    Transparent(Terminal),
}

#[test]
fn an_error_stays_terminal_and_findable_however_it_is_wrapped() {
    let terminal = || Terminal::new(std::fmt::Error);
    let wrapped: [Error; 9] = [
        Error::terminal(std::fmt::Error).context("step"),
        Wrapper::Source(terminal()).into(),
        Wrapper::Transparent(terminal()).into(),
        Box::new(terminal()).into(),
        io::Error::other(terminal()).into(),
        anyhow::Error::new(terminal()).into(),
        anyhow::Error::new(terminal()).context("step").into(),
        BoxError::from(anyhow::Error::new(terminal())).into(),
        anyhow::Error::from_boxed(Error::terminal(std::fmt::Error).into_boxed()).into(),
    ];
    for (i, error) in wrapped.iter().enumerate() {
        assert!(error.is_terminal() && error.find::<std::fmt::Error>().is_some(), "case {i}");
    }
    assert!(!Error::from("terminal error").is_terminal());
}

#[test]
fn the_message_gives_each_cause_once() {
    for wrap in [Wrapper::Source, Wrapper::Quoting] {
        let error = Error::from(wrap(Terminal::new("bad port"))).context("web");
        assert_eq!(error.to_string(), "web: could not apply: terminal error: bad port");
    }
}

#[tokio::test(start_paused = true)]
async fn conflicts_are_retried_quietly_and_other_errors_are_logged_in_their_span() {
    let (output, _guard) = Output::capture();
    let exists = || io::Error::from(io::ErrorKind::AlreadyExists);
    let retried = Log::new();
    let log = retried.clone();
    let controller = Controller::from_fn("web", move |key, cx| {
        ready(match (key, cx.attempt()) {
            (0, 1) => Err(Error::conflict("stale")),
            (1, 1) => Err(Error::from(exists()).context("create")),
            (2, 1) => Err(anyhow::Error::new(exists()).into()),
            (3, 1) => Err("conflict".into()),
            _ => {
                log.push(key);
                Ok(Action::done())
            }
        })
    })
    .conflicts(move |error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == exists().kind())
    })
    .source(listing(0..4, secs(0)));
    controller.run_until(settle()).await.unwrap();

    assert_eq!(retried.take().len(), 4);
    let errors = output.errors();
    assert_eq!(errors.len(), 1, "{errors:#?}");
    assert!(
        errors[0].contains(r#"reconcile{controller=web key=3 attempt=1 trigger="widgets" id="#),
        "{errors:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_conflict_that_keeps_recurring_is_logged_as_an_error() {
    let (output, _guard) = Output::capture();
    let controller = Controller::from_fn("web", |key, cx| {
        ready(match (key, cx.attempt()) {
            (0, ..=11) | (1, ..=9) => Err(Error::conflict("stale")),
            (2, attempt @ ..=24) if attempt % 2 == 0 => Err(Error::conflict("stale")),
            (2, ..=24) => Ok(Action::requeue()),
            _ => Ok(Action::done()),
        })
    });
    controller.source(listing(0..3, secs(0))).run_until(settle()).await.unwrap();

    let errors = output.errors();
    assert_eq!(errors.len(), 2, "{errors:#?}");
    assert!(errors[0].contains("key=0 attempt=10") && errors[0].contains("stale"), "{errors:#?}");
}

#[test]
fn the_question_mark_converts_to_anyhow_and_back_and_to_a_box() {
    fn in_anyhow(error: Error) -> anyhow::Result<()> {
        Err(error)?
    }
    fn in_a_box(error: Error) -> Result<(), Box<dyn std::error::Error>> {
        Err(error)?
    }
    let converted = in_anyhow(Error::terminal("bad port").context("web")).unwrap_err();
    assert_eq!(format!("{converted:#}"), "web: terminal error: bad port");
    assert!(Error::from(converted).is_terminal());

    let back = Error::from(in_anyhow(std::fmt::Error.into()).unwrap_err().context("step"));
    assert!(back.find::<std::fmt::Error>().is_some() && !back.is_terminal());
    assert_eq!(back.to_string(), format!("step: {}", std::fmt::Error));
    assert!(in_a_box(std::fmt::Error.into()).unwrap_err().is::<std::fmt::Error>());
}
