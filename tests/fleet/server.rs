//! A stand-in API server on loopback, with agents behind its pod proxy.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Clone)]
pub enum Reply {
    Body(u16, String),
    After(Duration, Box<Reply>),
    /// A 429 that asks for a second's patience, and from then on this.
    Busy(Box<Reply>),
    /// The connection stays open, and nothing comes.
    Never,
    /// The headers come, and the body does not.
    Stall,
}

impl Reply {
    pub fn json(value: Value) -> Self {
        Self::Body(200, value.to_string())
    }

    pub fn list(items: &[Value]) -> Self {
        Self::json(json!({ "metadata": {}, "items": items }))
    }

    pub fn failure(code: u16, message: &str) -> Self {
        Self::Body(code, json!({ "kind": "Status", "code": code, "message": message }).to_string())
    }
}

#[derive(Default)]
struct State {
    /// By path, without the query. Any other list is empty.
    replies: Mutex<HashMap<String, Reply>>,
    requests: Mutex<Vec<String>>,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
}

pub struct Server {
    state: Arc<State>,
    home: tempfile::TempDir,
}

impl Server {
    pub fn start() -> Self {
        let (listener, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        let config = json!({
            "clusters": [{ "name": "c", "cluster": { "server": format!("http://{}", listener.local_addr().unwrap()) } }],
            "contexts": [{ "name": "test", "context": { "cluster": "c", "namespace": "shop" } }],
            "current-context": "test",
        });
        std::fs::write(home.path().join("kubeconfig"), config.to_string()).unwrap();
        let state = Arc::<State>::default();
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for stream in listener.incoming() {
                let state = Arc::clone(&shared);
                thread::spawn(move || serve(&stream?, &state));
            }
        });
        Self { state, home }
    }

    pub fn reply(&self, path: &str, reply: Reply) {
        self.state.replies.lock().unwrap().insert(path.into(), reply);
    }

    /// Each as its method and path.
    pub fn requests(&self) -> Vec<String> {
        self.state.requests.lock().unwrap().clone()
    }

    pub fn most_in_flight(&self) -> usize {
        self.state.most_in_flight.load(SeqCst)
    }

    /// The binary, with no way to find any other cluster.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_chownwatch"));
        command.env_clear().env("KUBECONFIG", self.home.path().join("kubeconfig")).args(arguments.split(' '));
        command
    }
}

fn serve(mut stream: &TcpStream, state: &State) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(request) = lines.next() {
        lines.find(String::is_empty);
        let words: Vec<_> = request.split([' ', '?']).collect();
        state.requests.lock().unwrap().push(words[..2].join(" "));
        let mut reply = state.replies.lock().unwrap().get(words[1]).cloned().unwrap_or(Reply::list(&[]));
        if let Reply::After(delay, then) = reply {
            state.most_in_flight.fetch_max(state.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
            thread::sleep(delay);
            state.in_flight.fetch_sub(1, SeqCst);
            reply = *then;
        }
        let head = |code, length| {
            format!("HTTP/1.1 {code} X\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n")
        };
        match reply {
            Reply::Body(code, body) => stream.write_all((head(code, body.len()) + &body).as_bytes())?,
            Reply::Stall => stream.write_all(head(200, 100).as_bytes())?,
            Reply::Busy(then) => {
                state.replies.lock().unwrap().insert(words[1].into(), *then);
                stream.write_all(b"HTTP/1.1 429 X\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n")?
            }
            Reply::Never | Reply::After(..) => {}
        }
    }
    Ok(())
}
