//! The ways in which a user of kubectl asks.

use anyhow::{Result, ensure};
use lab::{Node, Pod, Run, wait_for};
use serde_json::json;

use crate::{codes, merged, settled};

const NS: &str = "habits";

#[test]
fn a_namespace_a_label_or_a_bare_name_will_do_and_a_slip_gets_a_suggestion() -> Result<()> {
    let Some(node) = Node::shared() else { return Ok(()) };
    node.create_namespace(NS)?;
    let deployment = |name: &str, spec| {
        merged(Pod::new(name).namespace(NS).deployment(), json!({"spec": {"template": {"spec": spec}}}))
    };
    node.apply(&[
        deployment("well", json!({})),
        deployment("jenkins", json!({"nodeSelector": {"disk": "ssd"}})),
        deployment("podless", json!({"serviceAccountName": "absent"})),
    ])?;
    settled(node, NS, "deploy/well", &[], "")?;
    settled(node, NS, "jenkins", &["node-selector-mismatch"], "Deployment")?;

    let stuck = |words: &[&str], expected: &[&str]| {
        wait_for(&format!("{expected:?} from {words:?}"), || {
            let (status, overview) = node.chownwatch(words).args(["-o", "json"]).json()?;
            let names: Vec<_> =
                overview["diagnoses"].as_array().into_iter().flatten().map(|it| &it["name"]).collect();
            ensure!(names == expected && status == i32::from(!expected.is_empty()), "{overview:#}");
            Ok(Some(()))
        })
    };
    stuck(&["-n", NS, "why"], &["jenkins", "podless"])?;
    stuck(&["why", "-A", "-l", "app=podless"], &["podless"])?;
    stuck(&["why", "-n", NS, "-l", "app=well"], &[])?;
    let text = String::from_utf8(node.chownwatch(&["why", "-n", NS]).output()?.stdout)?;
    ensure!(
        text.lines().all(|line| line.len() <= 80) && text.contains("2 workloads are in trouble"),
        "{text}"
    );

    for (words, said) in [
        (&["why", "jenkin", "-n", NS][..], "Did you mean deployment/jenkins"),
        (&["why", "deploy/jenkins"], "Did you mean deployment/jenkins -n habits?"),
        (&["why", "-n", NS, "-l", "app=none"], "no pods or workloads with app=none"),
        (&["--as", "nobody", "why", "deploy/well", "-n", NS], "User \"nobody\" cannot get"),
    ] {
        let output = node.chownwatch(words).output()?;
        ensure!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(said),
            "{output:?}"
        );
    }
    let acting =
        ["why", "deploy/podless", "-n", NS, "--as", "ops", "--as-group", "system:masters", "-o", "json"];
    let (_, diagnosis) = node.chownwatch(&acting).json()?;
    let command = diagnosis["causes"][0]["next"]["command"].as_str().unwrap_or_default();
    ensure!(
        codes(&diagnosis["causes"]) == ["admission-denied"]
            && command.ends_with("--as ops --as-group system:masters"),
        "{diagnosis:#}"
    );
    Ok(())
}
