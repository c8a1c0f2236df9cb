//! Promotion, point-in-time recovery and file-level restores, with real standbys.

use std::sync::atomic::Ordering::SeqCst;

use onceward::store::RESTORED_REASON;
use onceward::{Error, Runtime};
use onceward_flow::FlowFiles;

use super::cluster::{Cluster, PASSWORD, Relay};
use crate::support::scene::{Ran, Scene};
use crate::support::{assert_has, wait_until};

/// Neither the check nor the identity can prevent a second payment once the store has lost the attempt.
const FLOW: &str = r#"name: payment
actions:
  pay:
    command: [sh, -c, 'echo $0 >> ledger', '{{ args.order }}']
    approval: none
    identity: '{{ args.order }}'
    check: {command: [sh, -c, 'grep -cx $0 ledger; true', '{{ args.order }}'], found: response.body > 0, settle: 0s}
steps: [wait_for: go, {do: pay, with: {order: '{{ input.order }}'}}]"#;

/// Command-line hosts of one store, and the ledger that their payments go to.
struct Shop {
    scene: Scene,
    url: String,
}

/// A URL whose hosts are tried in order.
fn build_url(ports: [u16; 2], parameters: &str) -> String {
    format!(
        "postgres://tester:{PASSWORD}@127.0.0.1:{},127.0.0.1:{}/postgres?{parameters}",
        ports[0], ports[1]
    )
}

impl Shop {
    fn new(url: String) -> Self {
        Self { scene: Scene::with_flow(FLOW, &[("ONCEWARD_STORE", &url)]), url }
    }

    /// Starts the task `order`, which waits for the signal `go`.
    fn start_task(&self, order: &str) {
        self.scene.json(&format!(r#"run flow.yaml --id {order} --input '{{"order": "{order}"}}'"#)).exits(3);
    }

    fn signal_task(&self, order: &str) -> Ran {
        self.scene.json(&format!("signal {order} go"))
    }

    fn list_payments(&self) -> Vec<String> {
        self.scene.read("ledger").lines().map(str::to_owned).collect()
    }

    /// Asserts that neither the task that paid for `a` nor a new task with its identity pays again.
    #[track_caller]
    fn assert_braked(&self, server: &Cluster, reason: &str) {
        self.signal_task("a").asks("stopped");
        self.scene.json(r#"run flow.yaml --id duplicate --input '{"order": "a"}'"#).exits(3);
        assert_eq!(self.signal_task("duplicate").value()["braked"], true);
        assert_eq!(self.list_payments(), ["a"]);
        assert_has(server.get_key(RESTORED_REASON), &[reason]);
    }
}

async fn start_host(url: &str) -> Runtime {
    onceward_postgres::open(Runtime::builder().loader(FlowFiles::new().loader()), url).await.unwrap()
}

/// Signals the task `order` through a running host, and waits until it is settled.
async fn pay_through(host: &Runtime, order: &str) -> Result<(), Error> {
    let task = host.task(order)?;
    task.signal("go", ()).await?;
    task.settled().await.map(drop)
}

fn start_primary_and_standby(parameters: &str) -> (Cluster, Cluster, Shop) {
    let primary = Cluster::new();
    let standby = primary.start_standby();
    let shop = Shop::new(build_url([primary.port, standby.port], parameters));
    shop.start_task("a");
    (primary, standby, shop)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn promoted_standby_that_lags_opens_braked_until_it_is_released() {
    let (primary, standby, shop) = start_primary_and_standby("");
    standby.stop_replication(&primary);
    shop.signal_task("a").ended("completed");
    primary.control("stop");
    standby.control("promote");
    shop.assert_braked(&standby, "new timeline");

    shop.scene.json("cancel duplicate").ended("cancelled");
    shop.scene.json("release").exits(0);
    shop.start_task("b");
    shop.signal_task("b").ended("completed");
    assert_eq!(shop.list_payments(), ["a", "b"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn running_host_stops_when_a_failover_loses_its_commits_even_if_declared_synchronous() {
    for parameters in ["", "failover=synchronous"] {
        let (primary, standby, shop) = start_primary_and_standby(parameters);
        let host = start_host(&shop.url).await;
        standby.stop_replication(&primary);
        pay_through(&host, "a").await.unwrap();
        primary.control("stop");
        standby.control("promote");
        assert_has(pay_through(&host, "a").await.unwrap_err().to_string(), &["lost commits", "restart"]);
        shop.assert_braked(&standby, "had acknowledged");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn running_host_detects_a_file_level_restore_on_the_same_timeline() {
    // The copy either has an earlier state of the host's lease, or lacks the lease altogether.
    for is_host_in_copy in [true, false] {
        let server = Cluster::new();
        let shop = Shop::new(server.url(""));
        shop.start_task("a");
        let earlier_host = if is_host_in_copy { Some(start_host(&shop.url).await) } else { None };
        server.control("stop");
        server.run("cp -a data copy");
        server.control("start");
        let host = if let Some(host) = earlier_host { host } else { start_host(&shop.url).await };
        pay_through(&host, "a").await.unwrap();
        server.control("stop");
        server.run("sh -c 'rm -r data && mv copy data'");
        server.control("start");
        assert!(pay_through(&host, "a").await.is_err());
        shop.assert_braked(&server, "had acknowledged");
    }
}

/// A virtual machine that is reverted to a memory snapshot loses commits without a restart.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn running_host_detects_a_missing_group_without_a_server_restart() {
    let server = Cluster::new();
    let shop = Shop::new(server.url(""));
    shop.start_task("a");
    let host = start_host(&shop.url).await;
    server.sql("UPDATE onceward.hosts SET last_group = last_group - 2");
    assert!(pay_through(&host, "a").await.is_err());
    shop.signal_task("a").asks("stopped");
    assert_eq!(shop.list_payments(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn failover_continues_when_every_host_finds_its_commits() {
    let (primary, standby, shop) = start_primary_and_standby("lease=1m");
    let hosts = [start_host(&shop.url).await, start_host(&shop.url).await];
    ["b", "c"].into_iter().for_each(|order| shop.start_task(order));
    pay_through(&hosts[0], "a").await.unwrap();
    // A clean shutdown sends the standby all of the write-ahead log.
    primary.control("stop -m fast");
    standby.control("promote");
    shop.signal_task("b").ended("completed");
    pay_through(&hosts[1], "c").await.unwrap();
    assert_eq!(shop.list_payments(), ["a", "b", "c"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn failover_brakes_when_one_host_cannot_verify_its_commits() {
    let (primary, standby, shop) = start_primary_and_standby("lease=1m");
    let relay = Relay::to(&primary);
    let idle_host = start_host(&build_url([relay.port, standby.port], "lease=1m")).await;
    let lost_host = start_host(&primary.url("lease=1m")).await;
    shop.start_task("b");
    relay.is_frozen.store(true, SeqCst);
    standby.stop_replication(&primary);
    pay_through(&lost_host, "a").await.unwrap();
    primary.control("stop");
    standby.control("promote");
    relay.is_frozen.store(false, SeqCst);
    assert!(pay_through(&idle_host, "a").await.is_err());
    shop.assert_braked(&standby, "new timeline");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn failover_brakes_when_a_host_may_have_joined_and_left_unseen() {
    let (primary, standby, shop) = start_primary_and_standby("");
    let relay = Relay::to(&primary);
    let idle_host = start_host(&build_url([relay.port, standby.port], "lease=1s")).await;
    relay.is_frozen.store(true, SeqCst);
    standby.stop_replication(&primary);
    shop.signal_task("a").ended("completed");
    primary.control("stop");
    standby.control("promote");
    relay.is_frozen.store(false, SeqCst);
    assert!(pay_through(&idle_host, "a").await.is_err());
    shop.assert_braked(&standby, "new timeline");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn new_host_reads_at_once_and_writes_only_after_a_running_host_has_seen_it() {
    let (primary, _standby, shop) = start_primary_and_standby("");
    let relay = Relay::to(&primary);
    let _running_host = start_host(&relay.url("lease=1h")).await;
    relay.is_frozen.store(true, SeqCst);
    shop.scene.json("status a").exits(0);
    let command = shop.scene.start("signal a go --json");
    wait_until("the new host has asked for admission ten times", || {
        primary.sql("SELECT count(*) FROM onceward.hosts WHERE NOT is_admitted AND last_group > 10") == "1"
    });
    assert_eq!(shop.list_payments(), [""; 0]);
    relay.is_frozen.store(false, SeqCst);
    Ran::from(command).exits(0);
    wait_until("the order is paid", || shop.list_payments() == ["a"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn failover_declared_synchronous_continues_without_a_running_host() {
    let (primary, standby, shop) = start_primary_and_standby("failover=synchronous");
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
    primary.control("reload");
    wait_until("replication is synchronous", || {
        primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
    });
    shop.start_task("b");
    shop.signal_task("a").ended("completed");
    primary.control("stop");
    standby.control("promote");
    shop.scene.json("resume a").ended("completed");
    shop.signal_task("b").ended("completed");
    assert_eq!(shop.list_payments(), ["a", "b"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn point_in_time_recovery_opens_braked_even_if_failover_is_declared_synchronous() {
    let server = Cluster::new();
    let mut shop = Shop::new(server.url(""));
    shop.start_task("a");
    let recovered = server.take_base_backup("");
    shop.signal_task("a").ended("completed");
    let settings = "restore_command = 'false'\nrecovery_target = immediate\nrecovery_target_action = promote";
    recovered.scene.write("data/postgresql.auto.conf", settings);
    recovered.run("touch data/recovery.signal");
    recovered.control("start");
    wait_until("recovery has ended", || recovered.sql("SELECT pg_is_in_recovery()") == "f");
    shop.scene.set("ONCEWARD_STORE", &recovered.url("failover=synchronous"));
    shop.assert_braked(&recovered, "point-in-time recovery");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn restart_and_crash_recovery_never_brake() {
    let server = Cluster::new();
    server.sql("ALTER SYSTEM SET synchronous_commit = off");
    server.control("reload");
    let shop = Shop::new(server.url(""));
    // A store that is dropped leaves its lease behind, as a killed host does.
    drop(onceward_postgres::PostgresStore::open(&server.url("lease=1h")).await.unwrap());
    let host = start_host(&shop.url).await;
    for (order, restart) in [("a", "restart"), ("b", "restart -m fast")] {
        shop.start_task(order);
        server.control(restart);
        pay_through(&host, order).await.unwrap();
    }
    host.shutdown().await.unwrap();
    shop.start_task("c");
    server.control("restart");
    shop.signal_task("c").ended("completed");
    assert_eq!(shop.list_payments(), ["a", "b", "c"]);
}
