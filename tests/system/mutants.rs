//! `just mutants` takes minutes, so this keeps its list from going stale in between.

#[path = "../src/rig/mutants/rules.rs"]
#[allow(dead_code)]
mod rules;

#[test]
fn each_rule_to_remove_is_in_the_code_exactly_once() {
    for rule in rules::RULES {
        let source = std::fs::read_to_string(crate::support::checkout("crates").join(rule.file)).unwrap();
        assert_eq!(source.matches(rule.code).count(), 1, "{}", rule.name);
    }
}
