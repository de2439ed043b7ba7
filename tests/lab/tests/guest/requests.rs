//! Counting the requests that the kernel sends to file servers, by the thread that caused each.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const TRACING: &str = "/sys/kernel/tracing";
/// Each fires once for a request, in the thread that waits for the answer.
const EVENTS: [&str; 2] = ["sunrpc/rpc_request", "cifs/smb3_cmd_enter"];
const BUFFER_KIB: &str = "16384";
/// The threads whose names the trace keeps.
const THREAD_NAMES: &str = "16384";

/// SMB2's commands, in the order of their numbers.
const SMB_COMMANDS: &str = "NEGOTIATE SESSION_SETUP LOGOFF TREE_CONNECT TREE_DISCONNECT CREATE CLOSE FLUSH READ \
                            WRITE LOCK IOCTL CANCEL ECHO QUERY_DIRECTORY CHANGE_NOTIFY QUERY_INFO SET_INFO";

struct Request {
    thread: String,
    operation: String,
}

/// NFS's RPCs and SMB's commands. An NFS compound is one, and each command of an SMB chain is one.
pub struct Requests(Vec<Request>);

impl Requests {
    /// Those that the whole guest sends while `work` runs. The kernel's own, which keep sessions alive, are left out.
    pub fn during(work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let set = |file: &str, value: &str| fs::write(Path::new(TRACING).join(file), value);
        let enable = |on| EVENTS.iter().try_for_each(|event| set(&format!("events/{event}/enable"), on));
        set("buffer_size_kb", BUFFER_KIB)?;
        set("saved_cmdlines_size", THREAD_NAMES)?;
        set("trace", "")?;
        enable("1")?;
        let outcome = work();
        enable("0")?;
        outcome?;

        let trace = fs::read_to_string(Path::new(TRACING).join("trace"))?;
        let lines: Vec<_> = trace.lines().filter(|line| !line.starts_with('#')).collect();
        let none_lost = format!("entries-written: {0}/{0} ", lines.len());
        ensure!(trace.contains(&none_lost), "the trace has overflowed");
        let parsed = lines.iter().map(|line| parse(line).with_context(|| format!("not a request: {line}")));
        let mut requests = parsed.collect::<Result<Vec<_>>>()?;
        requests.retain(|request| !request.thread.starts_with("kworker"));
        Ok(Self(requests))
    }

    /// Those of the threads with this name, and the rest.
    pub fn split(self, thread: &str) -> (Self, Self) {
        let (its, others) = self.0.into_iter().partition(|request| request.thread == thread);
        (Self(its), Self(others))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<_, usize>::new();
        self.0.iter().for_each(|request| *counts.entry(&request.operation).or_default() += 1);
        let counts: Vec<_> = counts.iter().map(|(operation, count)| format!("{count} {operation}")).collect();
        write!(out, "{} ({})", self.count(), counts.join(", "))
    }
}

fn parse(line: &str) -> Option<Request> {
    let (thread, _id) = line.split_once(" [")?.0.trim().rsplit_once('-')?;
    let operation = match line.split_once(" cmd=") {
        Some((_, rest)) => SMB_COMMANDS.split(' ').nth(rest.split(' ').next()?.parse().ok()?)?,
        None => line.rsplit(' ').nth(1)?,
    };
    Some(Request { thread: thread.into(), operation: operation.into() })
}

#[test]
fn a_line_of_the_trace_names_its_thread_and_operation() {
    let read = |line| parse(line).map(|request| format!("{} {}", request.thread, request.operation));
    let nfs = "  my-tool-71 [001] ..... 9.5: rpc_request: task:0000001a@00000003 nfsv3 GETATTR (sync)";
    let smb = "  find-72    [000] ..... 9.6: smb3_cmd_enter: \tsid=0x1 tid=0x2 cmd=14 mid=7";
    assert_eq!([read(nfs), read(smb)], [Some("my-tool GETATTR".into()), Some("find QUERY_DIRECTORY".into())]);
}
