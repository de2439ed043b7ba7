//! What each finding advises.

use super::*;

fn fix(objects: &[Value], reports: &[Value]) -> Vec<Step> {
    audit(&[&disk(), objects], reports).findings.remove(0).fix
}

fn actions(steps: &[Step]) -> Vec<Action> {
    steps.iter().map(|step| step.action).collect()
}

fn web() -> Value {
    workload("Deployment", "web", always(1000))
}

#[test]
fn the_patch_reaches_the_pod_template_and_says_what_it_restarts() {
    let step = fix(&[workload("CronJob", "backup", always(1))], &[]).remove(1);
    let patch = r#"{"spec":{"jobTemplate":{"spec":{"template":{"spec":{"securityContext":{"fsGroupChangePolicy":"OnRootMismatch"}}}}}}}"#;
    assert_eq!(
        step.command.unwrap(),
        format!("kubectl patch cronjob backup -n shop --type merge -p '{patch}'")
    );
    assert!(step.text.contains("restarts nothing"));
    assert!(fix(&[web()], &[])[1].text.contains("rolls the pods"));
    let manual =
        with(workload("StatefulSet", "db", always(1)), "spec.updateStrategy.type", json!("OnDelete"));
    assert!(fix(&[manual], &[])[1].text.contains("when it is next deleted"));
}

#[test]
fn what_cannot_be_patched_or_would_be_reverted_is_changed_at_its_source() {
    let helm = with(web(), "metadata.annotations", json!({ "meta.helm.sh/release-name": "store" }));
    let labelled = |key: &str| with(helm.clone(), "metadata.labels", json!({ key: "apps" }));
    let argo = json!({ "argocd.argoproj.io/tracking-id": "store:apps/Deployment:shop/web" });
    for (object, source) in [
        (workload("Job", "import", always(1)), "A Job's securityContext cannot be patched"),
        (workload("Pod", "debug", always(1)), "A Pod's securityContext cannot be patched"),
        (helm.clone(), "Helm release store"),
        (labelled("helm.toolkit.fluxcd.io/name"), "HelmRelease shop/apps"),
        (labelled("kustomize.toolkit.fluxcd.io/name"), "Kustomization shop/apps"),
        (with(web(), "metadata.annotations", argo), "Argo CD application store"),
        (
            with(
                labelled("app.kubernetes.io/instance"),
                "metadata.managedFields",
                json!([{ "manager": "argocd-controller" }]),
            ),
            "Argo CD application apps",
        ),
        (owned(helm.clone(), "minio.min.io/v2", "Tenant", "s3"), "Tenant/s3"),
        (owned(workload("Pod", "k-0", always(1)), "apps.kruise.io/v1", "StatefulSet", "k"), "whose operator"),
    ] {
        let steps = fix(&[object], &[]);
        assert_eq!(actions(&steps), [Action::Scan, Action::Edit], "{source}");
        assert!(steps[1].text.contains(source), "{}", steps[1].text);
    }
}

#[test]
fn sampled_drift_puts_a_repair_before_the_patch() {
    let sample = |drifted: u32| {
        with(seen("data", 9.0, "chown"), "drift", json!({ "sampled": 64, "drifted": drifted }))
    };
    let steps = fix(&[web()], &[sample(3)]);
    assert_eq!(actions(&steps), [Action::Scan, Action::Repair, Action::Patch]);
    let repair = "chownwatch repair '/var/lib/kubelet/pods/u1/volumes/kubernetes.io~csi/pv-data/mount' --fs-group 1000 --apply";
    assert_eq!(steps[1].command.as_deref(), Some(repair));
    assert_eq!(actions(&fix(&[web()], &[sample(0)])), [Action::Scan, Action::Patch]);
}

#[test]
fn a_root_that_gets_reset_is_dealt_with_first_and_a_policy_that_is_set_is_not_advised() {
    let reset = |start| with(seen("data", 9.0, start), "root.mode", json!(0o40700));
    assert_eq!(actions(&fix(&[web()], &[reset("chown")]))[0], Action::KeepRoot);
    let steps = fix(&[workload("Deployment", "web", on_mismatch(1000))], &[reset("root-mismatch")]);
    assert_eq!(actions(&steps), [Action::KeepRoot, Action::Repair]);
}

#[test]
fn a_refused_chown_points_at_the_driver_and_not_at_a_policy_that_cannot_skip() {
    let squashed =
        with(with(seen("data", 9.0, "chown"), "chown_refused", json!(true)), "root.gid", json!(65534));
    let refused = |cause| {
        audit(&[&disk(), &[web(), driver("File")]], &[with(squashed.clone(), "refusal", json!(cause))])
            .findings
            .remove(0)
    };
    let read_only = refused("read-only");
    assert!(read_only.message.contains("is read-only") && actions(&read_only.fix) == [Action::MendStorage]);
    let finding = refused("not-permitted");
    assert!(finding.message.contains("achieves nothing"));
    assert_eq!(actions(&finding.fix), [Action::DropFsGroup, Action::SetDriverPolicy]);
    let patch = r#"kubectl patch csidriver d.example --type merge -p '{"spec":{"fsGroupPolicy":"None"}}'"#;
    assert_eq!(finding.fix[1].command.as_deref(), Some(patch));
}

#[test]
fn the_default_driver_policy_is_offered_only_where_it_would_spare_the_volume() {
    let objects = [web(), driver("File")];
    assert!(!actions(&fix(&objects, &[])).contains(&Action::SetDriverPolicy));
    let steps = audit(&[&storage("data", "ReadWriteMany"), &objects], &[]).findings.remove(0).fix;
    assert!(steps[2].command.as_ref().unwrap().contains("ReadWriteOnceWithFSType"));
}

#[test]
fn fs_group_is_called_needless_only_where_all_containers_run_as_one_user() {
    let fixed = workload("Pod", "p", json!({ "fsGroup": 7, "runAsUser": 5, "runAsGroup": 7 }));
    assert!(fix(std::slice::from_ref(&fixed), &[])[2].text.contains("already run as 5:7"));
    let mut mixed = fixed;
    let sidecar = json!({ "name": "side", "securityContext": { "runAsUser": 6 } });
    mixed["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    assert!(!actions(&fix(&[mixed], &[])).contains(&Action::DropFsGroup));
}

#[test]
fn a_tenants_text_stays_one_word_of_a_command() {
    let name = "x; touch $(id) 'y'";
    let object = with(web(), "metadata.annotations", json!({ "meta.helm.sh/release-name": name }));
    let command = fix(&[object], &[]).remove(1).command.unwrap();
    assert_eq!(shlex::split(&command).unwrap()[..4], ["helm", "get", "values", name]);
}
