//! The findings of the cases in `tests.yaml`, on the cluster of `why`'s tests.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::controller::Place;
use crate::cluster::manifests::{Bundle, Document};
use crate::diagnose::why::tests::world::{self, World, merged};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    expect: Vec<String>,
    says: Vec<String>,
    world: World,
    /// Merged into a Deployment, its pod's spec and its container.
    workload: Value,
    spec: Value,
    container: Value,
    /// The rest of the bundle.
    beside: Vec<Value>,
}

#[test]
fn each_bundle_has_exactly_its_findings() {
    for case in world::cases::<Case>(include_str!("tests.yaml")) {
        let spec =
            merged(json!({"containers": [merged(json!({"name": "main"}), &case.container)]}), &case.spec);
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": {"labels": {"app": "web"}}, "spec": spec},
        }});
        let objects = case.beside.into_iter().chain([merged(deployment, &case.workload)]);
        let documents = objects.map(|object| Document {
            place: Place { file: "web.yaml".into(), line: 1, source: None },
            object,
        });
        let mut cluster = case.world.snapshot();
        let mut bundle = Bundle::default();
        documents.for_each(|document| bundle.add(document, "shop", &mut cluster).unwrap());
        bundle.complete(&mut cluster);

        let audit = super::audit(&bundle, &[], world::context(&cluster));
        let (findings, skipped) = (audit.findings, audit.skipped.concat());
        let text: String =
            findings.iter().map(|finding| finding.message.as_str()).chain([&*skipped]).collect();
        assert_eq!(
            findings.iter().map(|finding| finding.code).collect::<Vec<_>>(),
            case.expect,
            "{}: {text}",
            case.name
        );
        assert!(case.says.iter().all(|it| text.contains(it)), "{}: {text}", case.name);
    }
}
