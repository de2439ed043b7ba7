//! Asking the agents, through the API server's pod proxy.

mod discovery;

use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::timeout;

pub use self::discovery::{Agent, FindError, find};
use crate::text::{clipped, duration};

pub const TIMEOUT: Duration = Duration::from_secs(5);

/// About ten times the report of a node with 500 volumes.
const REPORT_LIMIT_MIB: usize = 8;

/// Each request in flight costs a TLS handshake, so a few connections serve a healthy fleet best. A
/// request that outlasts `PROMPT` gives up its turn, or a rack of silent agents would hold up the rest.
const PROMPT_REQUESTS: usize = 16;
const PROMPT: Duration = Duration::from_millis(250);
const ALL_REQUESTS: usize = 128;

/// What the agents said, in the order of their nodes' names.
#[derive(Debug)]
pub struct Answers<R> {
    /// Each report with the node that the API server, not the report, says it came from.
    pub reports: Vec<(String, R)>,
    pub silent: Vec<Silent>,
}

impl<R> Default for Answers<R> {
    fn default() -> Self {
        Self { reports: Vec::new(), silent: Vec::new() }
    }
}

/// An agent that gave no usable answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Silent {
    pub node: String,
    pub namespace: String,
    pub pod: String,
    pub reason: String,
    /// The user may not ask, which says nothing about the agent.
    #[serde(skip)]
    pub forbidden: bool,
}

#[derive(Debug, thiserror::Error)]
enum AskError {
    #[error("its pod is not running")]
    NotRunning,
    #[error("no answer in {}", duration(.0.as_secs_f64()))]
    Timeout(Duration),
    #[error("you may not get pods/proxy in namespace {0}")]
    Forbidden(String),
    #[error("HTTP {0}: {1}")]
    Refused(u16, String),
    #[error("its answer is over {REPORT_LIMIT_MIB} MiB")]
    TooLarge,
    #[error("its answer is not a report: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("{0}")]
    Transport(Box<dyn std::error::Error + Send + Sync>),
}

/// Gets every agent's report, giving each one `patience` to answer.
pub async fn ask<R: DeserializeOwned>(
    client: &kube::Client,
    agents: &[Agent],
    patience: Duration,
) -> Answers<R> {
    let turns = &Semaphore::new(PROMPT_REQUESTS);
    let requests = agents.iter().map(|agent| async move {
        let turn = turns.acquire().await;
        let mut request = pin!(timeout(patience, report(client, agent)));
        let prompt = timeout(PROMPT, &mut request).await;
        drop(turn);
        let outcome = match prompt {
            Ok(outcome) => outcome,
            Err(_) => request.await,
        };
        (agent, outcome.unwrap_or(Err(AskError::Timeout(patience))))
    });
    let mut outcomes: Vec<_> = stream::iter(requests).buffer_unordered(ALL_REQUESTS).collect().await;
    outcomes.sort_by_key(|(agent, _)| &agent.node);

    let mut answers = Answers::default();
    for (agent, outcome) in outcomes {
        match outcome {
            Ok(report) => answers.reports.push((agent.node.clone(), report)),
            Err(error) => answers.silent.push(Silent {
                node: agent.node.clone(),
                namespace: agent.namespace.clone(),
                pod: agent.pod.clone(),
                forbidden: matches!(error, AskError::Forbidden(_)),
                reason: clipped(&error.to_string(), 240).to_owned(),
            }),
        }
    }
    answers
}

async fn report<R: DeserializeOwned>(client: &kube::Client, agent: &Agent) -> Result<R, AskError> {
    let Agent { namespace, pod, port, running: true, .. } = agent else {
        return Err(AskError::NotRunning);
    };
    let request =
        http::Request::get(format!("/api/v1/namespaces/{namespace}/pods/{pod}:{port}/proxy/api/v1/volumes"))
            .body(())
            .map_err(|error| AskError::Transport(error.into()))?;
    let response =
        super::list::send(client, &request).await.map_err(|error| AskError::Transport(error.into()))?;
    let status = response.status();
    let body =
        Limited::new(response.into_body(), REPORT_LIMIT_MIB << 20).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() { AskError::TooLarge } else { AskError::Transport(error) }
        })?;
    let body = body.to_bytes();
    match status {
        http::StatusCode::OK => Ok(serde_json::from_slice(&body)?),
        http::StatusCode::FORBIDDEN => Err(AskError::Forbidden(namespace.clone())),
        _ => {
            let message = serde_json::from_slice::<kube::core::Status>(&body)
                .map_or_else(|_| String::from_utf8_lossy(&body).trim().to_owned(), |status| status.message);
            Err(AskError::Refused(status.as_u16(), message))
        }
    }
}
