//! Which view a query string asks for, and the link to each.
//!
//! Every link is a query string alone, so the page also works below a proxy's prefix.

use kubeloop_manager::inspection::{KeyQuery, KeyState};

pub(crate) const PAGE_SIZE: usize = 100;

pub(crate) enum View {
    Overview,
    Keys(KeyList),
    Key { controller: String, key: String },
}

/// One controller's keys, or without a controller, a search of all.
#[derive(Clone, Default)]
pub(crate) struct KeyList {
    pub(crate) controller: Option<String>,
    pub(crate) search: String,
    pub(crate) filter: Option<Filter>,
    /// From 0; in a link, from 1.
    pub(crate) page: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Filter {
    Failing,
    Running,
    Waiting,
    Delayed,
    Idle,
}

impl View {
    pub(crate) fn parse(query: &str) -> Result<Self, &'static str> {
        let (mut list, mut key, mut is_list) = (KeyList::default(), None, false);
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "controller" => list.controller = Some(value.into()),
                "key" => key = Some(value.into()),
                "q" => list.search = value.trim().into(),
                "state" => {
                    let filter = Filter::ALL.into_iter().find(|it| it.name() == value);
                    let problem = "`state` must be failing, running, waiting, delayed or idle\n";
                    list.filter = Some(filter.ok_or(problem)?);
                }
                "page" => {
                    let page = value.parse().ok().and_then(|page: usize| page.checked_sub(1));
                    list.page = page.ok_or("`page` must be a number from 1\n")?;
                }
                _ => continue,
            }
            is_list = true;
        }
        match (key, list.controller.clone()) {
            (Some(key), Some(controller)) => Ok(Self::Key { controller, key }),
            (Some(_), None) => Err("`key` needs `controller`\n"),
            (None, _) => Ok(if is_list { Self::Keys(list) } else { Self::Overview }),
        }
    }

    pub(crate) fn link(&self) -> String {
        match self {
            Self::Overview => "?".into(),
            Self::Keys(list) => list.link(),
            Self::Key { controller, key } => key_link(controller, key),
        }
    }
}

impl KeyList {
    pub(crate) fn of(controller: &str, filter: Option<Filter>) -> Self {
        Self { controller: Some(controller.into()), filter, ..Self::default() }
    }

    pub(crate) fn skipped(&self) -> usize {
        self.page.saturating_mul(PAGE_SIZE)
    }

    pub(crate) fn query(&self) -> KeyQuery {
        let query = KeyQuery::default().containing(&self.search).page(self.skipped(), PAGE_SIZE);
        let query = self.controller.iter().fold(query, |query, name| query.controller(name));
        match self.filter {
            None => query,
            Some(Filter::Failing) => query.failing(),
            Some(Filter::Running) => query.state(KeyState::Running),
            Some(Filter::Waiting) => query.state(KeyState::Waiting),
            Some(Filter::Delayed) => query.state(KeyState::Delayed),
            Some(Filter::Idle) => query.state(KeyState::Idle),
        }
    }

    pub(crate) fn link(&self) -> String {
        let page = (self.page + 1).to_string();
        let has_search = self.controller.is_none() || !self.search.is_empty();
        link([
            ("controller", self.controller.as_deref()),
            ("q", has_search.then_some(&self.search)),
            ("state", self.filter.map(Filter::name)),
            ("page", (self.page > 0).then_some(&page)),
        ])
    }
}

impl Filter {
    const ALL: [Self; 5] = [Self::Failing, Self::Running, Self::Waiting, Self::Delayed, Self::Idle];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Delayed => "delayed",
            Self::Idle => "idle",
        }
    }
}

pub(crate) fn controller_link(controller: &str) -> String {
    KeyList::of(controller, None).link()
}

pub(crate) fn key_link(controller: &str, key: &str) -> String {
    link([("controller", Some(controller)), ("key", Some(key))])
}

fn link<const N: usize>(pairs: [(&str, Option<&str>); N]) -> String {
    let given = pairs.into_iter().filter_map(|(name, value)| Some((name, value?)));
    form_urlencoded::Serializer::for_suffix(String::from("?"), 1).extend_pairs(given).finish()
}
