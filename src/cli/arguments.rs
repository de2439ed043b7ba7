//! Reading the command line.

use jiff::SignedDuration;

pub(super) fn seconds(text: &str) -> Result<f64, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    duration
        .map(|duration| duration.as_secs_f64())
        .ok_or("expected a positive duration such as 500ms, 30s or 1h30m")
}
