use std::cell::RefCell;

use super::*;

#[test]
fn drivers_are_told_only_as_a_whole_list() {
    let driver = |name: &str| {
        let mut driver = CSIDriver::default();
        driver.metadata.name = Some(name.into());
        driver
    };
    let told = RefCell::new(Vec::new());
    let sink = |update| {
        let Update::Drivers(drivers) = update else { panic!("{update:?} is not about drivers") };
        told.borrow_mut().push(drivers.into_keys().collect::<String>());
    };
    let first = [Event::Init, Event::InitApply(driver("a")), Event::InitDone, Event::Apply(driver("b"))];
    let second = [Event::Init, Event::InitApply(driver("b")), Event::InitDone, Event::Delete(driver("b"))];
    let mut drivers = BTreeMap::new();
    for event in first.into_iter().chain(second) {
        apply_to_drivers(event, &mut drivers, &sink);
    }
    assert_eq!(told.into_inner(), ["a", "ab", "b", ""]);
}
