//! Reading from the API server, quickly and in little memory.
//!
//! A list is one request, answered from the server's watch cache and cut into items as it arrives, so
//! memory holds one item and whatever the caller keeps of it.

mod items;

use std::io::Write as _;
use std::time::Duration;

use flate2::write::GzDecoder;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::{Client, Resource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use serde::de::DeserializeOwned;

use self::items::{Decode, Items};
use super::slim;
use crate::text::clipped;

/// How long the server may stay silent, before its answer or in the middle of it.
const PATIENCE: Duration = Duration::from_secs(20);

/// A server that sheds load says how long to stay away. It is asked again this often, after at most this long.
const RETRIES: usize = 5;
const LONGEST_RETRY_SECONDS: u64 = 15;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Refused by RBAC. The text is the server's, and names the user, verb and resource.
    #[error("{0}")]
    Forbidden(String),
    /// No such object, or the server does not have this API.
    #[error("{0}")]
    NotFound(String),
    #[error("the API server answered {status}: {message}")]
    Refused { status: u16, message: String },
    #[error("the API server was silent for {}s", .0.as_secs())]
    Silent(Duration),
    #[error("cannot reach the API server")]
    Unreachable(#[source] Box<kube::Error>),
    #[error("cannot read the API server's answer: {0}")]
    Malformed(String),
}

impl ReadError {
    fn malformed(error: impl ToString) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<kube::Error> for ReadError {
    fn from(error: kube::Error) -> Self {
        Self::Unreachable(Box::new(error))
    }
}

/// What to read. The type that an answer is read into is the caller's: one with few fields is faster.
#[derive(Clone, Debug)]
pub struct Query {
    path: String,
    parameters: Vec<(&'static str, String)>,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Whole,
    Metadata,
}

impl Query {
    /// The objects of a kind in a namespace. `None` is all namespaces, or a kind that has none.
    pub fn of<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        Self::at(K::url_path(&(), namespace.map(escaped).as_deref()))
    }

    pub fn at(path: impl Into<String>) -> Self {
        Self { path: path.into(), parameters: Vec::new(), form: Form::Whole }
    }

    /// One level down: an object's name, or a subresource.
    pub fn child(mut self, name: &str) -> Self {
        self.path = format!("{}/{}", self.path, escaped(name));
        self
    }

    pub fn labels(self, selector: &str) -> Self {
        self.with("labelSelector", selector)
    }

    pub fn fields(self, selector: &str) -> Self {
        self.with("fieldSelector", selector)
    }

    pub fn with(mut self, parameter: &'static str, value: &str) -> Self {
        self.parameters.push((parameter, escaped(value)));
        self
    }

    /// Asks for nothing but each object's `metadata`.
    pub fn metadata_only(self) -> Self {
        Self { form: Form::Metadata, ..self }
    }

    /// Hands each item of the list to `visit` as it arrives.
    pub async fn each<T: DeserializeOwned>(
        self,
        client: &Client,
        visit: impl FnMut(T),
    ) -> Result<(), ReadError> {
        self.items(client, None, visit).await
    }

    /// The same for pods, which the server writes several times faster as protobuf.
    pub async fn each_pod(self, client: &Client, visit: impl FnMut(slim::Pod)) -> Result<(), ReadError> {
        self.items(client, Some(|bytes| slim::Pod::decode(bytes)), visit).await
    }

    async fn items<T: DeserializeOwned>(
        self,
        client: &Client,
        protobuf: Option<Decode<T>>,
        mut visit: impl FnMut(T),
    ) -> Result<(), ReadError> {
        let accept = match self.form {
            _ if protobuf.is_some() => "application/vnd.kubernetes.protobuf,application/json",
            Form::Whole => "application/json",
            Form::Metadata => {
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
            }
        };
        // Version 0 is the watch cache, which spares etcd and is at most moments behind it.
        let mut answer = self.with("resourceVersion", "0").send(client, accept).await?;
        let mut items = Items::new(if answer.protobuf { protobuf } else { None });
        loop {
            let more = answer.read().await?;
            items.take(answer.buffer(), more, &mut visit).map_err(ReadError::Malformed)?;
            if !more {
                return Ok(());
            }
        }
    }

    /// One object, or `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(self, client: &Client) -> Result<Option<T>, ReadError> {
        let accept = match self.form {
            Form::Metadata => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
            Form::Whole => "application/json",
        };
        match self.send(client, accept).await {
            Ok(answer) => serde_json::from_slice(&answer.whole().await?).map_err(ReadError::malformed),
            Err(ReadError::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// An answer that is not an object, such as a container's log.
    pub async fn text(self, client: &Client) -> Result<String, ReadError> {
        let bytes = self.send(client, "application/json,*/*").await?.whole().await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    async fn send(self, client: &Client, accept: &str) -> Result<Answer, ReadError> {
        let parameters: Vec<_> =
            self.parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let request = http::Request::get(format!("{}?{}", self.path, parameters.join("&")))
            .header(ACCEPT, accept)
            .header(ACCEPT_ENCODING, "gzip")
            .body(())
            .map_err(kube::Error::HttpError)?;
        let (head, body) = send(client, &request).await?.into_parts();
        let says = |name, value: &str| head.headers.get(name).is_some_and(|said| said == value);
        let sink = match says(CONTENT_ENCODING, "gzip") {
            true => Sink::Gzip(Box::new(GzDecoder::new(Vec::new()))),
            false => Sink::Plain(Vec::new()),
        };
        let answer = Answer { body, sink, protobuf: says(CONTENT_TYPE, PROTOBUF) };
        if head.status.is_success() {
            return Ok(answer);
        }
        let message = answer.complaint().await?;
        Err(match head.status.as_u16() {
            403 => ReadError::Forbidden(message),
            404 => ReadError::NotFound(message),
            status => ReadError::Refused { status, message },
        })
    }
}

struct Answer {
    body: Body,
    sink: Sink,
    protobuf: bool,
}

enum Sink {
    Plain(Vec<u8>),
    Gzip(Box<GzDecoder<Vec<u8>>>),
}

impl Answer {
    /// Adds what has arrived to the buffer. False when the answer has ended.
    async fn read(&mut self) -> Result<bool, ReadError> {
        let frame = patiently(self.body.frame()).await?.transpose()?;
        let data = frame.as_ref().and_then(|frame| frame.data_ref()).map_or(&[][..], |data| data);
        match &mut self.sink {
            Sink::Plain(buffer) => buffer.extend_from_slice(data),
            Sink::Gzip(decoder) if frame.is_some() => {
                decoder.write_all(data).map_err(ReadError::malformed)?
            }
            Sink::Gzip(decoder) => decoder.try_finish().map_err(ReadError::malformed)?,
        }
        Ok(frame.is_some())
    }

    fn buffer(&mut self) -> &mut Vec<u8> {
        match &mut self.sink {
            Sink::Plain(buffer) => buffer,
            Sink::Gzip(decoder) => decoder.get_mut(),
        }
    }

    async fn whole(mut self) -> Result<Vec<u8>, ReadError> {
        while self.read().await? {}
        Ok(std::mem::take(self.buffer()))
    }

    /// The message of a failure's Status. A proxy in front of the server may send plain text instead.
    async fn complaint(self) -> Result<String, ReadError> {
        let protobuf = self.protobuf;
        let bytes = self.whole().await?;
        if protobuf {
            return items::complaint(&bytes).ok_or_else(|| ReadError::malformed("the status is cut short"));
        }
        Ok(match serde_json::from_slice::<kube::core::Status>(&bytes) {
            Ok(status) => status.message,
            Err(_) => clipped(String::from_utf8_lossy(&bytes).trim(), 300).to_owned(),
        })
    }
}

/// Sends a request, and again when a busy server says so.
pub(super) async fn send(
    client: &Client,
    request: &http::Request<()>,
) -> Result<http::Response<Body>, ReadError> {
    let once = async || Ok(patiently(client.send(request.clone().map(|()| Body::empty()))).await??);
    for _ in 0..RETRIES {
        let response = once().await?;
        let asked =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let seconds = match (response.status().as_u16(), asked) {
            (429, _) | (500..600, Some(_)) => asked.unwrap_or(1).min(LONGEST_RETRY_SECONDS),
            _ => return Ok(response),
        };
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
    once().await
}

async fn patiently<T>(task: impl Future<Output = T>) -> Result<T, ReadError> {
    tokio::time::timeout(PATIENCE, task).await.map_err(|_| ReadError::Silent(PATIENCE))
}

/// Text as one segment or parameter of a URL.
fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}
