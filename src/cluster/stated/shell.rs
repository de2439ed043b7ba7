//! A shell script as a flat list of commands. It is only read, so whatever is not understood stays a word.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// No path is longer, and a variable that is made of itself would otherwise double at each line.
const LONGEST_VALUE: usize = 4096;

/// How a command follows the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Joint {
    #[default]
    Next,
    /// `&&` or `||`.
    Condition,
    Pipe,
}

#[derive(Debug, Default, PartialEq)]
pub struct Command {
    pub joint: Joint,
    /// Without their quotes. A `$(...)` stays whole.
    pub words: Vec<String>,
}

pub fn commands(script: &str) -> Vec<Command> {
    let (mut commands, mut command, mut word) = (Vec::new(), Command::default(), None::<String>);
    let (mut quote, mut depth) = (None, 0);
    let mut letters = script.chars().chain(['\n']).peekable();
    while let Some(letter) = letters.next() {
        let mut joint = None;
        match (letter, quote) {
            ('\\', None | Some('"')) => {
                letters.next().filter(|&it| it != '\n').into_iter().for_each(|it| push(&mut word, it))
            }
            ('(', _)
                if depth > 0
                    || (quote != Some('\'') && word.as_ref().is_some_and(|it| it.ends_with('$'))) =>
            {
                depth += 1;
                push(&mut word, letter);
            }
            _ if depth > 0 => {
                depth -= usize::from(letter == ')');
                push(&mut word, letter);
            }
            (_, Some(open)) if letter == open => quote = None,
            (_, Some(_)) => push(&mut word, letter),
            ('\'' | '"' | '`', None) => (quote, word) = (Some(letter), word.or(Some(String::new()))),
            ('#', None) if word.is_none() => while letters.next_if(|&it| it != '\n').is_some() {},
            // As in `2>&1` and `&>`.
            ('&', None)
                if word.as_ref().is_some_and(|it| it.ends_with('>')) || letters.peek() == Some(&'>') =>
            {
                push(&mut word, letter)
            }
            ('&' | '|', None) if letters.next_if_eq(&letter).is_some() => joint = Some(Joint::Condition),
            ('|', None) => joint = Some(Joint::Pipe),
            (';' | '&' | '\n' | '(' | ')', None) => joint = Some(Joint::Next),
            (' ' | '\t' | '\r', None) => command.words.extend(word.take()),
            _ => push(&mut word, letter),
        }
        if let Some(joint) = joint {
            command.words.extend(word.take());
            // A line may end in `&&`, and go on with the next.
            if !command.words.is_empty() {
                commands.push(std::mem::replace(&mut command, Command { joint, words: Vec::new() }));
            } else if joint != Joint::Next {
                command.joint = joint;
            }
        }
    }
    commands
}

fn push(word: &mut Option<String>, letter: char) {
    word.get_or_insert_default().push(letter);
}

#[derive(Debug, Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn set(&mut self, name: &str, value: &str) {
        let value = self.expand(value);
        if value.len() <= LONGEST_VALUE {
            self.0.insert(name.into(), value);
        }
    }

    /// Takes `$NAME`, `${NAME}`, `${NAME:-default}` and Kubernetes' `$(NAME)`. One that is not known stays as it is.
    pub fn expand(&self, word: &str) -> String {
        static USE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u:\$(?:(\w+)|\((\w+)\)|\{(\w+)(?::?[-=]([\w/.:-]*))?\}))")
                .expect("it is a constant")
        });
        let mut room = LONGEST_VALUE;
        let value = |found: &Captures| {
            let name = (1..=3).find_map(|group| found.get(group)).map_or("", |name| name.as_str());
            let value = self.0.get(name).map(String::as_str).or(found.get(4).map(|it| it.as_str()));
            let value = value.filter(|value| value.len() <= room);
            room -= value.map_or(0, str::len);
            value.unwrap_or(&found[0]).to_owned()
        };
        USE.replace_all(word, value).into()
    }
}
