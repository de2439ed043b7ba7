//! What the agent's presence costs the kubelet. The two share the client's caches, and a listing that the
//! agent left there would make each of the kubelet's stats a request.

use anyhow::Result;

use crate::requests::Requests;
use crate::scene::{GID, Scene, create, node, wait_timer};
use crate::share::Kind;

const ENTRIES: u64 = 1000;
const MOST_EXTRA_PERCENT: usize = 5;

/// The requests during a chown of the freshly mounted share: the kubelet's, and everyone else's.
fn chown(scene: &Scene, pod: &str) -> Result<(Requests, Requests)> {
    scene.share.mount()?;
    let before = node().chown_timer(&scene.plugin)?;
    let requests = Requests::during(|| {
        create(scene.pod(pod))?;
        wait_timer(&scene.plugin, before.count + 1).map(drop)
    })?;
    Ok(requests.split("kubelet"))
}

fn compare(kind: Kind) -> Result<()> {
    let scene = Scene::new("cost", kind, ENTRIES)?;
    let (alone, _) = chown(&scene, "alone")?;
    node().delete_pod("default", "alone")?;
    let (agent, before) = (node().agent(&[])?, node().chown_timer(&scene.plugin)?);
    let (beside, others) = chown(&scene, "beside")?;
    println!(
        "\n{kind:?}, {ENTRIES} entries\n  kubelet alone {alone}\n  kubelet beside {beside}\n  agent {others}"
    );

    assert!(alone.count() > 0, "the trace has missed the kubelet");
    assert_eq!(
        scene.only_chown(&agent, before)?["entries"],
        scene.entries,
        "the agent did not count meanwhile"
    );
    assert!(beside.count() * 100 <= alone.count() * (100 + MOST_EXTRA_PERCENT));
    Ok(())
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn the_kubelet_makes_hardly_more_requests_on_nfs_3() -> Result<()> {
    compare(Kind::Nfs3)
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn the_kubelet_makes_hardly_more_requests_on_nfs_4() -> Result<()> {
    compare(Kind::Nfs4Xfs)
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn the_kubelet_makes_hardly_more_requests_on_smb() -> Result<()> {
    compare(Kind::Smb(GID))
}
