//! Command actions.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::one_action;
use crate::support::scene::{Ran, Scene};
use crate::support::{assert_has, wait_until};

fn shell(script: &str, more: &str) -> Scene {
    Scene::with_flow(
        &one_action(&format!("command: [sh, -c, {}], {more}", json!(script))),
        &[("TOKEN", "tok_abcdefghij")],
    )
}

/// Whether the process whose id is in the file `pid` runs. A dead one that nobody has waited for does not.
fn is_running(scene: &Scene) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", scene.read("pid").trim()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn each_exit_status_has_its_outcome() {
    assert_eq!(shell("echo 1234e56", "").run("").ended("completed")["output"], "1234e56");
    assert_eq!(shell("exit 75", "").run("").ended("failed")["failed"][0]["attempts"], 2);
    assert_eq!(
        shell("echo no >&2; exit 65", "").run("").ended("failed")["failed"][0]["error"],
        "exit 65: no"
    );
    shell("exit 77", "").run("").asks("failure");
    shell("exit 1", "").run("").asks("unknown_outcome");
    shell("kill -9 $$", "").run("").asks("unknown_outcome");
    Scene::with_flow(&one_action("command: [./nowhere]"), &[]).run("").ended("failed");
}

#[test]
fn a_command_gets_its_arguments_and_key_and_no_shell_sees_them() {
    let keys = r#"command: [sh, -c, 'cat > stdin; echo $ONCEWARD_KEY $V > key; printf "%s|" "$@"', sh, '{{ args.text }}', 1.10, 007, no], env: {V: '{{ key }}'}"#;
    let scene = Scene::with_flow(&one_action(keys), &[]);
    let report = scene.run(r#"--input '{"text": "$(touch x); a b"}'"#).ended("completed");
    assert_eq!(report["output"], "$(touch x); a b|1.10|007|no|");
    assert_eq!(scene.read("stdin").trim(), r#"{"text":"$(touch x); a b"}"#);
    assert!(scene.read("key")[..36] == scene.read("key")[37..73] && !scene.path("x").exists());
}

#[test]
fn a_timeout_or_a_failure_ends_the_whole_process_group() {
    let stubborn =
        r#"sh -c 'trap "" TERM; echo $$ > pid; sleep 100' & while [ ! -s pid ]; do sleep 0.01; done"#;
    let scene = shell(&format!("{stubborn}; wait"), "timeout: 2s, kill_grace: 100ms");
    assert!(!scene.run("").asks("unknown_outcome").is_empty() && !is_running(&scene));
    let scene = shell(&format!("{stubborn}; exit 65"), "kill_grace: 100ms");
    assert!(!scene.run("").asks("unknown_outcome").is_empty() && !is_running(&scene));
}

#[test]
fn an_exit_status_proves_nothing_while_a_started_process_runs() {
    let transient_rule = "outcomes: [{when: response.exit == 0, is: transient}]";
    for (launcher, exit, rule) in [("", 75, ""), ("setsid", 75, ""), ("", 0, transient_rule)] {
        let background = format!("{launcher} sh -c 'echo $$ > pid; echo x >> ledger; exec sleep 100' &");
        let scene =
            shell(&format!("{background} until [ -s ledger ]; do sleep 0.01; done; exit {exit}"), rule);
        scene.run("").asks("unknown_outcome");
        assert!(scene.read("ledger") == "x\n" && !is_running(&scene), "{launcher} {exit}");
    }
}

#[test]
fn recovery_ends_what_a_crash_left_running_before_it_asks_the_check() {
    let check = "check: {command: [sh, -c, 'grep -qs \") [RS] \" /proc/$(cat pid)/stat && echo alive || echo gone'], found: 'true'}";
    let scene = shell(r#"trap "" TERM; echo $$ > pid; sleep 100"#, &format!("kill_grace: 100ms, {check}"));
    let mut host = scene.start("run flow.yaml --id t");
    wait_until("the command runs", || !scene.read("pid").is_empty());
    host.kill().and_then(|()| host.wait()).unwrap();
    wait_until("it is in doubt", || scene.json("status t").steps("unknown") == ["act"]);
    assert!(is_running(&scene));
    assert_eq!(scene.json("resume t").ended("completed")["output"], "gone");
}

#[test]
fn a_daemon_that_a_command_starts_holds_nothing_up() {
    let scene = shell("sleep 100 & echo $! > pid; echo started", "");
    assert!(scene.run("").ended("completed")["output"] == "started" && is_running(&scene));
    kill(Pid::from_raw(scene.read("pid").trim().parse().unwrap()), Signal::SIGKILL).unwrap();
}

#[test]
fn a_secret_that_a_command_only_inherits_is_hidden_too() {
    let scene = shell("echo bad $TOKEN >&2; exit 77", "");
    scene.write("flow.yaml", scene.read("flow.yaml") + "\non_case: {command: [echo, '${TOKEN}']}");
    assert_has(scene.run("").out, &["bad ${TOKEN}"]);
    assert!(!scene.json("log t").out.contains("abcdefghij"));
}

#[test]
fn ctrl_c_lets_the_call_end_and_leaves_the_task_resumable() {
    let scene = shell("echo x >> ledger; sleep 0.5", "").on_disk();
    scene.write("flow.yaml", scene.read("flow.yaml").replace("}]\noutput", "}, do: act]\noutput"));
    let host = scene.start("run flow.yaml --id t");
    wait_until("the command runs", || !scene.read("ledger").is_empty());
    kill(Pid::from_raw(host.id() as i32), Signal::SIGINT).unwrap();
    assert_has(&Ran::from(host).exits(130).err, &["onceward resume t"]);
    let from_elsewhere = scene
        .command(crate::support::scene::binary())
        .current_dir("/")
        .args(["resume", "--json", "t", "--store"])
        .arg(scene.path(".onceward"))
        .spawn();
    Ran::from(from_elsewhere.unwrap()).ended("completed");
    assert_eq!(scene.read("ledger"), "x\nx\n");
}
