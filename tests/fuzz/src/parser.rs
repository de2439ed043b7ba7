//! Any bytes, as a saved log and as a live one: no panic, no negative span, no name that is not a name.

#![no_main]

use std::sync::LazyLock;

use chownwatch::kubelet::log::saved::Reader;
use chownwatch::kubelet::log::{Origin, Parsed, Parser, Record};
use chownwatch::time::Time;
use chownwatch::tracker::ledger::{Replayed, Ledger};

const NOW: Time = Time::from_parts(1_798_908_500, 0);

/// Building a reader compiles its search, which costs more than a run.
static READER: LazyLock<Reader> = LazyLock::new(|| Reader::new(NOW, &[]));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut reader = READER.clone();
    reader.read(bytes).expect("memory can be read");
    reader.finish().records.values().for_each(|records| check(records));

    let mut parser = Parser::live();
    let origin = Origin { received: Some(NOW), writer: Some(1) };
    let record = |line| match parser.parse(line, origin) {
        Parsed::Record(record) => Some(record),
        _ => None,
    };
    let text = String::from_utf8_lossy(bytes);
    check(&Vec::from_iter(text.lines().filter_map(record)));
});

fn check(records: &[Record]) {
    for Replayed { volume, setup, .. } in Ledger::replay(records) {
        assert!(volume.len() <= 253 && volume.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/'));
        let phases = setup.phases(setup.chown_seconds());
        let bounds = [setup.chown_lower_bound(), setup.chown_upper_bound()];
        let spans = [phases.attach, phases.stage, phases.publish, phases.total, setup.seconds()];
        assert!(spans.into_iter().chain(bounds).flatten().all(|seconds| seconds >= 0.0));
    }
}
