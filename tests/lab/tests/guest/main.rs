//! What needs the guest's kernel: real NFS and SMB, and cgroup v2 alone. `make test-guest` runs these one at
//! a time. Emulation makes seconds meaningless, so they assert on counts, and print their figures.

// Tests run in the order of their names. These come before the node boots, which would slow them tenfold.
mod census;
mod cost;
mod read_ahead;
mod requests;
mod scene;
mod share;
mod witnesses;
