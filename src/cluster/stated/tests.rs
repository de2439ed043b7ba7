use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::cluster::whole_pod::WholePod;

const SCRIPT: &str =
    "#!/bin/sh\r\nset -eu\r\nhome=${HOME_DIR:-/data}\r\nchown -R 200:200 \"${home}\"\r\n. /scripts/run.sh";

fn stated(command: Value) -> Vec<Stated> {
    let mounts = json!([
        {"name": "data", "mountPath": "/data"},
        {"name": "data", "mountPath": "/opt/app/logs/", "subPath": "log"},
        {"name": "scripts", "mountPath": "/scripts"},
    ]);
    let env = json!([{"name": "DIR", "value": "/data/pg"}]);
    let spec = json!({
        "initContainers": [{"name": "fix", "command": command, "env": env, "volumeMounts": mounts}],
        "containers": [],
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "scripts", "configMap": {"name": "tools", "items": [{"key": "fix", "path": "run.sh"}]}},
        ],
    });
    let pod: WholePod = serde_json::from_value(json!({"spec": spec})).unwrap();
    pod.stated_with(&|map, key| ((map, key) == ("tools", "fix")).then(|| SCRIPT.into()))
}

fn brief(script: &str) -> Vec<String> {
    let brief = |it: Stated| {
        let guard = if it.is_guarded { " guarded" } else { "" };
        format!("{:?} /{}{guard}", it.reach, it.path.display())
    };
    stated(json!(["/bin/sh", "-ec", script])).into_iter().map(brief).collect()
}

#[test]
fn walks_are_found_however_they_are_written() {
    for (script, expected) in [
        ("chown -R 1:1 /data", &["All /"][..]),
        ("mkdir -p /data/a && /bin/chmod -fR 700 \"$DIR\" 2>&1 || true", &["All /pg"]),
        ("chgrp --recursive 0 $(DIR)/base", &["All /pg/base"]),
        ("cd /data\nchown -hR `id -u` \\\n  ./a b/", &["All /a", "All /b"]),
        ("chown -R 1 /opt/app", &["All /log"]),
        ("chown -R 1 /data/* # not /data/x", &["All /"]),
        ("for d in /data/a /data/b; do chown -R 1 $d; done", &["All /a", "All /b"]),
        ("find /data -mindepth 1 -maxdepth 1 -not -name lost+found | xargs -r chown -R 1:1", &["All /"]),
        ("find /data -print0 | xargs -0 chown 1", &["All /"]),
        (r"find /data \( ! -user 1 \) -exec chown 1 {} +", &["Drifted /"]),
        ("chown -R --from=0 1 /data", &["Drifted /"]),
        ("chown 1:1 /data; chmod 700 /data", &["Top /", "Top /"]),
        ("if [ \"$(id -u)\" = 0 ]; then chown -R 1 /data; fi", &["All /"]),
        ("[ -d /data ] && chown -R 1 /data", &["All /"]),
        (
            "[ \"$(stat -c %u /data)\" = 1 ] ||\n chown -R 1 /data; chmod -R g+w /data",
            &["All / guarded", "All /"],
        ),
        (
            "if [ ! -f /data/.done ]; then\n chown -R 1 /data\nfi\nchown -R 1 /data/a",
            &["All / guarded", "All /a"],
        ),
    ] {
        assert_eq!(brief(script), expected, "{script}");
    }
}

#[test]
fn what_only_looks_like_a_walk_of_a_volume_is_none() {
    for script in [
        "echo 'chown -R 1 /data'",
        "# chown -R 1 /data",
        "chown -R 1 /database /tmp",
        "chown -R 1 $UNKNOWN",
        "find /data -name '*.tmp' | xargs rm; chown 1 /opt/app",
    ] {
        assert_eq!(brief(script), [""; 0], "{script}");
    }
}

#[test]
fn a_script_in_a_config_map_is_read_though_it_calls_itself() {
    let found = stated(json!(["/scripts/run.sh"]));
    assert_eq!(found[0].script.as_deref(), Some("tools/fix"));
    assert_eq!((&found[0].change, found[0].reach), (&Change::Owner("200:200".into()), Reach::All));
}

#[test]
fn a_container_that_does_anything_else_is_not_alone() {
    assert!(stated(json!(["chown", "-R", "472:472", "/data"]))[0].is_alone);
    for script in ["mkdir /data/a; chown -R 1 /data", "chown -R 1 /data /tmp", "chown -R 1 /data && exec app"]
    {
        assert!(!stated(json!(["sh", "-c", script]))[0].is_alone, "{script}");
    }
}

#[test]
fn only_a_change_that_the_kubelet_would_undo_resets_the_root() {
    let resets = |script: &str| stated(json!(["sh", "-c", script]))[0].resets_root(999);
    for script in ["chmod 700 /data", "chmod -R go-w /data/", "chown -R 1:1 /data", "chmod u=rwX,g=rX /data"]
    {
        assert!(resets(script), "{script}");
    }
    for script in [
        "chown 1:999 /data",
        "chown 1 /data",
        "chmod 2775 /data",
        "chmod o-w,g+w /data",
        "chmod 700 /data/pg",
        "chmod -R 700 /data/*",
        "find /data -type f -exec chmod 600 {} +",
    ] {
        assert!(!resets(script), "{script}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_script_hides_the_walk_before_it(noise in r#"([ -~\né]|chown |find |sh -c |\$\(|if |fi |a=\$a\$a\$a;){0,40}"#) {
        prop_assert_eq!(&brief(&format!("chown -R 1 /data\n{noise}"))[0], "All /");
    }
}
