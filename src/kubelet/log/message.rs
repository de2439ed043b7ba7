//! Recognises the text of an entry, as kubelets from 1.20 on word it.

use std::time::Duration;

use super::klog::Message;
use super::{Line, Names, PodName, Step, quoted};
use crate::kubelet::paths::{SetupKey, VolumePath, is_trivial_plugin};
use crate::kubelet::refusal::Refusal;
use crate::text::clipped;

const LONGEST_NAME: usize = 253;
const LONGEST_UNIQUE_NAME: usize = 1024;
const LONGEST_CAUSE: usize = 400;

/// A message that begins like a known one and lacks the rest, as when a pager has cut it.
pub struct Cut;

type Found = Result<Option<Line>, Cut>;

/// Messages that go on with ` for volume "<name>" (UniqueName: ...`.
const OPERATIONS: [(&str, Step); 6] = [
    ("operationExecutor.VerifyControllerAttachedVolume started", Step::AttachStarted),
    ("operationExecutor.MountVolume started", Step::MountStarted),
    ("Controller attach succeeded", Step::Attached),
    ("MountVolume.WaitForAttach succeeded", Step::Attached),
    ("MountVolume.MountDevice succeeded", Step::Staged),
    ("MountVolume.SetUp succeeded", Step::Succeeded),
];

/// Structured messages with a `path`.
const MARKERS: [(&str, Step); 4] = [
    ("Skipping permission and ownership change for volume", Step::ChownSkipped),
    ("Perform recursive ownership change for directory", Step::ChownStarted),
    ("Expected group ownership of volume did not match", Step::ChownStarted),
    ("Performing recursive ownership change on rootDir", Step::ChownStarted),
];

/// The same before 1.22, and the warning: the text before the path, and enough of what follows it.
const PRINTF_MARKERS: [(&str, &str, Step); 5] = [
    ("skipping permission and ownership change for volume ", "", Step::ChownSkipped),
    ("perform recursive ownership change for ", "", Step::ChownStarted),
    ("expected group ownership of volume ", " did", Step::ChownStarted),
    ("performing recursive ownership change on ", " because", Step::ChownStarted),
    ("Setting volume ownership for ", " and", Step::ChownSlow),
];

const REFUSALS: [&str; 4] = ["Lchown failed", "chmod failed", "Chown failed", "Chmod failed"];

/// The calls whose failure ends a chown, as Go names them.
const WALK_CALLS: [&str; 4] = ["lstat", "open", "readdirent", "fdopendir"];

/// Every message that [`recognise`] knows holds one of these, however it has been quoted. Each starts with
/// letters that are rare in other lines, because the search looks at those first.
pub const TELLTALES: [&str; 12] = [
    "tVolume started",
    "dVolume started",
    "tUp succeeded",
    ".MountDevice succeeded",
    "ch succeeded for",
    "wnership ",
    "hown failed",
    "hmod failed",
    "FSGroup (has",
    "up duration",
    "s permitted until",
    "Volume Manager",
];

pub fn recognise(message: &Message) -> Found {
    let text = &*message.text;
    if let Some(rest) = REFUSALS.iter().find_map(|start| text.strip_prefix(start)) {
        return Ok(refusal(message, rest));
    }
    for (start, step) in &OPERATIONS {
        if let Some(rest) = text.strip_prefix(start) {
            return Ok(Topic::parse(rest).ok_or(Cut)?.line(message, step.clone()));
        }
    }
    if let Some((_, step)) = MARKERS.iter().find(|(start, _)| text.starts_with(start)) {
        return Ok(on_root(&message.path().ok_or(Cut)?, step.clone()));
    }
    if let Some(rest) = text.strip_prefix("Setting volume ownership for ")
        && let Some((path, rest)) = rest.split_once(", processed ")
    {
        let count = rest.split_once(' ').and_then(|(count, _)| count.parse().ok()).ok_or(Cut)?;
        return Ok(on_root(path, Step::Processed(count)));
    }
    for (start, end, step) in &PRINTF_MARKERS {
        if let Some(rest) = text.strip_prefix(start) {
            let path = if end.is_empty() { rest } else { rest.split_once(end).ok_or(Cut)?.0 };
            return Ok(on_root(path, step.clone()));
        }
    }
    if let Some(rest) = text.strip_prefix("Operation for ") {
        return failure(message, rest);
    }
    if let Some(rest) = text.strip_prefix("operationExecutor.UnmountVolume started") {
        let Topic { uid, unique_name, trivial, .. } = Topic::parse(rest).ok_or(Cut)?;
        return Ok(
            (!trivial).then(|| Line::UnmountStarted { pod: uid.into(), unique_name: unique_name.into() })
        );
    }
    if let Some((driver, rest)) = text.strip_prefix("Driver ").and_then(|rest| rest.split_once(' ')) {
        let delegated = rest.starts_with("supports applying FSGroup") && rest.contains("NodePublishVolume");
        return Ok((delegated && is_name(driver)).then(|| Line::Delegated { driver: driver.into() }));
    }
    match text {
        "SetVolumeOwnership starting for volume" => pair(message, false).map(Some).ok_or(Cut),
        "SetVolumeOwnership succeeded for volume" => pair(message, true).map(Some).ok_or(Cut),
        "Observed pod startup duration" => {
            Ok(message.pod().filter(is_pod).map(|pod| Line::PodStarted { pod }))
        }
        // Older kubelets log "Reconciler: start to sync state" only after their first set-ups have begun.
        "Starting Kubelet Volume Manager" => Ok(Some(Line::KubeletStarted)),
        _ => Ok(None),
    }
}

/// Whether the message holds a tenant's file name unescaped, so that the lines after it may be part of it.
pub fn holds_raw_file_name(message: &Message, line: &Line) -> bool {
    match line {
        Line::Step { step: Step::Failed { chown_aborted, .. }, .. } => *chown_aborted,
        Line::Step { step: Step::Refused { .. }, .. } => !REFUSALS.contains(&&*message.text),
        _ => false,
    }
}

/// ` for volume "<name>" (UniqueName: "<unique>") pod "<name>" (UID: "<uid>")<rest>`
struct Topic<'a> {
    /// On unmount lines this may be a unique name.
    volume: &'a str,
    unique_name: &'a str,
    pod: &'a str,
    uid: &'a str,
    trivial: bool,
    rest: &'a str,
}

impl<'a> Topic<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (volume, rest) = quoted::escaped(text.strip_prefix(" for volume ")?)?;
        let (unique_name, rest) = quoted::escaped(rest.strip_prefix(" (UniqueName: ")?)?;
        let (pod, rest) = quoted::escaped(rest.strip_prefix(") pod ")?)?;
        let (uid, rest) = quoted::escaped(rest.strip_prefix(" (UID: ")?)?;
        let plugin = unique_name.strip_prefix("kubernetes.io/").and_then(|rest| rest.split('/').next());
        let (trivial, unique_name) =
            (plugin.is_some_and(is_trivial_plugin), clipped(unique_name, LONGEST_UNIQUE_NAME));
        (trivial || is_name(pod) && is_name(uid)).then_some(Self {
            volume,
            unique_name,
            pod,
            uid,
            trivial,
            rest,
        })
    }

    fn line(self, message: &Message, step: Step) -> Option<Line> {
        (!self.trivial && is_name(self.volume)).then(|| {
            let named = message.pod().filter(|pod| pod.name == self.pod && is_pod(pod));
            let pod = named.unwrap_or_else(|| PodName { namespace: None, name: self.pod.into() });
            let key = SetupKey { pod: self.uid.into(), volume: self.volume.into() };
            Line::Step { key, names: Some(Names { pod, unique_name: self.unique_name.into() }), step }
        })
    }
}

/// `"<operation>" failed. No retries permitted until <time> (durationBeforeRetry <span>). Error: <error>`
fn failure(message: &Message, text: &str) -> Found {
    let (_, rest) = quoted::escaped(text).ok_or(Cut)?;
    let (_, error) = rest.split_once("). Error: ").ok_or(Cut)?;
    let error = quoted::unquote(error).map_or(error.into(), |(error, _)| error);
    let Some(error) = error.strip_prefix("MountVolume.") else { return Ok(None) };
    let (what, rest) = error.split_at(error.find(" for volume \"").ok_or(Cut)?);
    let subject = Topic::parse(rest).ok_or(Cut)?;
    let cause = subject.rest.trim_start_matches([')', ' ', ':']);
    let aborted = aborted_chown(cause, subject.uid).filter(|_| what == "SetUp failed");
    let chown_aborted = aborted.is_some();
    let cause = aborted.unwrap_or_else(|| format!("{what}: {cause}"));
    Ok(subject.line(message, Step::Failed { chown_aborted, cause: clipped(&cause, LONGEST_CAUSE).into() }))
}

/// Why a chown ended early, if that is what `cause` says. CSI wraps the error; a local volume does not.
fn aborted_chown(cause: &str, uid: &str) -> Option<String> {
    let wrapped = cause.trim_start_matches("kubernetes.io/csi: ").starts_with("applyFSGroup failed");
    let in_walk = cause.split_once(' ').is_some_and(|(call, path)| {
        let path = path.split_once(": ").map_or(path, |(path, _)| path);
        WALK_CALLS.contains(&call) && VolumePath::parse(path).is_some_and(|(found, _)| found.key.pod.0 == uid)
    });
    let errno = cause.rsplit_once(": ").map(|(_, errno)| errno).filter(|errno| !errno.contains('/'));
    (wrapped || in_walk).then(|| errno.unwrap_or("an entry could not be read").into())
}

fn refusal(message: &Message, rest: &str) -> Option<Line> {
    let path = match rest.strip_prefix(" on ") {
        Some(rest) => rest.split_once(": ")?.0.into(),
        None => message.path().filter(|_| rest.is_empty())?,
    };
    let (key, within) = volume_of(&path)?;
    // A file whose name starts with ": " leaves the root's path and a slash.
    let root = within.is_empty() && !path.ends_with('/');
    let cause = Refusal::of(&message.error().unwrap_or(rest.into()));
    Some(Line::Step { key, names: None, step: Step::Refused { count: 1, span: Duration::ZERO, cause, root } })
}

fn on_root(path: &str, step: Step) -> Option<Line> {
    let (key, within) = volume_of(path)?;
    within.is_empty().then_some(Line::Step { key, names: None, step })
}

fn volume_of(path: &str) -> Option<(SetupKey, &str)> {
    let (volume, within) = VolumePath::parse(path)?;
    (!volume.is_trivial() && is_name(&volume.key.pod.0) && is_name(&volume.key.volume))
        .then_some((volume.key, within))
}

fn pair(message: &Message, ended: bool) -> Option<Line> {
    let volume = message.volume_name().filter(|volume| is_name(volume))?.into();
    Some(Line::Pair { pod: message.pod().filter(is_pod)?, volume, ended })
}

fn is_pod(pod: &PodName) -> bool {
    pod.namespace.as_deref().is_none_or(is_name) && is_name(&pod.name)
}

/// Whether this could be the name or UID of an object. One that journalctl shortened with `...` is not.
fn is_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() | matches!(byte, b'-' | b'.' | b'_');
    // With no early exit, the compiler checks many bytes at once.
    (1..=LONGEST_NAME).contains(&text.len())
        && text.bytes().fold(true, |all, byte| all & allowed(byte))
        && !text.contains("..")
}
