//! Notices an API server that keeps its connections open and answers nothing.
//!
//! A watch on such a server looks like one on a quiet node. So the agent asks for `/version` now and then:
//! it needs no permission, reads no storage, and keeps one connection open, so there is no new handshake.

use std::time::Duration;

use futures::{Stream, stream};
use kube::Client;
use tokio::time::{sleep, timeout};

#[derive(Clone, Copy)]
pub struct Patience {
    /// From one beat's end to the next one's start.
    pub between_beats: Duration,
    pub for_a_beat: Duration,
    pub for_a_list: Duration,
}

impl Patience {
    /// A frozen server shows within 50 s. A busy one may queue a request for 15 s, and gives up on a list
    /// after 60 s.
    pub const USUAL: Self = Self {
        between_beats: Duration::from_secs(30),
        for_a_beat: Duration::from_secs(20),
        for_a_list: Duration::from_secs(65),
    };
}

#[derive(Debug, thiserror::Error)]
pub enum Missed {
    #[error("the API server has not answered for {0:?}")]
    Silent(Duration),
    #[error(transparent)]
    Failed(Box<kube::Error>),
}

/// Beats for ever, and yields those that the server misses.
pub fn missed_beats(client: &Client, patience: Patience) -> impl Stream<Item = Missed> {
    stream::unfold((), move |()| async move {
        loop {
            sleep(patience.between_beats).await;
            if let Err(missed) = beat(client, patience.for_a_beat).await {
                return Some((missed, ()));
            }
        }
    })
}

async fn beat(client: &Client, limit: Duration) -> Result<(), Missed> {
    let request = http::Request::get("/version").body(Vec::new()).expect("the path is a constant");
    match timeout(limit, client.request_text(request)).await {
        Ok(Ok(_)) => Ok(()),
        // A refusal shows a live server too. A 5xx may be a proxy's, for a server that it cannot reach.
        Ok(Err(kube::Error::Api(status))) if status.code < 500 => Ok(()),
        Ok(Err(error)) => Err(Missed::Failed(error.into())),
        Err(_) => Err(Missed::Silent(limit)),
    }
}
