//! One filter's objection to one node.

use super::{Code, Next};
use crate::cluster::requests::Milli;

#[derive(Clone)]
pub struct Fault {
    pub code: Code,
    /// What the pod asks for, in a sentence.
    pub need: String,
    /// What this node has instead. It follows the node's name.
    pub found: String,
    /// How far off the node is, against others with the same fault.
    pub gap: Milli,
    /// A step that suits it better than the one for its code.
    pub next: Option<Next>,
}

impl Fault {
    pub fn new(code: Code, need: String, found: String) -> Self {
        Self { code, need, found, gap: 0, next: None }
    }

    pub fn advising(self, next: Option<Next>) -> Self {
        Self { next, ..self }
    }

    /// It ends when the node is back in service.
    pub fn is_passing(&self) -> bool {
        matches!(self.code, Code::NodeCordoned | Code::NodeNotReady)
    }
}
