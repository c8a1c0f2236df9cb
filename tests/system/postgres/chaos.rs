//! Three host processes and their database, all mistreated at once.

use std::process::Child;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cluster::{Cluster, Relay};
use crate::crashes::judge;
use crate::support::scene::{Ran, Scene};
use crate::support::{size, wait_until};

/// A test that fails leaves no host behind.
struct Host(Option<Child>);

impl Host {
    fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    fn kill(mut self) {
        let mut host = self.0.take().unwrap();
        host.kill().unwrap();
        let ran = Ran::from(host);
        assert_eq!(ran.code, None, "{ran:?}");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.0.as_mut().map(Child::kill);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_hosts_repeat_no_write_and_lose_no_task() {
    let (cluster, scene) = (Cluster::new(), Scene::new(&[]));
    let (relay, mut random) = (Relay::to(&cluster), fastrand::Rng::with_seed(8));
    let host = |mode| {
        let mut host = scene.command(env!("CARGO_BIN_EXE_rig"));
        host.args(["host", mode]).env("ONCEWARD_STORE", relay.url("lease=1s")).spawn().unwrap()
    };
    let busy = || Host(Some(host("busy")));
    let mut hosts = [(); 3].map(|()| busy());
    for round in 0..size("FAULTS", 12) {
        // A host that starts while the database is away says so and ends, so each has to be at work first.
        let is_at_work = |host: &Host| scene.path(&format!("started-{}", host.id())).exists();
        let before = scene.read("ledger").len();
        wait_until("work goes on", || hosts.iter().all(is_at_work) && scene.read("ledger").len() > before);
        std::thread::sleep(Duration::from_millis(random.u64(..700)));
        let victim = &mut hosts[random.usize(..3)];
        match round % 4 {
            0 => std::mem::replace(victim, busy()).kill(),
            1 => {
                let pid = Pid::from_raw(victim.id() as i32);
                kill(pid, Signal::SIGSTOP).unwrap();
                std::thread::sleep(Duration::from_millis(2500));
                kill(pid, Signal::SIGCONT).unwrap();
            }
            2 => relay.cut(),
            _ => cluster.control("restart"),
        }
    }
    hosts.into_iter().for_each(Host::kill);
    Ran::from(host("finish")).exits(0);

    let (tasks, found) = (judge(&scene), scene.json(&format!("verify --store {}", cluster.url(""))));
    assert_eq!(found.exits(0).value()["tasks"], tasks);
    assert_eq!(cluster.sql("SELECT count(*) FROM onceward.tasks WHERE state <> 'completed'"), "0");
    println!("{tasks} tasks");
}
