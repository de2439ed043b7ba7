//! The agent against a real kubelet. How close its figures come is for `make accuracy` to say; these
//! tests allow for a loaded machine.

mod advice;
mod ahead;
mod containers;
mod endings;
mod exclusions;
mod harm;
mod outages;
mod scene;
mod timing;
mod witnesses;
