//! Following one container's command through shells, `find` and `xargs` to each chown and chmod.

use std::path::{Component, Path, PathBuf};

use super::shell::{self, Joint, Variables};
use super::{Change, Reach, Stated, TOOLS};
use crate::cluster::slim;
use crate::cluster::writer::Writer;

const SHELLS: [&str; 7] = ["sh", "bash", "ash", "dash", "zsh", "source", "."];
/// Words that only lead up to a command.
const PREFIXES: [&str; 13] =
    ["then", "else", "do", "{", "!", "exec", "time", "sudo", "busybox", "env", "export", "nice", "--"];
/// Commands that a container can lose along with its walk.
const IDLE: [&str; 9] = ["set", "echo", "printf", "true", ":", "exit", "ls", "cd", "}"];
/// The tests by which `find` picks only what is wrong.
const DRIFT_TESTS: [&str; 7] = ["-user", "-group", "-uid", "-gid", "-perm", "-nouser", "-nogroup"];
/// The most scripts that one container's command is followed into.
const MOST_SCRIPTS: usize = 16;

/// What a `find` hands on.
#[derive(Clone)]
struct Search {
    tops: Vec<String>,
    reach: Reach,
    has_top: bool,
}

pub struct Reader<'a> {
    writer: &'a Writer,
    file: &'a dyn Fn(&Path) -> Option<(String, String)>,
    variables: Variables,
    folder: PathBuf,
    /// For each open `if`, whether it tests for work that is left to do. The same for the present chain of `&&`.
    ifs: Vec<bool>,
    is_chain_guarded: bool,
    search: Option<Search>,
    script: Option<String>,
    scripts_read: usize,
    does_more: bool,
    found: Vec<Stated>,
}

impl<'a> Reader<'a> {
    /// `file` gives the name and text of a script that the container has at a path.
    pub fn new(
        container: &slim::Container,
        writer: &'a Writer,
        file: &'a dyn Fn(&Path) -> Option<(String, String)>,
    ) -> Self {
        let mut variables = Variables::default();
        container
            .env
            .iter()
            .filter(|it| !it.value.is_empty())
            .for_each(|it| variables.set(&it.name, &it.value));
        Self {
            writer,
            file,
            variables,
            folder: Path::new("/").join(&container.working_dir),
            ifs: Vec::new(),
            is_chain_guarded: false,
            search: None,
            script: None,
            scripts_read: 0,
            does_more: false,
            found: Vec::new(),
        }
    }

    pub fn run(mut self, words: &[String]) -> Vec<Stated> {
        self.command(words, Joint::Next);
        self.found.into_iter().map(|stated| Stated { is_alone: !self.does_more, ..stated }).collect()
    }

    fn read(&mut self, script: &str) {
        self.scripts_read += 1;
        if self.scripts_read <= MOST_SCRIPTS {
            shell::commands(script).iter().for_each(|it| self.command(&it.words, it.joint));
        }
    }

    fn command(&mut self, mut words: &[String], joint: Joint) {
        self.is_chain_guarded &= joint != Joint::Next;
        let search = self.search.take().filter(|_| joint == Joint::Pipe);
        while let Some((first, rest)) = words.split_first() {
            match first.split_once('=').filter(|(name, _)| !name.contains([' ', '/', '-'])) {
                Some((name, value)) => self.variables.set(name, value),
                None if PREFIXES.contains(&program(first)) => {}
                None => break,
            }
            words = rest;
        }
        let Some((first, raw)) = words.split_first() else { return };
        let arguments: Vec<_> = raw.iter().map(|word| self.variables.expand(word)).collect();
        match program(first) {
            "if" => self.ifs.push(is_a_guard(raw)),
            "fi" => drop(self.ifs.pop()),
            "[" | "[[" | "test" | "stat" => {
                self.is_chain_guarded |= is_a_guard(words);
                self.does_more = true;
            }
            "for" if arguments.len() > 2 => self.variables.set(&arguments[0], &arguments[2..].join(" ")),
            "done" => {}
            "cd" if !arguments.is_empty() => self.folder = self.absolute(&arguments[0]),
            "find" => self.find(&arguments),
            "xargs" if search.is_some() => self.tool_among(&arguments, search),
            name if TOOLS.contains(&name) => self.tool(name, &arguments, None),
            name if SHELLS.contains(&name) => self.shell(raw),
            name if IDLE.contains(&name) => {}
            _ => self.run_file(first),
        }
    }

    fn shell(&mut self, arguments: &[String]) {
        let is_option = |word: &&String| word.starts_with('-') || *word == "pipefail";
        let is_inline =
            arguments.iter().take_while(is_option).any(|it| !it.starts_with("--") && it.contains('c'));
        match arguments.iter().find(|word| !is_option(word)) {
            Some(script) if is_inline => self.read(script),
            Some(file) => self.run_file(file),
            None => self.does_more = true,
        }
    }

    fn run_file(&mut self, path: &str) {
        let Some((name, text)) = (self.file)(&self.absolute(&self.variables.expand(path))) else {
            self.does_more = true;
            return;
        };
        let outer = self.script.replace(name);
        self.read(&text);
        self.script = outer;
    }

    fn find(&mut self, arguments: &[String]) {
        let arguments: Vec<_> =
            arguments.iter().skip_while(|it| matches!(&***it, "-L" | "-H" | "-P")).cloned().collect();
        let has = |word: &str| arguments.iter().any(|it| it == word);
        let tops = arguments.iter().take_while(|it| !it.starts_with(['-', '!', '('])).cloned().collect();
        let reach = if has("-maxdepth") {
            Reach::Top
        } else if DRIFT_TESTS.into_iter().any(has) {
            Reach::Drifted
        } else {
            Reach::All
        };
        let only_files = arguments.windows(2).any(|pair| pair == ["-type", "f"]);
        let search = Search { tops, reach, has_top: !has("-mindepth") && !has("-name") && !only_files };
        self.does_more |= has("-delete");
        for action in arguments.split(|it| it.starts_with("-exec")).skip(1) {
            self.tool_among(action, Some(search.clone()));
        }
        self.search = Some(search);
    }

    fn tool_among(&mut self, words: &[String], search: Option<Search>) {
        match words.iter().position(|word| TOOLS.contains(&program(word))) {
            Some(at) => self.tool(program(&words[at]), &words[at + 1..], search),
            None => self.does_more = true,
        }
    }

    fn tool(&mut self, name: &str, arguments: &[String], search: Option<Search>) {
        let (options, operands): (Vec<_>, Vec<_>) =
            arguments.iter().filter(|it| !it.contains('>')).partition(|it| it.starts_with('-'));
        let Some((to, paths)) = operands.split_first() else { return };
        let change = match name {
            "chmod" => Change::Mode(to.to_string()),
            "chgrp" => Change::Owner(format!(":{to}")),
            _ => Change::Owner(to.to_string()),
        };
        let is_recursive =
            options.iter().any(|it| *it == "--recursive" || (!it.starts_with("--") && it.contains('R')));
        let tops = paths.iter().map(|path| path.to_string()).collect();
        let Search { tops, reach, has_top } =
            search.unwrap_or(Search { tops, reach: Reach::Top, has_top: true });
        let reach = match reach {
            Reach::Top if is_recursive && options.iter().any(|it| it.starts_with("--from")) => Reach::Drifted,
            Reach::Top if is_recursive => Reach::All,
            other => other,
        };
        for top in tops.iter().flat_map(|top| top.split_whitespace()) {
            self.note(top, &change, reach, has_top);
        }
    }

    fn note(&mut self, top: &str, change: &Change, reach: Reach, has_top: bool) {
        let named = self.absolute(top);
        let is_known = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '$', '{']);
        let known: PathBuf = named.components().take_while(is_known).collect();
        let mounts = &self.writer.mounts;
        let holder =
            mounts.iter().filter(|it| known.starts_with(&it.at)).max_by_key(|it| it.at.as_os_str().len());
        // A walk of a folder goes into the volumes that are mounted beneath it.
        let beneath = mounts.iter().filter(|it| {
            reach != Reach::Top && known == named && it.at != known && it.at.starts_with(&known)
        });
        let places: Vec<_> =
            holder.map(|it| (it, &known)).into_iter().chain(beneath.map(|it| (it, &it.at))).collect();
        self.does_more |= holder.is_none();
        for (mount, at) in places {
            let within = at.strip_prefix(&mount.at).unwrap_or(at);
            self.found.push(Stated {
                container: self.writer.name.clone(),
                volume: mount.volume.clone(),
                path: mount.sub_path.components().chain(within.components()).collect(),
                at: at.clone(),
                change: change.clone(),
                reach,
                changes_top: has_top && known == named,
                is_guarded: self.is_chain_guarded || self.ifs.contains(&true),
                is_alone: false,
                script: self.script.clone(),
            });
        }
    }

    fn absolute(&self, path: &str) -> PathBuf {
        // A variable that is not known may be a whole path.
        let folder = if path.starts_with('$') { Path::new("/") } else { &self.folder };
        folder.join(path).components().collect()
    }
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Whether a test looks at an owner or a mode, or for a file that is left once the work is done.
fn is_a_guard(words: &[String]) -> bool {
    let reads_ownership = |word: &String| {
        matches!(&**word, "stat" | "-O" | "-G" | "-w")
            || ["stat ", "ls -", "chmod -c", "-maxdepth 0"].iter().any(|it| word.contains(it))
    };
    words.iter().any(reads_ownership)
        || words.windows(2).any(|pair| pair[0] == "!" && matches!(&*pair[1], "-f" | "-e"))
}
