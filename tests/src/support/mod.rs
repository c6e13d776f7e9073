//! Set-up that the tests share.
//!
//! A test starts with `let env = Env::new().await;`, which gives it a client and a namespace of its
//! own on the shared control plane. Only a test that restarts or reconfigures the servers starts
//! its own, with `own_plane().start()`.

mod env;
mod example;
mod install;
mod log;
mod wait;
mod widget;

pub(crate) use env::{Env, config_map, own_plane, shared_plane, unique};
pub(crate) use example::Example;
pub(crate) use install::{install_example, kubectl, printed, strict_plane};
pub(crate) use log::Log;
pub(crate) use wait::{PATIENCE, eventually, eventually_eq, eventually_some, within};
pub(crate) use widget::{Widget, WidgetKind};
