use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::text::truncate;

/// The limit in the standard schema of a condition.
const MAX_MESSAGE: usize = 32768;

/// A condition without its transition time, which [`ConditionsExt::set_condition`] supplies.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewCondition(Condition);

impl NewCondition {
    /// `status` is `true`, `false`, or `None` for `Unknown`. `reason` is one CamelCase word.
    pub fn new(type_: &str, status: impl Into<Option<bool>>, reason: &str) -> Self {
        let status = status.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        Self(Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: String::new(),
            observed_generation: None,
            last_transition_time: Time(Timestamp::UNIX_EPOCH),
        })
    }

    /// Sets the explanation for people, cut to 32 KiB.
    pub fn message(self, message: impl AsRef<str>) -> Self {
        Self(Condition { message: truncate(message.as_ref(), MAX_MESSAGE), ..self.0 })
    }

    /// Sets the generation of the object that the condition describes.
    pub fn observed_generation(self, generation: impl Into<Option<i64>>) -> Self {
        Self(Condition { observed_generation: generation.into(), ..self.0 })
    }
}

/// Keeps a list of standard conditions, one of each type.
///
/// Inside [`modify_status`](crate::Objects::modify_status), setting a condition to what it already
/// is causes no write.
///
/// ```
/// use kubeloop_client::{ConditionsExt, NewCondition};
///
/// let mut conditions = Vec::new();
/// assert!(conditions.set_condition(NewCondition::new("Ready", true, "Running")));
/// assert!(!conditions.set_condition(NewCondition::new("Ready", true, "Running")));
/// assert!(conditions.is_condition_true("Ready"));
/// ```
pub trait ConditionsExt: sealed::Sealed {
    /// The condition of this type.
    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.all().iter().find(|condition| condition.type_ == type_)
    }

    /// Whether the condition of this type is there and `True`.
    fn is_condition_true(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }

    /// Adds a condition, or replaces the one of its type in place, and says whether that changed
    /// anything. The transition time moves only when the status does.
    fn set_condition(&mut self, condition: NewCondition) -> bool {
        let NewCondition(mut new) = condition;
        new.last_transition_time = match self.condition(&new.type_) {
            Some(old) if old.status == new.status => old.last_transition_time.clone(),
            // Whole seconds, as the server keeps it.
            _ => Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()),
        };
        let all = self.all_mut();
        match all.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) if *old == new => return false,
            Some(old) => *old = new,
            None => all.push(new),
        }
        true
    }

    /// Removes the condition of this type, and says whether there was one.
    fn remove_condition(&mut self, type_: &str) -> bool {
        let present = self.condition(type_).is_some();
        if present {
            self.all_mut().retain(|condition| condition.type_ != type_);
        }
        present
    }
}

impl ConditionsExt for Vec<Condition> {}
impl ConditionsExt for Option<Vec<Condition>> {}

mod sealed {
    use super::Condition;

    pub trait Sealed {
        fn all(&self) -> &[Condition];
        fn all_mut(&mut self) -> &mut Vec<Condition>;
    }

    impl Sealed for Vec<Condition> {
        fn all(&self) -> &[Condition] {
            self
        }

        fn all_mut(&mut self) -> &mut Vec<Condition> {
            self
        }
    }

    impl Sealed for Option<Vec<Condition>> {
        fn all(&self) -> &[Condition] {
            self.as_deref().unwrap_or_default()
        }

        fn all_mut(&mut self) -> &mut Vec<Condition> {
            self.get_or_insert_default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_status_moves_the_transition_time() {
        let mut conditions = Some(vec![NewCondition::new("Ready", false, "Waiting").0]);
        let time = |it: &Option<Vec<_>>| it.condition("Ready").unwrap().last_transition_time.0;

        let explained = NewCondition::new("Ready", false, "Stuck").message("é".repeat(20_000));
        assert!(conditions.set_condition(explained.clone().observed_generation(2)));
        assert!(!conditions.set_condition(explained.observed_generation(2)));
        assert_eq!(time(&conditions), Timestamp::UNIX_EPOCH);
        assert_eq!(conditions.condition("Ready").unwrap().message.len(), MAX_MESSAGE - 1);

        assert!(conditions.set_condition(NewCondition::new("Ready", None, "Lost")));
        assert!(time(&conditions) > Timestamp::UNIX_EPOCH);
        assert_eq!(conditions.condition("Ready").unwrap().status, "Unknown");
        assert!(conditions.remove_condition("Ready"));
        assert!(!conditions.remove_condition("Ready"));
    }
}
