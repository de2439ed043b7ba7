//! Volumes that the agent must not list, judged by the storage's own count of requests.

use std::time::Duration;

use anyhow::Result;
use lab::{Driver, Node, Options, Volume};

use crate::scene::{FLAGS, Scene, assert_near};

/// Longer than the census interval in [`FLAGS`].
const A_CENSUS: Duration = Duration::from_secs(6);

#[test]
fn an_unwalked_object_store_and_excluded_volumes_are_not_listed_until_asked() -> Result<()> {
    let Some(node) = &Node::boot(Options::default())? else { return Ok(()) };
    let agent = &node.agent(&[&FLAGS[..], &["--exclude-class=archive,other"]].concat())?;

    let bucket = Scene::bare(node, "bucket", 1, |_| Driver::new("s3.csi.aws.com").fs_group_policy("None"))?;
    bucket.claim(Volume::csi("data", &bucket.driver, bucket.storage.path()))?;
    let (annotated, archive) = (Scene::new(node, "annotated", 1)?, Scene::new(node, "archive", 3)?);
    node.kubectl(&["annotate", "-nannotated", "pvc/data", "chownwatch/census=off"])?;
    for (scene, why) in [(&bucket, "object-store"), (&annotated, "annotation"), (&archive, "storage-class")] {
        scene.run(scene.pod("app"))?;
        scene.report(agent, why, |it| it["excluded"] == why && it["entries"].is_null())?;
    }
    assert_near(&archive.wait_chowns(agent, 1)?[0]["seconds"], archive.truth()?);
    archive.note("app", "ChownCompleted", "")?;

    let listings = || [&bucket, &annotated, &archive].map(|it| it.storage.counters().unwrap().of("readdir"));
    let before = listings();
    std::thread::sleep(A_CENSUS);
    assert_eq!(listings(), before);

    for scene in [&bucket, &annotated, &archive] {
        node.kubectl(&["annotate", "-n", scene.namespace, "pod/app", "chownwatch/census=on"])?;
    }
    for scene in [&bucket, &annotated] {
        scene.report(agent, "a count", |it| it["entries"] == scene.entries && it["excluded"].is_null())?;
    }
    assert_eq!(listings()[2], before[2], "an annotation does not override the administrator");
    Ok(())
}
