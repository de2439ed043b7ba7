//! Commands that a user may paste, aimed at the cluster that was examined.

use std::path::Path;

use crate::text::shell_word;

/// The flags that chose the cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct Aim<'a> {
    pub context: Option<&'a str>,
    pub kubeconfig: Option<&'a Path>,
}

impl Aim<'_> {
    /// Each word is quoted for a shell.
    pub fn kubectl(self, words: &[&str]) -> String {
        self.command("kubectl", words, ["--context", "--kubeconfig"])
    }

    pub fn helm(self, words: &[&str]) -> String {
        self.command("helm", words, ["--kube-context", "--kubeconfig"])
    }

    fn command(self, program: &str, words: &[&str], flags: [&str; 2]) -> String {
        let file = self.kubeconfig.map(Path::to_string_lossy);
        let given = flags.into_iter().zip([self.context, file.as_deref()]);
        let flags = given.filter_map(|(flag, value)| Some([flag, value?])).flatten();
        let all = std::iter::once(program).chain(words.iter().copied()).chain(flags);
        all.map(shell_word).collect::<Vec<_>>().join(" ")
    }
}
