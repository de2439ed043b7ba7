//! Which files to stat, so that every block of inodes is read with as few calls as may be.

/// Inodes to a block on ext4. An xfs cluster and a btrfs leaf hold more, and get a spare stat or two.
const PER_BLOCK: u64 = 16;

/// Blocks that are remembered, in 512 KiB: those of two million inodes.
const SLOTS: u64 = 1 << 17;

/// The cache that a block takes, and that an inode and its name take once they are looked up.
const BLOCK_BYTES: u64 = 4096;
const INODE_BYTES: u64 = 1300;

/// The blocks of inodes that were asked for lately. Forgetting one costs only a stat.
#[derive(Debug)]
pub struct InodeBlocks {
    tags: Vec<u32>,
    bytes: u64,
}

impl InodeBlocks {
    pub fn new() -> Self {
        Self { tags: vec![0; SLOTS as usize], bytes: 0 }
    }

    /// The cache that all these inodes take.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Notes a directory that has been opened.
    pub fn opened(&mut self, inode: u64) {
        self.insert(inode);
        self.bytes += INODE_BYTES;
    }

    /// Says whether a file is to be statted, and if so notes it.
    pub fn wants(&mut self, inode: u64) -> bool {
        let is_new = self.insert(inode);
        if is_new {
            self.bytes += INODE_BYTES;
        }
        is_new
    }

    /// Notes the block of `inode`, and says whether it is a new one.
    fn insert(&mut self, inode: u64) -> bool {
        let block = inode / PER_BLOCK;
        let round = block / SLOTS;
        // Filesystems start their groups of inodes at round numbers, which would all share the first slots.
        let slot = (block % SLOTS + round.wrapping_mul(0x9e37) % SLOTS) % SLOTS;
        let tag = (round as u32).wrapping_add(1);
        let is_new = std::mem::replace(&mut self.tags[slot as usize], tag) != tag;
        if is_new {
            self.bytes += BLOCK_BYTES;
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_inode_of_each_block_is_new_in_whatever_order_they_come() {
        let mut inodes: Vec<u64> =
            (0..4).flat_map(|group| (0..1600).map(move |n| (group << 27) + n)).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut inodes);
        let mut blocks = InodeBlocks::new();
        assert_eq!(inodes.into_iter().filter(|&inode| blocks.wants(inode)).count(), 400);
        assert_eq!(blocks.bytes(), 400 * (BLOCK_BYTES + INODE_BYTES));
    }
}
