//! A ready replica's webhooks admit good writes and refuse bad ones, whichever certificate is current.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail};

use crate::clock::Time;

/// A rotation leaves a replica 25 s to follow. With a doubling, jittered backoff, one that was out
/// of reach for a third of that can be too late.
const TOO_LONG_AWAY: Duration = Duration::from_secs(8);
const RECENT: Duration = Duration::from_secs(40);
/// After etcd's restart, the API server can take longer to learn of a CA than the replicas wait.
const ETCD_RECOVERY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Calls {
    /// A digest of each that the Secret has held.
    pub(crate) certificates: HashSet<u64>,
    pub(crate) authorities: HashSet<u64>,
    disturbances: Vec<Disturbance>,
    right: u64,
    excused: u64,
}

/// A write that was sent through one replica's webhooks.
pub(crate) struct Call {
    pub(crate) replica: usize,
    pub(crate) is_good: bool,
    pub(crate) answer: Answer,
    pub(crate) at: Time,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Answer {
    Admitted {
        is_stamped: bool,
    },
    Denied,
    /// The API server did not accept the replica's certificate.
    Untrusted(String),
    /// The call failed in another way.
    Failed(String),
    /// The API server is down, or has yet to start admission.
    NotAsked,
}

/// A time in which one replica, or else each, could not use the server.
struct Disturbance {
    replica: Option<usize>,
    is_etcd: bool,
    from: Time,
    to: Time,
}

impl Answer {
    pub(crate) fn of_refusal(message: &str) -> Self {
        match () {
            () if message.contains("denied the request") => Self::Denied,
            () if !message.contains("webhook") => Self::NotAsked,
            () if message.contains("x509") => Self::Untrusted(message.into()),
            () => Self::Failed(message.into()),
        }
    }
}

impl Call {
    pub(crate) fn is_right(&self) -> bool {
        self.answer
            == if self.is_good { Answer::Admitted { is_stamped: true } } else { Answer::Denied }
    }
}

impl Calls {
    /// Returns its number.
    pub(crate) fn disturbance(
        &mut self,
        replica: Option<usize>,
        is_etcd: bool,
        from: Time,
    ) -> usize {
        self.disturbances.push(Disturbance { replica, is_etcd, from, to: Time::MAX });
        self.disturbances.len() - 1
    }

    pub(crate) fn disturbance_ended(&mut self, number: usize, at: Time) {
        self.disturbances[number].to = at;
    }

    pub(super) fn judge(&mut self, call: &Call) -> Result<()> {
        match &call.answer {
            _ if call.is_right() => self.right += 1,
            Answer::NotAsked => {}
            Answer::Untrusted(_) if self.may_lag(call) => self.excused += 1,
            answer => bail!("a {} write got {answer:?}", if call.is_good { "good" } else { "bad" }),
        }
        Ok(())
    }

    fn may_lag(&self, &Call { replica, at, .. }: &Call) -> bool {
        let own =
            || self.disturbances.iter().filter(|it| it.replica.is_none_or(|it| it == replica));
        let away =
            own().map(|it| it.to.min(at).saturating_sub(it.from.max(at.saturating_sub(RECENT))));
        away.sum::<Duration>() >= TOO_LONG_AWAY
            || own().any(|it| it.is_etcd && at.saturating_sub(it.to) < ETCD_RECOVERY)
    }

    pub(super) fn print(&self) {
        let (certificates, authorities) = (self.certificates.len(), self.authorities.len());
        println!(
            "{:>9}  writes rightly admitted or refused, under {certificates} certificates and {authorities} CAs",
            self.right
        );
        println!("{:>13}  more failed on a certificate after a long outage", self.excused);
    }
}
