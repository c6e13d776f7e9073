//! The server's Reports, and what follows from them if the operator has done its work.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use kube::{Resource, ResourceExt, api::DynamicObject};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::{
    check::{Checker, Found, Rest},
    clock::Time,
    journal::{Contents, State, version},
    kinds::ReportSpec,
    layout::{self, FOREIGN_LABEL, GROUP_LABEL, PARTS},
};

/// Objects are by key.
pub(crate) struct Snapshot {
    pub(super) began: Time,
    /// The namespaces that have the label.
    pub(super) served: BTreeSet<String>,
    pub(crate) outputs: BTreeMap<String, DynamicObject>,
    pub(crate) reports: BTreeMap<String, DynamicObject>,
    pub(super) inputs: BTreeMap<String, DynamicObject>,
    pub(super) secrets: BTreeMap<String, DynamicObject>,
}

pub(crate) fn is_foreign(output: &DynamicObject) -> bool {
    output.labels().contains_key(FOREIGN_LABEL)
}

pub(crate) fn owner_uid(output: &DynamicObject) -> Option<&String> {
    output.labels().get("kubeloop/owner-uid")
}

impl Snapshot {
    /// Fails, saying why, unless the operator has nothing left to do and has missed no run.
    pub(crate) fn check_converged(&self, checker: &Mutex<Checker>) -> Result<()> {
        for (key, report) in self.reports.iter().filter(|(key, _)| self.is_served(key)) {
            let number = layout::report_of(key).context("a Report without a number")?;
            self.check_report(number, report, checker)
                .with_context(|| format!("the Report {key}"))?;
        }
        Ok(())
    }

    fn check_report(
        &self,
        number: usize,
        report: &DynamicObject,
        checker: &Mutex<Checker>,
    ) -> Result<()> {
        ensure!(report.meta().deletion_timestamp.is_none(), "it is still being deleted");
        let spec = ReportSpec::deserialize(&report.data["spec"])?;
        let input = self.inputs.get_key_value(&layout::input_key(spec.group));
        let members = layout::member_keys(spec.group);
        let members = members.iter().filter_map(|key| self.inputs.get_key_value(key));
        let members = Vec::from_iter(members.filter(|(key, it)| spec.lists && is_found(key, it)));
        let secret =
            self.secrets.get_key_value(&layout::secret_key(spec.group)).filter(|_| spec.secret);
        let wanted = layout::wanted(number, &spec, input.is_some(), !members.is_empty());
        let keys = PARTS.map(|part| layout::output_key(number, part));
        let children =
            Vec::from_iter(keys.iter().filter_map(|key| self.outputs.get_key_value(key)));

        let read = || input.iter().chain(&members).chain(&secret);
        let states = read().chain(&children).map(|&(key, it)| (key.clone(), State::of(it)));
        let mut expected = Contents::from_iter(states);
        expected.insert(layout::report_key(number), State::of_report(report));
        checker.lock().check_last_run(number, &expected)?;

        let found = Vec::from_iter(children.iter().map(|(key, _)| key.as_str()));
        ensure!(found == wanted, "its children are {found:?}, not {wanted:?}");
        let sum = u64::from(spec.value) + read().map(|(_, it)| value(it)).sum::<u64>();
        for (key, child) in children {
            ensure!(owner_uid(child) == report.meta().uid.as_ref(), "{key} is not its own");
            ensure!(child.data["spec"]["sum"] == sum, "{key} has the wrong sum");
        }
        let observed = &report.data["status"]["observedGeneration"];
        ensure!(*observed == json!(report.meta().generation), "its status is behind");
        Ok(())
    }

    fn is_served(&self, key: &str) -> bool {
        self.served.contains(layout::split(key).0)
    }

    /// What each replica's store of Inputs must hold.
    pub(crate) fn watched_inputs(&self) -> Contents {
        let watched = self.inputs.iter().filter(|(key, _)| self.is_served(key));
        watched.map(|(key, input)| (key.clone(), State::of(input))).collect()
    }

    pub(crate) fn rest(&self) -> Rest {
        let spec = |(key, report): (&String, &DynamicObject)| {
            let spec = ReportSpec::deserialize(&report.data["spec"]).ok();
            layout::report_of(key).zip(spec)
        };
        let found = |(key, output): (&String, &DynamicObject)| {
            let owner = owner_uid(output).filter(|_| !is_foreign(output)).cloned();
            let found = Found { key: key.clone(), version: version(output), owner };
            (output.uid().unwrap_or_default(), found)
        };
        let inputs = self.inputs.iter().filter(|(key, input)| is_found(key, input));
        Rest {
            began: self.began,
            specs: self.reports.iter().filter_map(spec).collect(),
            inputs: inputs.map(|(key, _)| key.clone()).collect(),
            outputs: self.outputs.iter().map(found).collect(),
        }
    }
}

/// Whether the get or the list that is meant for this Input finds it.
fn is_found(key: &str, input: &DynamicObject) -> bool {
    let group = layout::split(key).1.split_once('.').map(|(group, _)| group);
    group.is_none() || group == input.labels().get(GROUP_LABEL).map(String::as_str)
}

/// What an Input or a Secret adds to a sum.
fn value(object: &DynamicObject) -> u64 {
    let length =
        || ByteString::deserialize(&object.data["data"]["value"]).map_or(0, |it| it.0.len());
    object.data["spec"]["value"].as_u64().unwrap_or_else(|| length() as u64)
}
