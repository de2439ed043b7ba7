//! What can be checked of the chart and the rules without a cluster, and so without root.

use std::fs;
use std::process::Command;

use anyhow::Result;
use lab::{Run, repository, tools};

fn render(values: &str) -> Result<String> {
    let mut helm = Command::new(tools::fetch(&["helm"])?.join("helm"));
    helm.args(["template", "chownwatch"])
        .arg(repository().join("manifests/chart"))
        .args(["--set", values])
        .text()
}

fn read(path: &str) -> Result<String> {
    Ok(fs::read_to_string(repository().join(path))?)
}

#[test]
fn the_rules_pass_their_tests() -> Result<()> {
    let cases = repository().join("manifests/prometheus/rules.test.yaml");
    tools::command("promtool")?.args(["test", "rules"]).arg(cases).text().map(drop)
}

#[test]
fn each_alert_has_a_runbook_a_case_that_fires_and_one_that_does_not() -> Result<()> {
    let (rules, cases) =
        (read("manifests/prometheus/rules.yaml")?, read("manifests/prometheus/rules.test.yaml")?);
    let runbooks = read("docs/runbooks.md")?;
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    let sections: Vec<_> = runbooks.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(alerts, sections);
    for alert in alerts {
        assert!(rules.contains(&format!("runbooks.md#{}\n", alert.to_lowercase())), "{alert} has no link");
        assert!(cases.contains(&format!("- alertname: {alert}\n")), "{alert} never fires");
        assert!(cases.contains(&format!("- {{alertname: {alert},")), "{alert} is never silent");
    }
    Ok(())
}

#[test]
fn presets_set_the_root_the_log_and_the_selinux_type_and_values_override_them() -> Result<()> {
    let cases: [(&str, &[&str], &[&str]); 9] = [
        ("preset=eks", &["--kubelet-root=/var/lib/kubelet\n", "\"/run/log\""], &["seLinux", "openshift"]),
        ("preset=k0s", &["path: \"/var/lib/k0s/kubelet/pods\""], &["/var/lib/kubelet"]),
        ("preset=microk8s", &["--kubelet-root=/var/snap/microk8s/common/var/lib/kubelet\n"], &[]),
        ("preset=openshift", &["type: spc_t", "securitycontextconstraints"], &[]),
        ("preset=bottlerocket", &["type: control_t"], &[]),
        ("preset=rke2", &["path: \"/var/lib/rancher/rke2/agent/logs\"", "--log-source=file"], &["/run/log"]),
        ("preset=talos,log.source=none", &["--log-source=none"], &["/var/log", "--host-root"]),
        ("log.file=/logs/kubelet.log", &["--log-file=/logs/kubelet.log", "\"/host/logs\""], &["/var/log"]),
        (
            "preset=k0s,kubeletRoot=/data/,log.units={a.service}",
            &["\"/data/pods\"", "--log-unit=a.service"],
            &["k0s"],
        ),
    ];
    for (values, present, absent) in cases {
        let manifest = render(values)?;
        assert!(present.iter().all(|text| manifest.contains(text)), "{values}:\n{manifest}");
        assert!(!absent.iter().any(|text| manifest.contains(text)), "{values}:\n{manifest}");
    }
    Ok(())
}

#[test]
fn reading_ahead_can_be_turned_off_and_only_a_system_priority_class_gets_a_quota() -> Result<()> {
    let (on, off) = (render("preset=eks")?, render("agent.readAhead=false,priorityClassName=mine")?);
    assert!(on.contains("--read-ahead=on") && on.contains("kind: ResourceQuota"), "{on}");
    assert!(off.contains("--read-ahead=off") && !off.contains("kind: ResourceQuota"), "{off}");
    Ok(())
}

#[test]
fn every_preset_renders_with_every_option_and_is_in_the_manual() -> Result<()> {
    let (presets, manual) = (read("manifests/chart/files/presets.yaml")?, read("docs/install.md")?);
    let options = "podMonitor.enabled=true,podMonitor.labels.release=x,prometheusRule.enabled=true,dashboard.enabled=true";
    for (preset, _) in
        presets.lines().filter(|line| !line.starts_with([' ', '#'])).filter_map(|line| line.split_once(':'))
    {
        assert!(render(&format!("preset={preset},{options}"))?.contains("honorLabels: true"));
        assert!(manual.contains(&format!("`{preset}`")), "docs/install.md lacks {preset}");
    }
    Ok(())
}

#[test]
fn virtual_nodes_are_excluded_from_each_term_and_the_rest_of_an_affinity_is_kept() -> Result<()> {
    let nodes = "affinity.nodeAffinity";
    let terms = format!("{nodes}.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    let cases = [
        (format!("{nodes}.preferredDuringSchedulingIgnoredDuringExecution[0].weight=7"), 1, "weight: 7"),
        ("affinity.podAntiAffinity.mine=kept".into(), 1, "mine: kept"),
        (format!("{terms}[0].matchFields[0].key=mine,{terms}[1].matchExpressions[0].key=x"), 2, "key: mine"),
        // An empty term matches no node.
        (format!("{terms}[0].matchFields=null"), 0, "nodeSelectorTerms"),
        ("virtualNodeLabels.mine={kwok}".into(), 1, "- kwok"),
        ("virtualNodeLabels.type=null".into(), 0, "- fargate"),
        ("virtualNodeLabels=null".into(), 0, "kind: DaemonSet"),
    ];
    for (values, exclusions, kept) in cases {
        let manifest = render(&values)?;
        assert_eq!(manifest.matches("- key: type\n").count(), exclusions, "{values}:\n{manifest}");
        assert!(manifest.contains(kept), "{values}:\n{manifest}");
    }
    Ok(())
}

#[test]
fn thresholds_reach_the_rules_as_plain_numbers() -> Result<()> {
    let rules =
        render("prometheusRule.enabled=true,alerts.slowRestartSeconds=2000000,alerts.labels.team=storage")?;
    assert_eq!(rules.matches(" 2000000").count(), 3, "{rules}");
    assert_eq!(rules.matches(r#""team":"storage""#).count(), rules.matches("- alert:").count());
    Ok(())
}

#[test]
fn values_that_cannot_work_are_refused_by_name() {
    let cases = [
        ("preset=k9s", "preset"),
        ("kubeletRoot=var/lib", "kubeletRoot"),
        ("agent.slowThreshold=ten", "slowThreshold"),
        ("podMonitor.enable=true", "enable"),
        ("log.source=file", "log.file"),
        ("networkPolicy.enabled=true", "apiServerCIDRs"),
    ];
    for (values, named) in cases {
        let error = render(values).expect_err(values).to_string();
        let (_, complaint) = error.split_once('\n').expect("helm explains");
        assert!(complaint.contains(named), "{error}");
    }
}

#[test]
fn the_chart_has_the_version_of_the_crate() -> Result<()> {
    let manifest = read("Cargo.toml")?;
    let version = manifest.lines().find_map(|line| line.strip_prefix("version = ")).expect("a version");
    assert!(read("manifests/chart/Chart.yaml")?.contains(&format!("appVersion: {version}\n")));
    Ok(())
}
