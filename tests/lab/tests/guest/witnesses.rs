//! What the agent says of the real kubelet's chown on real NFS and SMB.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use lab::{Agent, ChownTimer, Pod, Run, wait_for};
use serde_json::{Value, json};

use crate::scene::{GID, Scene, create, node};
use crate::share::{BadNetwork, Kind};

const ENTRIES: u64 = 300;
const FLAGS: [&str; 1] = ["--slow-threshold=2s"];

/// The milliseconds each way that make a chown last several seconds, even without emulation. On NFS it makes
/// two requests for each entry. On SMB it only lists, and its changes never leave the client.
fn delay_for(kind: Kind) -> u32 {
    if matches!(kind, Kind::Smb(_)) { 50 } else { 4 }
}

/// The report once the volume is counted and no chown is running.
fn settled(scene: &Scene, agent: &Agent) -> Result<Value> {
    scene.report(agent, "a forecast", |volume| {
        volume["entries"].is_u64() && volume["predicted_seconds"].is_f64() && volume["chowns"] == json!([])
    })
}

fn wait_progress(scene: &Scene, agent: &Agent) -> Result<Value> {
    scene.report(agent, "progress", |volume| volume["chowns"][0]["progress_ratio"].as_f64() > Some(0.0))
}

#[track_caller]
fn assert_forecasts_a_chown(volume: &Value) {
    let seconds = volume["predicted_seconds"].as_f64();
    assert!(volume["pods"][0]["next_start"] == "chown" && seconds > Some(0.0), "a false all-clear: {volume}");
}

/// One agent watches the chown, one has no watches, and one comes after it.
fn witness(kind: Kind) -> Result<()> {
    let scene = Scene::new("seen", kind, ENTRIES)?;
    // With every entry right already, the chown changes nothing. That is the case at each start but the first.
    let mut repair = node().chownwatch(&["repair", &format!("--fs-group={GID}"), "--apply"]);
    repair.arg(&scene.share.backing).text()?;
    scene.share.mount()?;
    let (agent, unwatched) = (node().agent(&FLAGS)?, node().agent(&["--watch-budget=0"])?);
    let network = BadNetwork::slow(delay_for(kind))?;
    create(scene.pod("app"))?;
    let chown = scene.only_chown(&agent, ChownTimer::default())?;
    assert_eq!(chown["ending"], "completed", "{chown}");
    assert!(chown["evidence"] == "ctime" || chown["evidence"] == "watch", "not exact: {chown}");
    drop(network);
    node().wait_ready("default", "app")?;

    let late = node().agent(&FLAGS)?;
    wait_for("the late agent to sample the volume", || {
        Ok(late.volumes()?["volumes"][0]["drift"].is_object().then_some(()))
    })?;
    for (name, agent) in [("watching", &agent), ("unwatched", &unwatched), ("late", &late)] {
        let volume = settled(&scene, agent)?;
        let [seconds, basis, confirmed] = ["predicted_seconds", "basis", "confirmed"].map(|key| &volume[key]);
        println!("  {name} agent forecasts {seconds} s, basis {basis}, confirmed {confirmed}");
        assert_forecasts_a_chown(&volume);
        assert_eq!(volume["entries"], scene.entries);
    }
    assert_eq!(settled(&scene, &agent)?["confirmed"], true);
    assert_eq!((scene.chowns(&agent).len(), scene.chowns(&late).len()), (1, 0));
    Ok(())
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_chown_is_timed_and_forecast_on_nfs_3() -> Result<()> {
    witness(Kind::Nfs3)
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_chown_is_timed_and_forecast_on_nfs_4() -> Result<()> {
    witness(Kind::Nfs4)
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_chown_is_timed_and_forecast_on_smb_that_shows_the_pods_group() -> Result<()> {
    witness(Kind::Smb(GID))
}

/// Each call succeeds and changes nothing, so the root looks as if no one had walked.
#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_chown_is_timed_and_forecast_on_smb_that_keeps_another_group() -> Result<()> {
    witness(Kind::Smb(0))
}

/// A running pod renames and writes the first entries, while another pod starts and is spared its chown.
fn skip_beside_a_busy_pod(kind: Kind) -> Result<()> {
    const BUSY: &str = "umask 2; cd /data; first=$(find . -type f | head -n 8)
        while sleep 0.2; do for it in $first; do mv $it $it.old; mv $it.old $it; done; echo >>$it; done";
    let scene = Scene::new("skipped", kind, ENTRIES)?;
    let mut repair = node().chownwatch(&["repair", &format!("--fs-group={GID}"), "--apply"]);
    repair.arg(&scene.share.backing).text()?;
    scene.share.mount()?;
    let agent = node().agent(&FLAGS)?;
    create(scene.pod("busy").policy("OnRootMismatch").script(BUSY))?;
    wait_for("the pod to write", || {
        let mut entries = walkdir::WalkDir::new(&scene.share.backing).into_iter().flatten();
        Ok(entries.any(|it| it.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)).then_some(()))
    })?;
    create(scene.pod("new").policy("OnRootMismatch"))?;
    node().wait_ready("default", "new")?;
    let volume = scene.report(&agent, "both pods to skip", |volume| {
        [0, 1].iter().all(|&pod| volume["pods"][pod]["next_start"] == "root-matches")
    })?;
    assert_eq!(node().chown_timer(&scene.plugin)?.count, 0);
    assert!(volume["chowns"] == json!([]) && volume["last_chown"].is_null(), "a phantom: {volume}");
    assert_eq!(json!(scene.chowns(&agent)), json!([]));
    Ok(())
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_busy_pod_makes_no_phantom_on_nfs() -> Result<()> {
    skip_beside_a_busy_pod(Kind::Nfs4)
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_busy_pod_makes_no_phantom_on_smb() -> Result<()> {
    skip_beside_a_busy_pod(Kind::Smb(GID))
}

fn hang_in_the_middle(kind: Kind) -> Result<()> {
    let scene = Scene::new("hang", kind, ENTRIES)?;
    let agent = node().agent(&FLAGS)?;
    let _slow = BadNetwork::slow(2 * delay_for(kind))?;
    create(scene.pod("app"))?;
    wait_progress(&scene, &agent)?;
    let silence = BadNetwork::silent()?;
    let volume = scene.report(&agent, "the hang", |volume| volume["hung"] == true)?;
    assert_eq!(volume["chowns"][0]["stalled"], true, "{volume}");
    assert_eq!(agent.wait_metric("chownwatch_volume_hung", &[])?, 1.0);
    drop(silence);
    scene.report(&agent, "the hang to clear", |volume| volume["hung"] == false)?;
    assert_eq!(scene.only_chown(&agent, ChownTimer::default())?["ending"], "completed");
    assert_forecasts_a_chown(&settled(&scene, &agent)?);
    Ok(())
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_silent_server_is_shown_as_hung_on_nfs() -> Result<()> {
    hang_in_the_middle(Kind::Nfs4)
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn a_silent_server_is_shown_as_hung_on_smb() -> Result<()> {
    hang_in_the_middle(Kind::Smb(GID))
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn root_squash_is_reported_as_a_refusal() -> Result<()> {
    let scene = Scene::new("refused", Kind::Nfs4Squashed, ENTRIES)?;
    let agent = node().agent(&FLAGS)?;
    create(scene.pod("squashed"))?;
    assert_eq!(scene.only_chown(&agent, ChownTimer::default())?["ending"], "refused");
    let note = node().wait_event("default", "squashed", "ChownRefused")?["note"].to_string();
    assert!(note.contains("root-squashed"), "{note}");
    let volume = settled(&scene, &agent)?;
    assert!(volume["chown_refused"] == true && volume["refusal"] == "not-permitted", "{volume}");
    assert_forecasts_a_chown(&volume);
    Ok(())
}

#[test]
#[ignore = "needs the guest: make test-guest"]
fn root_squash_that_hides_the_root_leaves_no_count() -> Result<()> {
    let hidden = Scene::new("hidden", Kind::Nfs4Squashed, ENTRIES)?;
    let open = Scene::new("open", Kind::Nfs4Squashed, ENTRIES)?;
    fs::set_permissions(&hidden.share.backing, Permissions::from_mode(0o700))?;
    hidden.share.mount()?;
    let agent = node().agent(&["--census-interval=1s"])?;
    // With no fsGroup the pod starts. The kubelet could not walk this volume either.
    create(Pod::new("app").claim(&hidden.name).claim(&open.name))?;
    hidden.report(&agent, "a look at the root", |volume| volume["root"].is_object())?;
    // A first count goes before any recount, so the hidden volume has had its turn once the other has had two.
    open.report(&agent, "a count", |volume| volume["entries"] == open.entries)?;
    fs::write(open.share.backing.join("new"), "")?;
    open.report(&agent, "a recount", |volume| volume["entries"] == open.entries + 1)?;

    let volume = hidden.report(&agent, "the volume", |_| true)?;
    assert!(volume["entries"].is_null() && volume["full_chown_seconds"].is_null(), "{volume}");
    assert_eq!(agent.metrics()?.series("chownwatch_volume_entries", &[]).len(), 1);
    Ok(())
}
