//! The store's contract, its URL, its format, and moving into and out of it.

use onceward::store::{Sharing, Store, StoreError};
use onceward_postgres::{PostgresStore, without_password};
use onceward_testkit::conformance;

use super::cluster::{Cluster, PASSWORD, Relay, Then};
use crate::support::scene::Scene;
use crate::support::{assert_has, checkout, copy_folder, wait_until};

const PAYS: &str = "name: pays
actions:
  pay: {command: [sh, -c, 'echo paid >> ledger'], identity: '{{ args.order }}'}
steps: [{do: pay, with: {order: 7}}, pause: look]";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_keeps_the_contract() {
    let cluster = Cluster::new();
    conformance::check(async || PostgresStore::open(&cluster.url("")).await).await.unwrap();
}

#[test]
fn no_form_of_url_shows_its_password() {
    let scene = Scene::new(&[]).on_disk();
    for url in [
        "postgres://me:SECRET@127.0.0.1:1/db",
        " POSTGRESQL://me:SECRET@127.0.0.1:1/db ",
        "postgres://me:SECRET@SECRET@127.0.0.1:1/db",
        "postgres://me:a?SECRET@127.0.0.1:1/db",
        "postgres://me:SECRET?a=SECRET@127.0.0.1:1/db",
        "postgres://127.0.0.1:1/db?password=SECRET@SECRET",
        "postgres://me:a/SECRET#b@127.0.0.1:1/db",
        "postgres://127.0.0.1:1/db?password=SECRET&user=me",
        "postgres://me:SECRET@127.0.0.1:1/db?nonsense=1",
        "postgres://me:SECRET@127.0.0.1:port/db",
        "postgres://me:SECRET@127.0.0.1:1/db?schema=a;b",
        "postgres://me:SECRET@127.0.0.1:1/db?schema",
        "postgres://127.0.0.1:1/db?pass%77ord=SECRET",
        "postgres://127.0.0.1:1/db?PASSWORD=SECRET",
    ] {
        let ran = scene.text(&format!("list --verbose --store '{url}'"));
        assert!(!format!("{:?}", ran.exits(2)).contains("SECRET"), "{ran:?}");
        assert!(ran.err.contains("%40") || !without_password(url).contains("SECRET"), "{url}");
    }
    let misspelt = scene.text("list --store postgress://me:SECRET@127.0.0.1:1/db");
    misspelt.refused(&["does not start with postgres://"]);
    assert_eq!(scene.folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn invalid_connection_string_is_refused_without_its_password() {
    for store in ["postgress://me:SECRET@127.0.0.1:1/db", "host=127.0.0.1 port=1 password = SECRET"] {
        let error = onceward_postgres::open(onceward::Runtime::builder(), store).await.unwrap_err();
        assert_has(error.to_string(), &["does not start with postgres://"]);
        assert!(!format!("{error:?} {}", without_password(store)).contains("SECRET"), "{store}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn task_without_a_summary_is_an_error_and_not_omitted() {
    let (cluster, scene) = (Cluster::new(), Scene::with_flow(PAYS, &[]));
    scene.run(&format!("--store {}", cluster.url(""))).asks("approval");
    cluster.sql("UPDATE onceward.tasks SET summary = NULL");
    let store = PostgresStore::open(&cluster.url("")).await.unwrap();
    assert!(store.list(&onceward::store::Query::default()).await.is_err());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_verified_and_a_wrong_password_is_not_repeated() {
    let (cluster, scene) = (Cluster::new(), Scene::with_flow(PAYS, &[]));
    let run = |url: String| scene.text(&format!("run flow.yaml --verbose --store '{url}'"));
    let asked = run(cluster.url(&format!("sslrootcert={}", cluster.scene.path("server.crt").display())));
    assert!(!format!("{:?}", asked.exits(3)).contains(PASSWORD), "{asked:?}");
    run(cluster.url("sslmode=require")).refused(&["certificate"]);
    let refused = run(cluster.url("").replace(PASSWORD, "not-the-one"));
    refused.refused(&["password authentication failed"]);
    assert!(!refused.err.contains("not-the-one"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_format_and_a_server_that_does_not_sync_are_refused() {
    let cluster = Cluster::new();
    let missing = PostgresStore::open_existing(&cluster.url("")).await;
    assert!(matches!(missing, Err(StoreError::Missing(_))), "{missing:?}");
    PostgresStore::open(&cluster.url("")).await.unwrap().close().await.unwrap();
    cluster.sql("UPDATE onceward.format SET version = version + 1");
    assert!(matches!(PostgresStore::open(&cluster.url("")).await, Err(StoreError::Newer { .. })));
    cluster.sql("ALTER SYSTEM SET fsync = off");
    cluster.control("restart");
    assert_has(PostgresStore::open(&cluster.url("schema=new")).await.unwrap_err().to_string(), &["fsync"]);
}

#[test]
fn a_migration_that_was_released_is_never_changed() {
    let first = std::fs::read(checkout("crates/onceward-postgres/migrations/1.sql")).unwrap();
    assert_eq!(crc32fast::hash(&first), 4_273_064_467);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_moves_there_and_back_whole_and_the_source_runs_nothing() {
    let (cluster, scene) = (Cluster::new(), Scene::new(&[]).on_disk());
    let (relay, url) = (Relay::to(&cluster), cluster.url("lease=1s"));
    scene.write("flow.yaml", PAYS);
    copy_folder(&checkout("tests/frozen/format-1/store"), &scene.path(".onceward"));
    let on = |store: &str, words: &str| scene.json(&format!("{words} --store '{store}'"));
    let pause = scene.run("--grant pay").asks("pause");
    let all = |store: &str| (on(store, "list").exits(0).value(), on(store, "log t").exits(0).out.clone());
    let before = all(".onceward");

    relay.after("pays", Then::Freeze);
    let mut cut_short = scene.start(&format!("move --to '{}'", relay.url("lease=1s")));
    wait_until("tasks arrive", || relay.sprung.load(std::sync::atomic::Ordering::SeqCst) == 1);
    cut_short.kill().unwrap();
    cut_short.wait().unwrap();
    on(".onceward", "resume t").refused(&["moved to another"]);
    on(&url, "resume t").refused(&["has not finished"]);
    wait_until("the move ends", || scene.json(&format!("move --to '{url}'")).code == Some(0));
    assert_eq!(all(&url), before);
    scene.json("move --to elsewhere").refused(&["moved to another"]);
    on("elsewhere", "run flow.yaml --grant pay").refused(&["has not finished"]);
    on(&url, "move --to .onceward").refused(&["not empty"]);

    on(&url, "move --to back").exits(0);
    on(&url, "resume t").refused(&["moved to another"]);
    assert_eq!(all("back"), before);
    on("back", &format!("decide {pause} approve")).ended("completed");
    on("back", "run flow.yaml --grant pay").ended("failed");
    assert_eq!(scene.read("ledger"), "paid\n");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restored_dump_opens_braked_and_not_for_a_host_that_stayed_up() {
    let cluster = Cluster::new();
    cluster.sql(&format!(
        "CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA onceward AUTHORIZATION plain"
    ));
    let scene = Scene::with_flow(PAYS, &[("ONCEWARD_STORE", &cluster.url("").replace("tester", "plain"))]);
    scene.run("--grant pay").asks("pause");
    let stays_up = PostgresStore::open(&cluster.url("lease=1h")).await.unwrap();
    cluster.run("pg_dump -Fc -n onceward -f dump");
    cluster.sql("DROP SCHEMA onceward CASCADE");
    cluster.run("pg_restore -d postgres dump");
    for _ in 0..2 {
        assert!(stays_up.claim(&"t".parse().unwrap()).await.is_err());
    }
    assert_has(&scene.text("resume t").exits(3).out, &["restored from a backup"]);
    assert_eq!(scene.json("run flow.yaml").value()["braked"], true);
}
