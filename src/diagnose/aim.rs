//! Commands that a user may paste, aimed at the cluster that was examined.

use std::path::Path;

use crate::text::shell_word;

/// The flags that chose the cluster, and whom to act as.
#[derive(Clone, Copy, Debug, Default)]
pub struct Aim<'a> {
    pub context: Option<&'a str>,
    pub kubeconfig: Option<&'a Path>,
    pub user: Option<&'a str>,
    pub groups: &'a [String],
}

impl Aim<'_> {
    /// Each word is quoted for a shell.
    pub fn kubectl(self, words: &[&str]) -> String {
        self.command("kubectl", words, ["--context", "--as", "--as-group"])
    }

    pub fn helm(self, words: &[&str]) -> String {
        self.command("helm", words, ["--kube-context", "--kube-as-user", "--kube-as-group"])
    }

    fn command(self, program: &str, words: &[&str], [context, user, group]: [&str; 3]) -> String {
        let file = self.kubeconfig.map(Path::to_string_lossy);
        let given = [(context, self.context), ("--kubeconfig", file.as_deref()), (user, self.user)];
        let groups = self.groups.iter().map(|name| [group, name]);
        let flags =
            given.into_iter().filter_map(|(flag, value)| Some([flag, value?])).chain(groups).flatten();
        let all = std::iter::once(program).chain(words.iter().copied()).chain(flags);
        all.map(shell_word).collect::<Vec<_>>().join(" ")
    }
}
