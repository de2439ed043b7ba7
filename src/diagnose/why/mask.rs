//! What a container said, made safe to show.

use std::cmp::Reverse;
use std::sync::LazyLock;

use regex::Regex;

use super::config;
use super::subject::Subject;
use crate::cluster::whole_pod::{ConfigKind, User};
use crate::text::abridged;

const LINE_BYTES: usize = 600;
/// Masking `1` or `true` would shred a log and protect nothing.
const SHORTEST_SECRET: usize = 4;
const SHORTEST_VALUE: usize = 6;
/// A word this long that mixes letters with digits or capitals may be a token, even inside a path.
const SHORTEST_TOKEN: usize = 12;

/// Parts of the names of variables that hold secrets.
const SECRET_NAMES: [&str; 13] = [
    "PASS", "PWD", "SECRET", "TOKEN", "KEY", "CRED", "AUTH", "SALT", "PRIVATE", "HOOK", "DSN", "COOKIE",
    "SEED",
];
/// The ends of the names of variables that say where a file is, even a secret one.
const PATH_NAMES: [&str; 4] = ["FILE", "PATH", "DIR", "HOME"];
/// The same for those whose value is a bare word or number that names something.
const WORD_NAMES: [&str; 13] = [
    "HOST",
    "HOSTNAME",
    "ADDR",
    "ADDRESS",
    "SERVER",
    "SERVICE",
    "PORT",
    "DB",
    "DATABASE",
    "NAMESPACE",
    "LEVEL",
    "MODE",
    "ENV",
];

static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\.{0,2}(/[A-Za-z0-9._-]+)+/?$"));
/// A host with a dot or a port, or a URL with no user, query or fragment.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^([a-z+:]+://[a-z0-9.-]+(:[0-9]+)?(/[A-Za-z0-9._-]*)*|[a-z0-9.-]+:[0-9]{2,5}|([a-z0-9-]+\.)+[a-z]+|[0-9]+(\.[0-9]+){3})$",
    )
});
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Za-z0-9_-]+$"));
static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(://[^:/@ ]*:)([^ ]+)@"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is a constant")
}

/// Hides a pod's Secrets, and those of its environment's values that could be secrets, wherever a container repeats them.
pub struct Mask(Vec<String>);

impl Mask {
    pub fn of(subject: &Subject) -> Self {
        let mut mask = Self(Vec::new());
        for variable in subject.pod.containers().flat_map(|container| container.env.iter().flatten()) {
            mask.hide_unless_plain(&variable.name, variable.value.as_deref().unwrap_or_default());
        }
        for used in subject.pod.config_uses() {
            let entries =
                config::look_up(subject, &used).found().into_iter().flat_map(|config| &config.entries);
            for (key, value) in
                entries.filter(|(key, _)| used.keys.is_empty() || used.keys.contains(&key.as_str()))
            {
                let value = String::from_utf8_lossy(&value.0);
                match (used.kind, used.user) {
                    (ConfigKind::Secret, _) => mask.hide(&value, SHORTEST_SECRET),
                    (ConfigKind::ConfigMap, User::Environment(_)) => mask.hide_unless_plain(key, &value),
                    (ConfigKind::ConfigMap, User::Volume(_)) => {}
                }
            }
        }
        // A value inside a longer one must not leave the rest of that one showing.
        mask.0.sort_by_key(|value| Reverse(value.len()));
        mask
    }

    fn hide_unless_plain(&mut self, name: &str, value: &str) {
        if !is_plain(name, value) {
            self.hide(value, SHORTEST_VALUE);
        }
    }

    fn hide(&mut self, value: &str, shortest: usize) {
        let passwords = URL_PASSWORD.captures_iter(value).map(|found| found[2].to_owned());
        self.0.extend(passwords.filter(|password| password.len() >= SHORTEST_SECRET));
        self.0.extend(value.lines().map(str::trim).filter(|line| line.len() >= shortest).map(str::to_owned));
    }

    pub fn text(&self, text: &str) -> String {
        let masked = self.0.iter().fold(text.to_owned(), |text, value| text.replace(value, "***"));
        URL_PASSWORD.replace_all(&masked, "$1***@").into()
    }

    pub fn lines(&self, text: &str) -> Vec<String> {
        let masked = self.text(text);
        let lines = masked.lines().filter(|line| !line.trim().is_empty());
        lines.map(|line| abridged(line.trim_end(), LINE_BYTES).into()).collect()
    }
}

/// Whether both a variable's name and its value's form say that it is no secret.
fn is_plain(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    let ends_with = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    let is_token = |word: &str| {
        word.len() >= SHORTEST_TOKEN
            && word.chars().skip(1).any(|c| c.is_ascii_digit() || c.is_ascii_uppercase())
    };
    if value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_token) || has_uuid(value) {
        return false;
    }
    if SECRET_NAMES.iter().any(|part| name.contains(part)) {
        return (ends_with(&PATH_NAMES) && PATH.is_match(value))
            || (ends_with(&["HOST", "URL"]) && !name.contains("HOOK") && ADDRESS.is_match(value));
    }
    PATH.is_match(value) || ADDRESS.is_match(value) || (ends_with(&WORD_NAMES) && WORD.is_match(value))
}

fn has_uuid(value: &str) -> bool {
    value
        .split(['/', '.'])
        .any(|part| part.len() >= 32 && part.chars().all(|c| c == '-' || c.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_hosts_are_plain_and_whatever_could_be_a_secret_is_not() {
        for (name, value) in [
            ("STORE", "/var/store"),
            ("PASSWORD_FILE", "/run/secrets/db"),
            ("BROKER", "kafka.shop.svc.cluster.local"),
            ("CACHE", "redis:6379"),
            ("PEER", "10.0.3.17"),
            ("API", "https://api.example.com:8443/v1/"),
            ("KEYCLOAK_URL", "http://keycloak:8080"),
            ("DB_HOST", "postgres"),
            ("log_level", "warning"),
        ] {
            assert!(is_plain(name, value), "{name}");
        }
        for (name, value) in [
            ("DB_PASSWORD", "correct.horse"),
            ("ACCESS_KEY", "/abc/def"),
            ("ANYTHING", "hunter22"),
            ("DB", "postgres://app:hunter2@db/shop"),
            ("API", "https://api.example.com/v1?sig=abc"),
            ("ALERTS", "https://chat.example.com/services/T0/Xq3k9ZpLm2Vt8Rw1"),
            ("PING", "https://ping.example.com/0b6f1a2c-aaaa-bbbb-cccc-abcdefabcdef"),
            ("WEBHOOK_URL", "https://example.com/a/b"),
            ("DB_HOST", "a b c d e"),
        ] {
            assert!(!is_plain(name, value), "{name} {value}");
        }
    }

    #[test]
    fn a_urls_password_is_hidden_alone_and_in_any_url() {
        let mut mask = Mask(Vec::new());
        mask.hide_unless_plain("DB", "postgres://app:hunter2@db/shop");
        assert_eq!(mask.text("tried hunter2, then amqp://me:p@ss@mq/"), "tried ***, then amqp://me:***@mq/");
    }
}
