//! The last good answer of a source, with its age and its errors.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What one look at a source found.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Answer<T> {
    Found(Vec<T>),
    /// Usable, but something is wrong.
    Flawed(Vec<T>, String),
    /// DNS says that there is nothing, which is believed only once it has lasted.
    Nothing(String),
    Failed(String),
}

/// Times are on the wall clock, because they cross into the next process in an upgrade.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Feed<T> {
    pub items: Vec<T>,
    /// When the source last bore `items` out.
    pub confirmed: Option<SystemTime>,
    pub error: Option<String>,
    nothing_since: Option<SystemTime>,
}

impl<T: PartialEq> Feed<T> {
    /// Returns whether the items changed, or are known for the first time.
    pub fn absorb(&mut self, answer: Answer<T>, grace: Duration, now: SystemTime) -> bool {
        let mut is_news = self.confirmed.is_none();
        let nothing_since = self.nothing_since.take();
        let (items, error) = match answer {
            Answer::Found(items) => (Some(items), None),
            Answer::Flawed(items, error) => (Some(items), Some(error)),
            Answer::Failed(error) => (None, Some(error)),
            Answer::Nothing(error) => {
                let since = *self.nothing_since.insert(nothing_since.unwrap_or(now));
                let has_lasted = now.duration_since(since).unwrap_or_default() >= grace;
                ((has_lasted || self.items.is_empty()).then(Vec::new), Some(error))
            }
        };
        self.error = error;
        if let Some(items) = items {
            is_news |= items != self.items;
            (self.items, self.confirmed) = (items, Some(now));
        }
        is_news
    }

    pub fn was_tried(&self) -> bool {
        self.confirmed.is_some() || self.error.is_some()
    }
}

impl<T> Default for Feed<T> {
    fn default() -> Self {
        Self { items: Vec::new(), confirmed: None, error: None, nothing_since: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(answers: &[(u64, &Answer<u8>)]) -> Feed<u8> {
        let mut feed = Feed::default();
        for &(second, answer) in answers {
            feed.absorb(answer.clone(), Duration::from_secs(30), at(second));
        }
        feed
    }

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    #[test]
    fn a_failure_keeps_the_last_good_answer_however_long_it_lasts() {
        let failed = Answer::Failed("timeout".into());
        let feed = after(&[(0, &Answer::Found(vec![1])), (1, &failed), (100_000, &failed)]);
        assert_eq!((feed.items, feed.confirmed), (vec![1], Some(at(0))));
        assert_eq!(feed.error.as_deref(), Some("timeout"));
    }

    #[test]
    fn nothing_is_believed_only_when_unbroken_for_the_grace_period() {
        let (found, nothing) = (Answer::Found(vec![1]), Answer::Nothing("no such name".into()));
        assert_eq!(after(&[(0, &found), (100, &nothing), (129, &nothing)]).items, [1]);
        assert!(after(&[(0, &found), (100, &nothing), (130, &nothing)]).items.is_empty());
        for between in [&found, &Answer::Failed("timeout".into())] {
            let answers = [(0, &found), (100, &nothing), (110, between), (140, &nothing)];
            assert_eq!(after(&answers).items, [1]);
        }
    }
}
