//! `/healthz` follows the store's ability to write.

use std::time::Instant;

use super::OPERATOR;
use super::process::ServerProcess;
use crate::postgres::cluster::{Cluster, PASSWORD};
use crate::support::scene::Scene;

const FLOW: &str =
    "{name: wait, input: {data: any}, actions: {say: {command: [echo]}}, steps: [wait_for: go]}";

#[tokio::test]
async fn health_check_fails_in_the_holder_and_in_a_joined_process_once_appends_fail() {
    let scene = Scene::new(&[]).on_disk();
    scene.write("flows/wait.yaml", FLOW);
    let holder = ServerProcess::spawn(&scene, "ulimit -f 8000", "serve --flows flows");
    let joined = ServerProcess::spawn(&scene, "", "serve");
    for server in [&holder, &joined] {
        assert_eq!(server.fetch_text("/healthz", "").await, "ok\n");
    }
    let mut random = fastrand::Rng::with_seed(1);
    let data: String = std::iter::repeat_with(|| random.alphanumeric()).take(8 << 20).collect();
    let start = format!(r#"{{"flow": "wait", "input": {{"data": "{data}"}}}}"#);
    assert_eq!(holder.send_request(OPERATOR, "/v1/tasks", &start).await.0, 500);
    assert_eq!(holder.send_request("none", "/healthz", "").await.0, 503);
    joined.wait_for_health_status(503).await;
    joined.fetch_text("/v1/brakes", "").await;
}

#[tokio::test]
async fn health_checks_write_at_most_once_in_two_seconds() {
    let site = super::Site::new().await;
    let (started, mut previous_value, mut write_count) = (Instant::now(), None, 0);
    for _ in 0..200 {
        assert_eq!(site.get("/healthz").await, "ok\n");
        let value = site.runtime.note("health").await.unwrap();
        write_count += u64::from(std::mem::replace(&mut previous_value, value.clone()) != value);
    }
    assert!((1..=1 + started.elapsed().as_secs() / 2).contains(&write_count), "{write_count} writes");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn health_check_follows_a_postgres_server_that_becomes_read_only() {
    let cluster = Cluster::new();
    let scene = Scene::new(&[("ONCEWARD_STORE", &cluster.url("lease=2s"))]);
    let server = ServerProcess::spawn(&scene, "", "serve");
    let set_read_only = |value: &str| {
        cluster.sql(&format!("ALTER SYSTEM SET default_transaction_read_only = {value}"));
        cluster.sql("SELECT pg_reload_conf()");
    };
    server.wait_for_health_status(200).await;
    set_read_only("on");
    server.wait_for_health_status(503).await;
    set_read_only("off");
    server.wait_for_health_status(200).await;
    assert!(!server.read_log().contains(PASSWORD));
}
