use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use super::*;

#[test]
fn drivers_are_told_only_as_a_whole_list() {
    let driver = |name: &str| {
        let mut driver = CSIDriver::default();
        driver.metadata.name = Some(name.into());
        driver
    };
    let told = RefCell::new(Vec::new());
    let sink = |update| {
        let Update::Drivers(drivers) = update else { panic!("{update:?} is not about drivers") };
        told.borrow_mut().push(drivers.into_keys().collect::<String>());
    };
    let first = [Event::Init, Event::InitApply(driver("a")), Event::InitDone, Event::Apply(driver("b"))];
    let second = [Event::Init, Event::InitApply(driver("b")), Event::InitDone, Event::Delete(driver("b"))];
    let mut drivers = BTreeMap::new();
    for event in first.into_iter().chain(second) {
        apply_to_drivers(event, &mut drivers, &sink);
    }
    assert_eq!(told.into_inner(), ["a", "ab", "b", ""]);
}

/// An API server with no pods and no drivers, whose watches stay silent.
#[derive(Default)]
struct Server {
    /// Requests that come meanwhile are never answered.
    is_frozen: bool,
    ignored_lists: usize,
    beats: usize,
}

async fn serve(stream: TcpStream, server: Arc<Mutex<Server>>) {
    let mut lines = BufReader::new(stream).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if !line.starts_with("GET ") || line.contains("watch=true") {
            continue;
        }
        let is_beat = line.starts_with("GET /version");
        let (status, body) = {
            let mut server = server.lock().unwrap();
            if server.is_frozen {
                server.ignored_lists += usize::from(!is_beat);
                continue;
            }
            server.beats += usize::from(is_beat);
            // A cluster may have taken away even the right to ask for the version.
            if is_beat { (403, "") } else { (200, r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#) }
        };
        let response = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{body}", body.len());
        _ = lines.get_mut().write_all(response.as_bytes()).await;
    }
}

async fn until(what: &str, is_done: impl Fn() -> bool) {
    let poll = async {
        while !is_done() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(30), poll).await.expect(what);
}

#[tokio::test]
async fn a_frozen_server_is_down_on_a_quiet_node_until_one_answers_again() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    config.root_cert = Some(Vec::new());
    let client = crate::cluster::client(config).unwrap();
    let server = Arc::new(Mutex::new(Server::default()));
    let accept = async {
        loop {
            tokio::spawn(serve(listener.accept().await.unwrap().0, server.clone()));
        }
    };
    let states = RefCell::new(Vec::new());
    let sink = |update| {
        if let Update::Up(is_up) = update {
            states.borrow_mut().push(is_up);
        }
    };
    let story = async {
        until("beats", || server.lock().unwrap().beats >= 3 && !states.borrow().is_empty()).await;
        assert_eq!(*states.borrow(), [true]);
        server.lock().unwrap().is_frozen = true;
        until("both lists to be sent again", || server.lock().unwrap().ignored_lists >= 2).await;
        assert_eq!(*states.borrow(), [true, false]);
        server.lock().unwrap().is_frozen = false;
        until("the recovery", || *states.borrow() == [true, false, true]).await;
    };
    let wait = Duration::from_secs(2);
    let patience = Patience { between_beats: Duration::from_millis(20), for_a_beat: wait, for_a_list: wait };
    tokio::select! {
        () = follow_with(patience, client, "node", mpsc::channel(1).1, sink) => unreachable!("it runs for ever"),
        () = accept => {}
        () = story => {}
    }
}
