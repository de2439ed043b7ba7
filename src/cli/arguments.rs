//! Reading the command line.

use std::ffi::OsString;

use clap::Command;
use jiff::SignedDuration;

pub(super) fn seconds(text: &str) -> Result<f64, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    duration
        .map(|duration| duration.as_secs_f64())
        .ok_or("expected a positive duration such as 500ms, 30s or 1h30m")
}

/// Moves the command in front of any flags that come before it, since kubectl takes them on either side.
pub(super) fn command_first(cli: &Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let flags = || {
        cli.get_subcommands().flat_map(Command::get_arguments).filter(|flag| flag.get_action().takes_values())
    };
    let takes_next = |word: &str| match word.strip_prefix("--") {
        Some(long) => flags().any(|flag| flag.get_long() == Some(long)),
        // In `-An`, the last letter takes the value. In `-nshop` the first has it already.
        None => word
            .char_indices()
            .find(|(_, letter)| flags().any(|flag| flag.get_short() == Some(*letter)))
            .is_some_and(|(at, _)| at + 1 == word.len()),
    };
    let mut at = 1;
    while let Some(word) = words.get(at).and_then(|word| word.to_str()) {
        if !word.starts_with('-') {
            if cli.find_subcommand(word).is_some() {
                words[1..=at].rotate_right(1);
            }
            break;
        }
        at += 1 + usize::from(takes_next(word));
    }
    words
}
