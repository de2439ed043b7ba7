//! The log's account of a walk.

use crate::kubelet::refusal::Refusal;
use crate::time::Steady;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Told {
    pub started: Option<Steady>,
    /// The first and the latest line that only a running walk logs.
    pub first_sign: Option<Steady>,
    pub last_sign: Option<Steady>,
    /// When the walk ended, if there was one.
    pub ended: Option<Steady>,
    pub aborted: bool,
    /// Why the storage refused to change the root.
    pub refused: Option<Refusal>,
}

impl Told {
    pub fn is_proof(&self) -> bool {
        self.started.is_some() || self.first_sign.is_some()
    }

    /// Adds later news. What has been said stands.
    pub(super) fn merged(self, news: Self) -> Self {
        if self.ended.is_some() && self.is_proof() {
            return self;
        }
        Self {
            started: self.started.or(news.started),
            first_sign: self.first_sign.or(news.first_sign),
            last_sign: self.last_sign.max(news.last_sign),
            ended: self.ended.or(news.ended),
            aborted: self.aborted || news.aborted,
            refused: self.refused.or(news.refused),
        }
    }
}
