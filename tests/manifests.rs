//! `audit -f` with no cluster: what it reads, what it refuses, and what it says it skipped.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

const BUNDLE: &str = "\
---
# Source: db/templates/empty.yaml
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.example.com}
spec: {fsGroupPolicy: File}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: disk}
provisioner: disk.example.com
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  annotations:
  labels: &labels {app: db, app: db}
spec:
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      securityContext: {fsGroup: 999}
      containers:
        - name: db
          env: [{name: PASSWORD, value: hunter2}]
          resources: {requests: {cpu: 0.5}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - {name: old, persistentVolumeClaim: {claimName: archive}}
        - {name: etc, configMap: {name: etc, defaultMode: 0644}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
";

/// Runs in `folder`, with the file `in.yaml` there as standard input.
fn command(folder: &Path, input: &[u8]) -> Command {
    fs::write(folder.join("in.yaml"), input).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_chownwatch"));
    command
        .args(["-n", "shop", "audit"])
        .env_clear()
        .env("KUBECONFIG", folder.join("none"))
        .current_dir(folder);
    command.stdin(fs::File::open(folder.join("in.yaml")).unwrap());
    command
}

fn audit_in(folder: &Path, input: &[u8], target: &str) -> Output {
    command(folder, input).args(["-f", target, "-o", "json"]).output().unwrap()
}

fn audit(input: &[u8], target: &str) -> Output {
    audit_in(tempfile::tempdir().unwrap().path(), input, target)
}

fn report(output: &Output) -> Value {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn places(report: &Value) -> Vec<String> {
    let place = |it: &Value| format!("{}:{} {}", it["file"], it["line"], it["code"]).replace('"', "");
    report["findings"].as_array().unwrap().iter().map(place).collect()
}

fn refusal(input: &str) -> String {
    let output = audit(input.as_bytes(), "in.yaml");
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn it_checks_what_it_can_and_names_what_it_cannot() {
    let report = report(&audit(BUNDLE.as_bytes(), "-"));
    assert_eq!(places(&report), ["standard input:14 chown-every-start"]);
    let skipped = report["skipped"].to_string();
    assert!(skipped.contains("for want of a cluster") && skipped.contains("claim shop/archive"), "{skipped}");
}

#[test]
fn a_misspelt_kind_or_version_is_a_finding() {
    for (right, wrong) in
        [("kind: StatefulSet", "kind: Statefulset"), ("apps/v1", "v1"), ("apps/v1", "app/v1")]
    {
        let report = report(&audit(BUNDLE.replace(right, wrong).as_bytes(), "-"));
        assert_eq!(places(&report), ["standard input:14 unknown-kind"]);
        assert!(report.to_string().contains("apiVersion: apps/v1 and kind: StatefulSet"), "{report}");
    }
}

/// The exit status and the output, for the bundle as Helm would render it.
fn gate(bundle: &str, flags: &str, accepted: &str) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let rendered =
        bundle.replace("apiVersion: apps/v1", "# Source: db/templates/set, 1.yaml\napiVersion: apps/v1");
    fs::write(folder.path().join("accept.yaml"), accepted).unwrap();
    let output = command(folder.path(), rendered.as_bytes())
        .args(["-f", "-"])
        .args(flags.split(' '))
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn any_finding_fails_unless_a_higher_severity_is_asked_for() {
    let statuses = |size| {
        let bundle = BUNDLE.replace("1Gi", size);
        ["-o text", "--fail-on warning", "--fail-on error", "--fail-on never"]
            .map(|flags| gate(&bundle, flags, "").0)
    };
    assert_eq!(["50Mi", "8Gi", "1Ti"].map(statuses), [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]);
}

#[test]
fn a_finding_is_accepted_by_an_annotation_or_a_file_and_stays_in_sight() {
    let annotated =
        BUNDLE.replace("  annotations:\n", "  annotations: {chownwatch/accept: chown-every-start}\n");
    let (status, text) = gate(&annotated, "-o text", "");
    assert!(status == 0 && text.contains("Accepted:\n  - chown-every-start of StatefulSet/db"), "{text}");
    assert_eq!(gate(&annotated.replace("chown-every-start", "no-room-now"), "-o text", "").0, 1);

    let file = "\u{feff}- {code: chown-every-start, workload: statefulset/d*, reason: it is small}\r\n- code: gone\r\n";
    let (status, json) = gate(BUNDLE, "--accept accept.yaml -o json", file);
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((status, &report["accepted"][0]["accepted_because"]), (0, &json!("it is small")));
    assert_eq!(report["unused_acceptances"], json!(["gone"]));
    for (file, expected) in
        [("# none yet\n", 1), ("- {code: '*', namespace: other}", 1), ("- {code: a, worklod: b}", 2)]
    {
        assert_eq!(gate(BUNDLE, "--accept accept.yaml", file).0, expected, "{file}");
    }
}

#[test]
fn each_format_gives_helms_template_as_the_place() {
    assert!(
        gate(BUNDLE, "-o text", "")
            .1
            .starts_with("db/templates/set, 1.yaml:\nnote chown-every-start: StatefulSet/db")
    );
    let github =
        gate(&BUNDLE.replace("  name: db\n  ann", "  name: \"a\\n::error::100%\"\n  ann"), "-o github", "").1;
    assert!(
        github.starts_with("::notice file=db/templates/set%2C 1.yaml,line=1,title=chown-every-start::"),
        "{github}"
    );
    assert!(github.lines().count() == 2 && github.contains("100%25"), "{github}");
    let sarif: Value =
        serde_json::from_str(&gate(BUNDLE, "-o sarif --accept accept.yaml", "- code: '*'").1).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    assert_eq!((&result["ruleId"], &result["level"]), (&json!("chown-every-start"), &json!("note")));
    assert_eq!(
        result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"],
        "db/templates/set%2C%201.yaml"
    );
    assert_eq!(result["suppressions"][0]["kind"], "external");
}

#[test]
fn text_fits_80_columns() {
    let text = gate(BUNDLE, "-o text", "").1;
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
}

#[test]
fn one_anchor_may_be_used_any_number_of_times() {
    let item = |n| format!("- {{apiVersion: v1, kind: ConfigMap, metadata: {{name: c{n}, labels: *l}}}}\n");
    let list = format!(
        "apiVersion: v1\nkind: List\nmetadata: &l {{a: b}}\nitems:\n{}",
        (0..500).map(item).collect::<String>()
    );
    assert_eq!(audit(list.as_bytes(), "-").status.code(), Some(0));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let crlf = format!("\u{feff}{}", BUNDLE.replace('\n', "\r\n"));
    let utf16: Vec<u8> = crlf.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [crlf.as_bytes(), &utf16] {
        assert_eq!(places(&report(&audit(input, "in.yaml"))), ["in.yaml:14 chown-every-start"]);
    }
}

#[test]
fn the_items_of_a_list_keep_their_lines() {
    let spec = json!({
        "securityContext": {"fsGroup": 1},
        "containers": [{"name": "a", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
        "volumes": [{"name": "v", "iscsi": {}}],
    });
    let pod = |name| json!({"metadata": {"name": name}, "spec": spec});
    let list = format!(
        "{{\"apiVersion\": \"v1\", \"kind\": \"PodList\", \"items\": [\n\t{},\n\t{}\n]}}",
        pod("a"),
        pod("b")
    );
    let expected = ["in.yaml:2 chown-every-start", "in.yaml:3 chown-every-start"];
    assert_eq!(places(&report(&audit(list.as_bytes(), "in.yaml"))), expected);
}

#[test]
fn a_folder_is_read_at_any_depth_and_other_files_are_named() {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in [("a/b/db.yml", BUNDLE), (".git/x.yaml", "{"), ("a/notes.txt", "{")] {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let report = report(&audit_in(folder.path(), b"replicas: 3\n---\n- op: add\n", "."));
    assert_eq!(places(&report), ["./a/b/db.yml:14 chown-every-start"]);
    assert_eq!(report["skipped"][0], "./in.yaml: not a Kubernetes object");
}

#[test]
fn bad_input_is_refused_with_its_place_and_none_of_its_values() {
    for (from, to, expected) in [
        ("          resources", "           resources", "in.yaml:29: cannot read this as YAML"),
        (
            "value: hunter2",
            "value: [hunter2]",
            "in.yaml:14: StatefulSet \"db\": spec.template.spec.containers[0].env[0].value",
        ),
        ("fsGroup: 999", "fsGroup: hunter2", "securityContext.fsGroup: expected a whole number"),
        ("storage: 1Gi", "storage: 1GB", "storage: \"1GB\" is not a quantity"),
        ("kind: StorageClass\n", "", "in.yaml:9: this is not a Kubernetes object"),
        (BUNDLE, "# nothing\n", "no Kubernetes objects"),
    ] {
        let said = refusal(&BUNDLE.replace(from, to));
        assert!(said.contains(expected) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn input_that_would_exhaust_memory_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    assert!(
        refusal(&format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>()))
            .contains("cannot read this as YAML")
    );
    assert!(refusal(&"[".repeat(100_000)).contains("cannot read this as YAML"));
    let many = |field: &str, count| {
        format!("{{apiVersion: v1, kind: Pod, spec: {{{field}: [{}]}}}}", "{a: 1},".repeat(count))
    };
    assert!(refusal(&many("x", 200_000)).contains("at most 250000 values"));
    assert!(refusal(&many("volumes", 20_000)).contains("at most 10000 mappings"));
    assert!(refusal(&"#".repeat(65 << 20)).contains("larger than 64 MiB"));
}
