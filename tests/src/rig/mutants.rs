//! Removes each safety rule in turn, in a copy of the checkout, and sees that a test then fails.

mod rules;

use std::path::Path;
use std::process::{Command, Output};

use crate::Ended;

fn cargo_test(copy: &Path, words: &[&str]) -> std::io::Result<Output> {
    let mut test = Command::new("cargo");
    test.current_dir(copy)
        .env("CARGO_TARGET_DIR", "target")
        .args(["test", "--workspace"])
        .args(words)
        .output()
}

/// Builds the copy, and gives the names of the tests under `filter` that fail.
fn failures(copy: &Path, filter: &str) -> Ended<Vec<String>> {
    let output = cargo_test(copy, &["--tests", "--no-fail-fast", filter])?;
    let printed = String::from_utf8(output.stdout)?;
    if !printed.contains("test result:") {
        return Err(format!("the tests did not run:\n{}", String::from_utf8_lossy(&output.stderr)).into());
    }
    let failed = printed.lines().filter_map(|line| line.strip_prefix("test ")?.strip_suffix(" ... FAILED"));
    Ok(failed.map(str::to_owned).collect())
}

/// With `filters`, it removes only the rules whose name or file contains one of them.
pub fn run(filters: &[&str]) -> Ended {
    let is_selected = |rule: &&rules::Rule| {
        filters.is_empty()
            || filters.iter().any(|filter| rule.name.contains(filter) || rule.file.contains(filter))
    };
    let rules: Vec<_> = rules::RULES.iter().filter(is_selected).collect();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let copy = checkout.join("target/mutants");
    let files = Command::new("git").arg("ls-files").current_dir(&checkout).output()?.stdout;
    for file in String::from_utf8(files)?.lines() {
        std::fs::create_dir_all(copy.join(file).with_file_name(""))?;
        std::fs::copy(checkout.join(file), copy.join(file))?;
    }
    let filters = std::collections::BTreeSet::from_iter(rules.iter().map(|rule| rule.tests));
    for filter in filters {
        if let Some(test) = failures(&copy, filter)?.first() {
            return Err(format!("{test} fails with no rule removed").into());
        }
    }
    let mut missed = 0;
    for rule in rules {
        let path = copy.join("crates").join(rule.file);
        let source = std::fs::read_to_string(&path)?;
        std::fs::write(&path, source.replacen(rule.code, rule.without, 1))?;
        let failed = failures(&copy, rule.tests)?;
        std::fs::write(&path, source)?;
        missed += usize::from(failed.is_empty());
        println!("{:>3} fail without: {}", failed.len(), rule.name);
    }
    if missed == 0 { Ok(()) } else { Err(format!("no test misses {missed} of the rules").into()) }
}
