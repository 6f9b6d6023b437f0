//! The date as headers and logs spell it, formatted once a second.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub(super) struct Clock {
    stale_at: Instant,
    /// Such as `Sun, 06 Nov 1994 08:49:37 GMT`.
    pub http: String,
    /// Such as `06/Nov/1994:08:49:37 +0000`.
    pub log: String,
}

impl Clock {
    pub(super) fn new(now: Instant) -> Self {
        let since_epoch = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let http = httpdate::fmt_http_date(UNIX_EPOCH + since_epoch);
        let log = format!(
            "{}/{}/{}:{} +0000",
            &http[5..7],
            &http[8..11],
            &http[12..16],
            &http[17..25]
        );
        let rest_of_second =
            Duration::from_secs(1) - Duration::from_nanos(since_epoch.subsec_nanos().into());
        Self {
            stale_at: now + rest_of_second,
            http,
            log,
        }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        if now >= self.stale_at {
            *self = Self::new(now);
        }
    }
}
