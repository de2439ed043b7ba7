//! One filter's objection to one node.

use super::Code;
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
}

impl Fault {
    pub fn new(code: Code, need: String, found: String) -> Self {
        Self { code, need, found, gap: 0 }
    }

    /// It ends when the node is back in service.
    pub fn is_passing(&self) -> bool {
        matches!(self.code, Code::NodeCordoned | Code::NodeNotReady)
    }
}
