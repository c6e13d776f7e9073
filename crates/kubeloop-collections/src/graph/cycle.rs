//! Finds out whether collections are behind because they wait for each other.

use foldhash::HashMap;

use super::Member;
use crate::task::Progress;

/// The positions of members that each read the next, the last of which reads the first.
pub(super) fn find(members: &[Member]) -> Option<Vec<usize>> {
    let behind = members.iter().enumerate().filter(|(_, it)| it.progress == Progress::Behind);
    let stores = behind.flat_map(|(at, it)| it.feeds.iter().map(move |feed| (feed.id(), at)));
    let positions = HashMap::from_iter(stores);

    // Depth first. Each member on the path has the stores that are still to be followed from it.
    let mut is_visited = vec![false; members.len()];
    let mut path = vec![(usize::MAX, Vec::from_iter(positions.keys().copied()))];
    // The oldest is tried first, so that one cycle is always named in the same way.
    path[0].1.sort_unstable_by(|a, b| b.cmp(a));
    while let Some((_, reads)) = path.last_mut() {
        let Some(id) = reads.pop() else {
            path.pop();
            continue;
        };
        let Some(&next) = positions.get(&id) else { continue };
        if !std::mem::replace(&mut is_visited[next], true) {
            path.push((next, members[next].node.reads()));
        } else if let Some(start) = path.iter().position(|(at, _)| *at == next) {
            return Some(path.drain(start..).map(|(at, _)| at).collect());
        }
    }
    None
}
