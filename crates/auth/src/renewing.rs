//! A certificate of Keelson's own, issued afresh before it runs out.

use std::sync::Arc;

use keelson_api::Time;
use parking_lot::Mutex;

use crate::{KeyError, Validity};

type Issue<T> = Box<dyn Fn(Validity) -> Result<T, KeyError> + Send + Sync>;

/// It is checked when it is used, and not by a timer, so that a jump of the clock or a long suspension does no harm.
pub struct Renewing<T> {
    seconds: i64,
    issue: Issue<T>,
    held: Mutex<Option<(Validity, Arc<T>)>>,
}

impl<T> Renewing<T> {
    pub fn new(seconds: i64, issue: impl Fn(Validity) -> Result<T, KeyError> + Send + Sync + 'static) -> Self {
        Self { seconds, issue: Box::new(issue), held: Mutex::new(None) }
    }

    pub fn at(&self, now: Time) -> Result<Arc<T>, KeyError> {
        let mut held = self.held.lock();
        if let Some((_, value)) = held.as_ref().filter(|(validity, _)| validity.is_fresh(now)) {
            return Ok(value.clone());
        }
        let validity = Validity { issued: now, seconds: self.seconds };
        Ok(held.insert((validity, Arc::new((self.issue)(validity)?))).1.clone())
    }
}

impl<T> std::fmt::Debug for Renewing<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Renewing").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_renewed_after_two_thirds_of_its_life_and_when_the_clock_goes_back() {
        let renewing = Renewing::new(300, |validity| Ok(validity.issued.unix()));
        let issued_at = |now| *renewing.at(Time::from_unix(now)).unwrap();
        assert_eq!([1000, 1199, 1200, 1201, 5].map(issued_at), [1000, 1000, 1200, 1200, 5]);
    }
}
