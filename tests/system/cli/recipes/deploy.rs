//! The deploy recipe, on real directories.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::recipe;
use crate::support::scene::{Ran, Scene};

/// The deploy recipe, with release 1 live.
fn create_deploy_scene() -> Scene {
    let mut scene = recipe("deploy", &[]);
    scene.set("DEPLOY_ROOT", &scene.path("app").to_string_lossy());
    scene.write("app/releases/1/index", "one");
    symlink("releases/1", scene.path("app/current")).unwrap();
    scene
}

fn run_deploy(scene: &Scene, version: &str, smoke_test: &str) -> Ran {
    scene.write("dist/index", version);
    scene.write("dist/smoke-test", format!("#!/bin/sh\n{smoke_test}"));
    std::fs::set_permissions(scene.path("dist/smoke-test"), PermissionsExt::from_mode(0o755)).unwrap();
    scene.json(&format!(r#"run flow.yaml --input '{{"build": "dist", "version": "{version}"}}'"#))
}

#[test]
fn a_deploy_switches_its_link_and_switches_it_back_if_the_smoke_test_fails() {
    let scene = create_deploy_scene();
    for (version, smoke_test, state) in [
        ("2", "true", "completed"),
        ("3", "false", "failed"),
        ("2", "true", "failed"),
        ("..", "true", "failed"),
    ] {
        run_deploy(&scene, version, smoke_test).ended(state);
        assert_eq!(
            (scene.read("app/current/index"), scene.path("app/releases").read_dir().unwrap().count()),
            ("2".into(), 2)
        );
    }
}

#[test]
fn deploy_rollback_does_not_replace_a_later_release() {
    let scene = create_deploy_scene();
    scene.write("app/releases/3/index", "later");
    run_deploy(&scene, "2", "ln -sfn releases/3 ../../current; exit 65").asks("undo_failed");
    assert_eq!(scene.read("app/current/index"), "later");
}

#[test]
fn deploy_neither_overwrites_nor_removes_a_release_that_appears_after_its_precondition() {
    let scene = create_deploy_scene();
    scene.write(
        "flow.yaml",
        scene.read("flow.yaml").replace("  - do: copy_release", "  - pause: race\n  - do: copy_release"),
    );
    let case = run_deploy(&scene, "2", "false").asks("pause");
    scene.write("app/releases/2/index", "someone else's");
    scene.json(&format!("decide {case} approve")).ended("failed");
    assert_eq!(
        [scene.read("app/releases/2/index"), scene.read("app/current/index")],
        ["someone else's", "one"]
    );
    assert_eq!(scene.path("app/releases").read_dir().unwrap().count(), 2);
}
