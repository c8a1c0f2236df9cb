//! Migrating the frozen store of format 1. `frozen::tasks` continues its tasks.

use onceward::store::{RESTORED, RESTORED_REASON};

use super::cluster::Cluster;
use crate::frozen::Fixture;
use crate::support::{assert_has, wait_until};

/// The statement with which a host of format 1 renews its lease, here for one minute.
const RENEW_OLD_LEASE: &str = "SELECT DISTINCT results FROM onceward.hosts, onceward.commit_group(epoch, last_group + 1, 60000, 0,
    '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}',
    NULL, NULL, NULL, 0)";

fn get_format(cluster: &Cluster) -> String {
    cluster.sql("SELECT version FROM onceward.format")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn migration_is_refused_while_an_older_host_renews_its_lease() {
    let cluster = Cluster::new();
    let fixture = Fixture::load_dump_in_place(&cluster);
    cluster.sql(RENEW_OLD_LEASE);
    let command = std::cell::RefCell::new(fixture.scene.start("list"));
    wait_until("the command exits", || {
        assert_eq!(cluster.sql(RENEW_OLD_LEASE), "{}");
        command.borrow_mut().try_wait().unwrap().is_some()
    });
    crate::support::scene::Ran::from(command.into_inner()).refused(&["format 2", "older version"]);
    assert_eq!(get_format(&cluster), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn migration_waits_for_a_silent_older_host_and_then_rejects_its_writes() {
    let cluster = Cluster::new();
    let fixture = Fixture::load_dump_in_place(&cluster);
    let expiry = cluster.sql(
        "WITH lease AS (UPDATE onceward.hosts SET expires = now() + '2s' RETURNING expires) SELECT max(expires) FROM lease",
    );
    fixture.scene.json("list").exits(0);
    assert_eq!(cluster.sql(&format!("SELECT now() > '{expiry}'")), "t");
    assert_eq!((get_format(&cluster), cluster.get_key(RESTORED_REASON)), ("2".into(), String::new()));
    assert_eq!(cluster.sql("SELECT to_regproc('onceward.commit_group') IS NULL"), "t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn restored_dump_of_format_1_is_migrated_and_opens_braked() {
    let cluster = Cluster::new();
    let fixture = Fixture::restore_dump(&cluster);
    cluster.sql("UPDATE onceward.hosts SET expires = now() + '1h'");
    fixture.scene.json("signal secret go").asks("stopped");
    assert_eq!(fixture.scene.json(r#"run identity.yaml --input '{"order": 8}'"#).value()["braked"], true);
    assert_eq!((get_format(&cluster), fixture.list_writes()), ("2".into(), vec![]));
    assert_ne!(cluster.get_key(RESTORED), "");
    assert_has(cluster.get_key(RESTORED_REASON), &["pg_dump"]);
}
