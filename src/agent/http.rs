//! The HTTP routes. They read the tracker's state and never wait for a volume or the API.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::state::Shared;
use crate::time::Steady;

/// Past this many, the oldest connection is closed, so idle clients cannot lock a scrape out.
const MOST_CONNECTIONS: usize = 32;
/// A connection serves one request, and is closed after this long whatever its client is doing.
const CONNECTION_LIFE: Duration = Duration::from_secs(15);

const TEXT: &str = "text/plain; charset=utf-8";

pub async fn serve(listener: TcpListener, shared: Shared) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        let shared = shared.clone();
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(respond(&shared, request.method(), request.uri().path())))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service);
        connections
            .push_back(tokio::spawn(async { _ = tokio::time::timeout(CONNECTION_LIFE, connection).await }));
        // Each connection gets its turn before the next can push it out.
        tokio::task::yield_now().await;
    }
}

fn respond(shared: &Shared, method: &Method, path: &str) -> Response<Full<Bytes>> {
    let (state, now) = (shared.lock(), Steady::now());
    let (status, content_type, body): (_, _, Bytes) = match path {
        _ if method != Method::GET && method != Method::HEAD => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET is served\n".into())
        }
        "/metrics" => {
            let text = state.metrics.render(state.tracker.report(now), state.sources(now));
            (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text.into())
        }
        "/api/v1/volumes" => {
            let json = serde_json::to_vec(&state.tracker.report(now)).expect("a report has only string keys");
            (StatusCode::OK, "application/json", json.into())
        }
        // This runs on the main loop's thread and under its lock, so it hangs if the loop does.
        "/healthz" => (StatusCode::OK, TEXT, "ok\n".into()),
        "/readyz" if state.tracker.is_ready() => (StatusCode::OK, TEXT, "ok\n".into()),
        "/readyz" => {
            (StatusCode::SERVICE_UNAVAILABLE, TEXT, "this node's pods have not been listed yet\n".into())
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "try /metrics, /api/v1/volumes, /healthz or /readyz\n".into()),
    };
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, content_type);
    response.body(Full::new(body)).expect("the header is a constant")
}
