//! The entries that a walk visits first and last.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::volume::{Control, Root};

/// Entries kept at each end, so that those which an application changes do no harm.
pub const LEAD: usize = 16;
const TAIL: usize = 8;

/// The reading of the directories on the way down to the first entry, which a walk does before it changes any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Descent {
    pub seconds: f64,
    pub names: u64,
}

/// The first entries, in order. They end with the root if there are no more.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lead {
    pub paths: Vec<PathBuf>,
    /// Of only the start of each directory.
    pub descent: Descent,
}

/// The root's last entries, last first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tail {
    pub paths: Vec<PathBuf>,
    /// Of the whole of each directory.
    pub descent: Descent,
}

impl Lead {
    /// Makes one read of each directory, after showing it to `entering`.
    pub fn read(root: &Root, control: &Control, mut entering: impl FnMut(&Path)) -> io::Result<Self> {
        enum Turn {
            Enter(PathBuf),
            Visit(PathBuf),
        }
        let (mut lead, began) = (Self::default(), Instant::now());
        let mut turns = vec![Turn::Enter(PathBuf::new())];
        while let Some(turn) = turns.pop().filter(|_| lead.paths.len() < LEAD) {
            let dir = match turn {
                Turn::Visit(path) => {
                    if lead.paths.is_empty() {
                        lead.descent.seconds = began.elapsed().as_secs_f64();
                    }
                    lead.paths.push(path);
                    continue;
                }
                // The kubelet gives up on a path this long, so nothing after it is visited.
                Turn::Enter(dir) if dir.as_os_str().len() >= libc::PATH_MAX as usize => break,
                Turn::Enter(dir) => dir,
            };
            entering(&dir);
            let mut children = Vec::new();
            let listed = root.list(&dir, control, |name, is_dir| {
                children.push(if is_dir { Turn::Enter(dir.join(name)) } else { Turn::Visit(dir.join(name)) });
                if children.len() < LEAD { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            match listed {
                Err(error) if control.is_stopped() || dir.as_os_str().is_empty() => return Err(error),
                // An application has removed it, or the storage forbids it.
                Err(_) => {}
                Ok(()) => turns.extend([Turn::Visit(dir)].into_iter().chain(children.into_iter().rev())),
            }
        }
        Ok(lead)
    }
}

impl Tail {
    /// Reads the root and the other directories above the first entry of `lead` to their ends, as a walk does.
    pub fn read(root: &Root, lead: &Lead, control: &Control) -> io::Result<Self> {
        let (mut last, mut names, began) = (VecDeque::new(), 0, Instant::now());
        root.list(Path::new(""), control, |name, _| {
            names += 1;
            last.truncate(TAIL - 1);
            last.push_front(PathBuf::from(name));
            ControlFlow::Continue(())
        })?;
        let above = lead.paths.first().into_iter().flat_map(|first| first.ancestors().skip(1));
        for dir in above.filter(|dir| !dir.as_os_str().is_empty()) {
            // A directory that has gone only makes the descent seem shorter.
            let _ = root.list(dir, control, |_, _| {
                names += 1;
                ControlFlow::Continue(())
            });
        }
        Ok(Self { paths: last.into(), descent: Descent { seconds: began.elapsed().as_secs_f64(), names } })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_ends_are_those_of_a_serial_post_order_walk() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let top = tempfile::tempdir().unwrap();
            let mut dirs = vec![top.path().to_owned()];
            for n in 0..random.usize(1..60) {
                let path = dirs[random.usize(..dirs.len())].join(n.to_string());
                if random.u8(..4) == 0 {
                    fs::create_dir(&path).unwrap();
                    dirs.push(path);
                } else {
                    fs::write(path, "").unwrap();
                }
            }
            let order: Vec<_> = walkdir::WalkDir::new(&top)
                .contents_first(true)
                .into_iter()
                .map(|entry| entry.unwrap().path().strip_prefix(&top).unwrap().to_owned())
                .collect();
            let (root, control) = (Root::open(top.path()).unwrap(), Control::default());
            let mut entered = Vec::new();
            let lead = Lead::read(&root, &control, |dir| entered.push(dir.to_owned())).unwrap();
            assert_eq!(lead.paths, order[..LEAD.min(order.len())], "seed {seed}");
            assert!(
                lead.paths.iter().filter_map(|path| path.parent()).all(|dir| entered.contains(&dir.into()))
            );
            let tail = Tail::read(&root, &lead, &control).unwrap();
            assert_eq!(tail.paths[0], order[order.len() - 2], "seed {seed}");
        }
    }
}
