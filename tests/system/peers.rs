//! The tests in `tests/peers`, which meet other people's programs. `.ci/run` installs those, and puts them on the `PATH`.

use crate::support::checkout;
use crate::support::scene::binary;

fn pytest(file: &str) {
    let mut command = std::process::Command::new("pytest");
    command
        .args(["-q", "--tb=short", "-rP", "--show-capture=stdout", file])
        .current_dir(checkout("tests/peers"));
    assert!(
        command
            .env("ONCEWARD_BINARY", binary())
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .status()
            .unwrap()
            .success()
    );
}

#[test]
#[ignore = "needs Python and npm"]
fn the_official_client_reaches_real_servers_through_the_gateway() {
    pytest("test_gateway.py");
}

#[test]
#[ignore = "needs Python and npm"]
fn the_conformance_suite_scores_the_same_through_the_gateway() {
    pytest("test_conformance.py");
}

#[test]
#[ignore = "needs Python"]
fn schemathesis_and_the_python_example_meet_the_api() {
    pytest("test_api.py");
}

#[test]
#[ignore = "needs Python and Chromium"]
fn the_console_works_in_a_browser() {
    pytest("test_console.py");
}
