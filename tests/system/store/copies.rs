//! A copy of a store opens braked, and the original never does.

use std::time::Duration;

use onceward::store::{RESTORED, RESTORED_REASON, SledStore, Store};

use super::fixtures::{forge_identity, get_identity_file, set_key};
use crate::support::scene::{Ran, Scene};
use crate::support::{assert_has, checkout, copy_folder, wait_until};

const FLOW: &str = "
name: f
actions: {pay: {approval: none, command: [sh, -c, 'echo paid >> ledger']}}
steps: [wait_for: go, do: pay]";

fn run_shell(scene: &Scene, script: &str) {
    Ran::from(scene.command("sh").args(["-ec", script]).spawn().unwrap()).exits(0);
}

/// A scene whose task `t` waits for the signal on which it pays.
fn start_waiting_task() -> Scene {
    let scene = Scene::with_flow(FLOW, &[]).on_disk();
    scene.run("").exits(3);
    scene
}

/// Returns the reason, if opening the store marks it as restored.
fn read_restored_reason(scene: &Scene) -> Option<String> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = SledStore::open_existing(scene.path(".onceward")).unwrap();
        let (restored, reason) =
            (store.get(RESTORED).await.unwrap(), store.get(RESTORED_REASON).await.unwrap());
        store.close().await.unwrap();
        restored.filter(String::is_empty).map(|_| reason.unwrap())
    })
}

#[track_caller]
fn assert_copy_does_not_pay_again(scene: &Scene, method: &str) {
    assert_has(read_restored_reason(scene).unwrap_or(format!("`{method}` was not detected")), &["copy"]);
    scene.json("signal t go").asks("stopped");
    assert_eq!(scene.read("ledger"), "paid\n", "{method}");
}

#[test]
fn stale_copy_is_braked_however_it_was_restored() {
    for restore_script in [
        "rm -r .onceward; mv copy .onceward",
        "rm -r .onceward/*; cp -a copy/. .onceward",
        "tar -C copy -cf copy.tar .; tar -C .onceward -xf copy.tar",
        // These overwrite files in place, which keeps their inode numbers and birth times.
        "cp -a copy/. .onceward",
        "tar -C copy -cf copy.tar .; tar -C .onceward --overwrite -xf copy.tar",
        "cp -r copy/commits copy/mark copy/sled .onceward",
        // rsync skips a file whose size and modification time, in seconds, are unchanged.
        "rm copy/mark; cp -a copy/. .onceward",
        "rm -r .onceward/file-identity; cp -r copy/commits copy/mark copy/sled .onceward",
    ] {
        let scene = start_waiting_task();
        run_shell(&scene, "cp -a .onceward copy");
        scene.json("signal t go").ended("completed");
        run_shell(&scene, restore_script);
        assert_copy_does_not_pay_again(&scene, restore_script);
    }
}

#[test]
fn stale_copy_with_a_reused_inode_number_is_braked() {
    let scene = start_waiting_task();
    run_shell(&scene, "cp -a .onceward copy");
    scene.json("signal t go").ended("completed");
    run_shell(&scene, "rm -r .onceward; mv copy .onceward");
    forge_identity(&scene.path(".onceward"), false);
    assert_copy_does_not_pay_again(&scene, "reusing the inode number");
}

#[test]
fn copy_of_a_running_host_is_braked_when_restored_in_place_after_a_kill() {
    let scene = Scene::with_flow(FLOW, &[]).on_disk();
    let mut host = scene.start("serve --listen 127.0.0.1:0");
    wait_until("the host listens on its control socket", || scene.path(".onceward/control/socket").exists());
    scene.run("").exits(3);
    run_shell(&scene, "cp -a .onceward copy; rm -r copy/control");
    scene.json("signal t go").ended("completed");
    host.kill().unwrap();
    host.wait().unwrap();
    run_shell(&scene, "cp -a copy/. .onceward");
    assert_copy_does_not_pay_again(&scene, "cp -a");
}

#[test]
fn released_copy_is_an_original_until_it_is_overwritten_again() {
    let scene = start_waiting_task();
    run_shell(&scene, "mv .onceward copy; cp -a copy .onceward");
    scene.json("release").exits(0);
    assert_eq!(read_restored_reason(&scene), None);
    let case = scene.json("signal t go").asks("stopped");
    scene.json(&format!("decide {case} approve")).ended("completed");
    run_shell(&scene, "cp -a copy/. .onceward");
    assert_copy_does_not_pay_again(&scene, "cp -a");
}

#[test]
fn rename_metadata_changes_and_maintenance_do_not_brake_the_store() {
    let scene = start_waiting_task();
    run_shell(&scene, "mkdir parent; mv .onceward parent/renamed");
    scene.json("status t --store parent/renamed").exits(0);
    run_shell(
        &scene,
        "mv parent/renamed .onceward; chown -R $(id -u):$(id -g) .onceward; chmod -R g+r .onceward",
    );
    run_shell(&scene, "find .onceward -exec touch {} +");
    scene.write("short.yaml", FLOW.replace("wait_for: go, do: pay", "sleep: 1ms"));
    scene.json("run short.yaml").ended("completed");
    assert_eq!(scene.json("purge --older-than 0s").value()["removed"], 1);
    for command in ["verify", "verify --rebuild", "backup copy", "repair --to repaired"] {
        scene.json(command).exits(0);
    }
    run_shell(&scene, "rm -r .onceward/sled");
    assert_eq!(read_restored_reason(&scene), None);
    scene.json("signal t go").ended("completed");
}

#[tokio::test]
async fn identity_file_follows_the_commit_log_while_the_store_is_open() {
    let directory = tempfile::tempdir().unwrap();
    let store = SledStore::open(&directory).unwrap();
    for value in ["1", "2"] {
        let earlier_path = get_identity_file(directory.path());
        // Longer than the minimum interval between renames.
        std::thread::sleep(Duration::from_millis(6));
        set_key(&store, "key", value.into()).await;
        assert_ne!(get_identity_file(directory.path()), earlier_path);
    }
    store.close().await.unwrap();
}

#[test]
fn format_1_store_adopts_its_identity_even_if_its_migration_is_interrupted() {
    let (scene, frozen) = (Scene::new(&[]).on_disk(), checkout("tests/frozen/format-1/store"));
    copy_folder(&frozen, &scene.path(".onceward"));
    let tasks = scene.json("list").value();
    // The states that a crash leaves before `format` is replaced: the identity is recorded, or only drafted.
    for crash_script in ["true", "mv .onceward/file-identity/* .onceward/file-identity/draft"] {
        assert_eq!(scene.read(".onceward/format"), "onceward store 2\n");
        scene.write(".onceward/format", "onceward store 1\n");
        run_shell(&scene, crash_script);
        assert_eq!(read_restored_reason(&scene), None);
        assert_eq!(scene.json("list").value(), tasks);
        scene.json("verify").exits(0);
    }
    scene.json("brake pay").exits(0);
    copy_folder(&frozen, &scene.path(".onceward"));
    assert_has(read_restored_reason(&scene).unwrap(), &["copy"]);
}
