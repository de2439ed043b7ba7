//! Cuts a list into its items while the rest is still on its way.

use prost::encoding::{decode_key, decode_varint};
use serde::de::DeserializeOwned;

/// Reads one item of a list in protobuf.
pub(super) type Decode<T> = fn(&[u8]) -> Result<T, prost::DecodeError>;

/// The tags of a list's items, and of a failure's message.
const ITEMS: u32 = 2;
const MESSAGE: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Before,
    Among,
    /// Protobuf has no closing bracket; it says up front how many bytes the list has.
    Within(usize),
    After,
}

pub(super) struct Items<T> {
    /// `None` for JSON.
    protobuf: Option<Decode<T>>,
    position: Position,
    /// Half an item is parsed again only once the buffer has doubled, which keeps the work linear.
    wanted: usize,
}

impl<T: DeserializeOwned> Items<T> {
    pub fn new(protobuf: Option<Decode<T>>) -> Self {
        Self { protobuf, position: Position::Before, wanted: 0 }
    }

    /// Visits and removes the whole items in `buffer`. `more` is false on the last call.
    pub fn take(
        &mut self,
        buffer: &mut Vec<u8>,
        more: bool,
        visit: &mut impl FnMut(T),
    ) -> Result<(), String> {
        if more && buffer.len() < self.wanted {
            return Ok(());
        }
        let mut used = 0;
        while self.position != Position::After {
            let rest = &buffer[used..];
            let step = match self.protobuf {
                Some(decode) => self.protobuf_step(rest, decode, visit),
                None => self.json_step(rest, visit),
            };
            let Some(length) = step? else { break };
            used += length;
        }
        buffer.drain(..used);
        self.wanted = buffer.len() * 2;
        if more || self.position == Position::After { Ok(()) } else { Err("the list is cut short".into()) }
    }

    /// The bytes that one step consumed, or `None` if it needs more.
    fn json_step(&mut self, bytes: &[u8], visit: &mut impl FnMut(T)) -> Result<Option<usize>, String> {
        let next = |from: usize| {
            (from..bytes.len()).find(|&at| !bytes[at].is_ascii_whitespace() && !b",:".contains(&bytes[at]))
        };
        if self.position == Position::Before {
            // Only a kind, a version and list metadata can come first, and none holds this text.
            const KEY: &[u8] = b"\"items\"";
            let Some(at) = memchr::memmem::find(bytes, KEY).and_then(|key| next(key + KEY.len())) else {
                return Ok(None);
            };
            // An empty list may be `null`.
            self.position = if bytes[at] == b'[' { Position::Among } else { Position::After };
            return Ok(Some(at + 1));
        }
        let Some(at) = next(0) else { return Ok(None) };
        if bytes[at] == b']' {
            self.position = Position::After;
            return Ok(Some(at + 1));
        }
        let mut stream = serde_json::Deserializer::from_slice(&bytes[at..]).into_iter();
        match stream.next() {
            Some(Ok(item)) => {
                visit(item);
                Ok(Some(at + stream.byte_offset()))
            }
            Some(Err(error)) if !error.is_eof() => Err(error.to_string()),
            _ => Ok(None),
        }
    }

    fn protobuf_step(
        &mut self,
        bytes: &[u8],
        decode: Decode<T>,
        visit: &mut impl FnMut(T),
    ) -> Result<Option<usize>, String> {
        let mut rest = bytes;
        let left = if let Position::Within(left) = self.position {
            let Some((tag, content)) = field(&mut rest) else { return Ok(None) };
            if tag == ITEMS {
                visit(decode(content).map_err(|error| error.to_string())?);
            }
            left.saturating_sub(bytes.len() - rest.len())
        } else {
            let Some(length) = open_envelope(&mut rest) else { return Ok(None) };
            length
        };
        self.position = if left == 0 { Position::After } else { Position::Within(left) };
        Ok(Some(bytes.len() - rest.len()))
    }
}

/// Takes a field's tag and length off the front. Every field that is met here has a length.
fn field_head(bytes: &mut &[u8]) -> Option<(u32, usize)> {
    Some((decode_key(bytes).ok()?.0, decode_varint(bytes).ok()?.try_into().ok()?))
}

/// Takes a whole field off the front, or returns `None` if it is not all there.
fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (tag, length) = field_head(bytes)?;
    Some((tag, bytes.split_off(..length)?))
}

/// Takes an answer's magic number and type off the front, and returns the length of the object that follows.
fn open_envelope(answer: &mut &[u8]) -> Option<usize> {
    *answer = answer.strip_prefix(b"k8s\0")?;
    field(answer)?;
    Some(field_head(answer)?.1)
}

/// The message of a failure's Status in protobuf.
pub(super) fn complaint(mut answer: &[u8]) -> Option<String> {
    open_envelope(&mut answer)?;
    let (_, message) = std::iter::from_fn(|| field(&mut answer)).find(|(tag, _)| *tag == MESSAGE)?;
    Some(String::from_utf8_lossy(message).into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::slim;

    fn read<T: DeserializeOwned>(
        protobuf: Option<Decode<T>>,
        list: &[u8],
        chunk: usize,
    ) -> Result<Vec<T>, String> {
        let (mut items, mut buffer, mut all) = (Items::new(protobuf), Vec::new(), Vec::new());
        for part in list.chunks(chunk) {
            buffer.extend(part);
            items.take(&mut buffer, true, &mut |item| all.push(item))?;
        }
        items.take(&mut buffer, false, &mut |item| all.push(item))?;
        Ok(all)
    }

    fn nested(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        [&[tag << 3 | 2, body.len() as u8], &body[..]].concat()
    }

    #[test]
    fn json_items_survive_any_chunking_and_a_cut_list_is_an_error() {
        let list = br#"{"kind":"L","metadata":{},"items": [ {"a":"]\"items\""} , {"b":[1.5e3,true]}]}"#;
        for chunk in 1..list.len() {
            let expected = [json!({"a": "]\"items\""}), json!({"b": [1500.0, true]})];
            assert_eq!(read::<Value>(None, list, chunk).unwrap(), expected);
        }
        assert_eq!(read::<Value>(None, br#"{"items":null}"#, 3), Ok(vec![]));
        assert!(read::<Value>(None, &list[..list.len() - 2], 7).is_err());
    }

    #[test]
    fn a_pod_in_protobuf_reads_as_it_does_in_json() {
        let label = |key: &[u8], value: &[u8]| nested(11, &[&nested(1, &[key]), &nested(2, &[value])]);
        let metadata =
            nested(1, &[&nested(1, &[b"web"]), &nested(6, &[b"7"]), &label(b"a", b""), &label(b"b", b"\"")]);
        let container = |name: &[u8]| nested(2, &[&nested(1, &[name])]);
        let spec =
            nested(2, &[&container(b"x"), &container(b"y"), &nested(10, &[]), &nested(14, &[&[5 << 3, 0]])]);
        let pod = nested(2, &[&metadata, &spec]);
        let list = [b"k8s\0".to_vec(), nested(1, &[]), nested(2, &[&nested(1, &[]), &pod, &pod])].concat();
        let protobuf: Option<Decode<slim::Pod>> = Some(|bytes| prost::Message::decode(bytes));
        let expected: slim::Pod = slim::narrow(&json!({
            "metadata": {"name": "web", "labels": {"a": "", "b": "\""}},
            "spec": {"containers": [{"name": "x"}, {"name": "y"}], "securityContext": {"fsGroup": 0}},
        }));
        for chunk in 1..list.len() {
            assert_eq!(read(protobuf, &list, chunk).unwrap(), [expected.clone(), expected.clone()]);
        }
        assert!(read(protobuf, &list[..list.len() - 1], 7).is_err());
    }
}
