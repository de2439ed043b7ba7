//! Figures and untrusted text, written for a person.

use std::borrow::Cow;

/// `505158` as `505,158`.
pub fn count(n: u64) -> String {
    indicatif::HumanCount(n).to_string()
}

/// `1 entry`, `2,000 entries`.
pub fn counted(n: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(n), if n == 1 { one } else { many })
}

/// A span in seconds, in at most two units: `850ms`, `8.8s`, `42s`, `3m5s`, `2h10m`, `3d4h`.
pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let pair = |major: u64, major_unit: &str, minor: u64, minor_unit: &str| match minor {
        0 => format!("{major}{major_unit}"),
        _ => format!("{major}{major_unit}{minor}{minor_unit}"),
    };
    match whole {
        _ if seconds <= 0.0 => "0s".into(),
        _ if seconds < 0.0005 => "<1ms".into(),
        _ if seconds < 0.9995 => format!("{:.0}ms", seconds * 1e3),
        _ if seconds < 9.95 => format!("{seconds:.1}s"),
        0..60 => format!("{whole}s"),
        60..3600 => pair(whole / 60, "m", whole % 60, "s"),
        3600..172_800 => pair(whole / 3600, "h", whole % 3600 / 60, "m"),
        _ => pair(whole / 86_400, "d", whole % 86_400 / 3600, "h"),
    }
}

/// Text from a tenant or the cluster, with whatever could steer a terminal or reorder a line escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if steers(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

/// One word of a command that a user may paste into a shell.
pub fn shell_word(word: &str) -> String {
    let word = printable(word);
    shlex::try_quote(&word).expect("printable text has no NUL").into_owned()
}

/// The longest start of `text` that fits in `bytes`.
pub fn clipped(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// `text` in about `bytes`, with its middle left out if it is longer. An error's cause comes last, so most of what is
/// kept is the end.
pub fn abridged(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let end = &text[text.ceil_char_boundary(text.len() - bytes * 2 / 3)..];
    format!("{} ... {end}", clipped(text, bytes / 3)).into()
}

/// The candidates that may have been meant by `name`, the likeliest first.
pub fn near<'a, T>(name: &str, candidates: impl IntoIterator<Item = (&'a str, T)>) -> Vec<T> {
    let distance = |other: &str| {
        let edits = strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        let is_part = name.len().min(other.len()) >= 3 && (other.contains(name) || name.starts_with(other));
        (edits <= name.len().div_ceil(4) || is_part).then_some(edits)
    };
    let mut near: Vec<_> =
        candidates.into_iter().filter_map(|(other, it)| Some((distance(other)?, it))).collect();
    near.sort_by_key(|(edits, _)| *edits);
    near.into_iter().map(|(_, it)| it).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_without_overflowing_their_unit() {
        let seconds = [0.0, 0.85, 0.9999, 8.84, 9.97, 59.7, 185.0, 3599.9, 7800.0, 273_600.0];
        let written = ["0s", "850ms", "1.0s", "8.8s", "10s", "1m", "3m5s", "1h", "2h10m", "3d4h"];
        assert_eq!(seconds.map(duration), written);
    }

    #[test]
    fn a_long_error_keeps_both_its_ends() {
        assert_eq!(
            abridged(&format!("failed: {}: not a directory", "é".repeat(50)), 27),
            "failed:  ... : not a directory"
        );
    }

    #[test]
    fn a_slip_or_a_part_of_a_name_is_near_and_another_name_is_not() {
        let names = ["db", "jenkins-agent", "jenkins", "nginx.conf"].map(|name| (name, name));
        assert_eq!(near("jenkin", names), ["jenkins", "jenkins-agent"]);
        assert_eq!(near("ngnix.conf", names), ["nginx.conf"]);
        assert!(near("web", names).is_empty());
    }

    #[test]
    fn escapes_and_shell_syntax_stay_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
        assert_eq!(shell_word("$(reboot)"), "'$(reboot)'");
        assert_eq!(clipped("aé", 2), "a");
    }
}
