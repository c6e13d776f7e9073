//! Where Reports and the objects around them are, and which children a Report wants.
//!
//! Reports and groups have numbers, which decide their namespaces. A group is an Input that Reports
//! get, two more that they may list, and a Secret. Each namespace uses the same names for these.
//! A key is `namespace/name`.

use crate::kinds::ReportSpec;

/// The namespaces that come and go.
pub(crate) const TENANTS: [&str; 4] = ["tenant-0", "tenant-1", "tenant-2", "tenant-3"];
/// It has only children, and never leaves.
pub(crate) const SHARED: &str = "shared";
/// The operator serves the namespaces that have it.
pub(crate) const TENANT_LABEL: &str = "soak.example.com/served";
/// A list selects the Inputs on which it is the name of their group.
pub(crate) const GROUP_LABEL: &str = "soak.example.com/group";
/// On the Outputs that the driver has made, or taken from their owner.
pub(crate) const FOREIGN_LABEL: &str = "soak.example.com/foreign";
/// An annotation that affects no child, so only the journal shows whether a run saw it.
pub(crate) const NOTE: &str = "soak.example.com/note";

/// The first Reports and groups change all the time. The others are quiet.
pub(crate) const BUSY_REPORTS: usize = 16;
pub(crate) const BUSY_GROUPS: usize = 8;
const MAX_QUIET_GROUPS: usize = 100;

pub(crate) const COPIES: [&str; 3] = ["copy0", "copy1", "copy2"];
pub(crate) const REMOTE: &str = "remote";
/// The ends of the names of all children that a Report can want.
pub(crate) const PARTS: [&str; 6] = [COPIES[0], COPIES[1], COPIES[2], "input", "members", REMOTE];

/// Of a Report or a group.
pub(crate) fn namespace(number: usize) -> &'static str {
    TENANTS[number % TENANTS.len()]
}

pub(crate) fn split(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

pub(crate) fn report_key(report: usize) -> String {
    format!("{}/report-{report}", namespace(report))
}

/// From the name or the key of a Report or an Output.
pub(crate) fn report_of(key: &str) -> Option<usize> {
    split(key).1.strip_prefix("report-")?.split('.').next()?.parse().ok()
}

pub(crate) fn output_key(report: usize, part: &str) -> String {
    let namespace = if part.starts_with(REMOTE) { SHARED } else { namespace(report) };
    format!("{namespace}/report-{report}.{part}")
}

pub(crate) fn group_name(group: usize) -> String {
    format!("group-{}", group / TENANTS.len())
}

pub(crate) fn input_key(group: usize) -> String {
    format!("{}/{}", namespace(group), group_name(group))
}

pub(crate) fn member_keys(group: usize) -> [String; 2] {
    [0, 1].map(|member| format!("{}.member{member}", input_key(group)))
}

pub(crate) fn secret_key(group: usize) -> String {
    format!("{}.secret", input_key(group))
}

pub(crate) fn groups(objects: usize) -> usize {
    BUSY_GROUPS + (objects - BUSY_REPORTS).min(MAX_QUIET_GROUPS)
}

/// A quiet Report keeps its group.
pub(crate) fn quiet_group(report: usize) -> usize {
    BUSY_GROUPS + (report - BUSY_REPORTS) % MAX_QUIET_GROUPS
}

pub(crate) fn quiet_reports(group: usize, objects: usize) -> Vec<usize> {
    (BUSY_REPORTS + group - BUSY_GROUPS..objects).step_by(MAX_QUIET_GROUPS).collect()
}

/// The keys of a Report's children, given whether its get and its list find anything.
pub(crate) fn wanted(
    report: usize,
    spec: &ReportSpec,
    has_input: bool,
    has_members: bool,
) -> Vec<String> {
    let others = [has_input, spec.lists && has_members, spec.remote];
    let is_wanted = (0..COPIES.len()).map(|copy| copy < spec.copies).chain(others);
    PARTS.iter().zip(is_wanted).filter(|it| it.1).map(|it| output_key(report, it.0)).collect()
}
