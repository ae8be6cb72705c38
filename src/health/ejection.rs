//! How long an outlier stays out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Offence;
use crate::config::Outlier;
use crate::time::Time;

/// One backend's present ejection, if any, and the memory of earlier ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ejection {
    reason: Option<String>,
    until: Time,
    doublings: u32,
}

impl Ejection {
    /// Returns the cool-down, which doubles each time, and halves for each minute back in service.
    pub fn begin(&mut self, offence: Offence, outlier: &Outlier, now: Time) -> Duration {
        let forgiven = (now - self.until).div_duration_f32(FORGIVENESS) as u32;
        self.doublings = self.doublings.saturating_sub(forgiven);
        let doubled = outlier.cool_down.get().saturating_mul(2_u32.saturating_pow(self.doublings));
        let cool_down = doubled.min(outlier.max_cool_down.get());
        self.doublings += u32::from(doubled == cool_down);
        self.until = now + cool_down;
        self.reason = Some(offence.to_string());
        cool_down
    }

    pub fn end(&mut self, now: Time) {
        self.reason = None;
        self.until = self.until.min(now);
    }

    pub fn until(&self) -> Option<Time> {
        self.reason.as_ref().map(|_| self.until)
    }

    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

const FORGIVENESS: Duration = Duration::from_secs(60);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cool_down_doubles_up_to_its_cap_and_is_forgiven() {
        let (mut ejection, mut now) = (Ejection::default(), Time::ZERO);
        let mut eject_after = |healthy_seconds| {
            now += Duration::from_secs(healthy_seconds);
            let cool_down = ejection.begin(Offence::Failures(5), &Outlier::default(), now);
            now += cool_down;
            ejection.end(now);
            cool_down.as_secs()
        };
        let cool_downs = [1, 1, 1, 1, 1, 1, 1, 125, 600].map(&mut eject_after);
        assert_eq!(cool_downs, [10, 20, 40, 80, 160, 300, 300, 80, 10]);
    }
}
