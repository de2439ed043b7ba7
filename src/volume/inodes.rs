//! Which files to stat, so that every block of inodes is read with as few calls as may be.

/// Inodes to a block on ext4. An xfs cluster and a btrfs leaf hold more, and get a spare stat or two.
const PER_BLOCK: u64 = 16;

/// Blocks that are remembered, in 512 KiB: those of two million inodes.
const SLOTS: u64 = 1 << 17;

/// Each directory brings a block of its own into the cache. After this many, a block may have been evicted.
const DIRECTORIES_AN_AGE: u64 = 4096;

/// The cache that a block takes, and that an inode and its name take once they are looked up.
const BLOCK_BYTES: u64 = 4096;
const INODE_BYTES: u64 = 1300;

/// Cache that has been filled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bytes {
    /// The inodes of directories.
    pub directories: u64,
    /// The inodes of files, and the blocks that hold any inodes.
    pub others: u64,
}

impl Bytes {
    pub const DIRECTORY: Self = Self { directories: INODE_BYTES, others: 0 };
}

impl std::ops::AddAssign for Bytes {
    fn add_assign(&mut self, more: Self) {
        self.directories += more.directories;
        self.others += more.others;
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    /// Which of the blocks that share the slot it holds. 0 for none.
    tag: u16,
    /// When that was last asked for.
    age: u16,
}

/// The blocks of inodes that were asked for lately. Forgetting one costs only a stat.
#[derive(Debug)]
pub struct InodeBlocks {
    slots: Vec<Slot>,
    directories: u64,
    bytes: Bytes,
}

impl InodeBlocks {
    pub fn new() -> Self {
        Self { slots: vec![Slot::default(); SLOTS as usize], directories: 0, bytes: Bytes::default() }
    }

    /// The cache that inodes have taken since the last call.
    pub fn take_bytes(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes)
    }

    /// Notes a directory that has been opened.
    pub fn opened(&mut self, inode: u64) {
        self.insert(inode);
        self.directories += 1;
        self.bytes += Bytes::DIRECTORY;
    }

    /// Says whether a file is to be statted, and if so notes it.
    pub fn wants(&mut self, inode: u64) -> bool {
        let is_wanted = self.insert(inode);
        if is_wanted {
            self.bytes.others += INODE_BYTES;
        }
        is_wanted
    }

    /// Notes the block of `inode`, and says whether it may be missing from the cache.
    fn insert(&mut self, inode: u64) -> bool {
        let block = inode / PER_BLOCK;
        let round = block / SLOTS;
        // Filesystems start their groups of inodes at round numbers, which would all share the first slots.
        let index = (block % SLOTS + round.wrapping_mul(0x9e37) % SLOTS) % SLOTS;
        let tag = (round % u64::from(u16::MAX)) as u16 + 1;
        let age = (self.directories / DIRECTORIES_AN_AGE) as u16;
        let before = std::mem::replace(&mut self.slots[index as usize], Slot { tag, age });
        if before.tag != tag {
            self.bytes.others += BLOCK_BYTES;
        }
        before.tag != tag || age.wrapping_sub(before.age) > 1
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
        assert_eq!(blocks.take_bytes(), Bytes { directories: 0, others: 400 * (BLOCK_BYTES + INODE_BYTES) });
    }

    #[test]
    fn a_block_is_asked_for_again_after_many_directories() {
        let mut blocks = InodeBlocks::new();
        assert!(blocks.wants(1) && !blocks.wants(2));
        (0..2 * DIRECTORIES_AN_AGE).for_each(|_| blocks.opened(100));
        assert!(blocks.wants(3) && !blocks.wants(4));
    }
}
