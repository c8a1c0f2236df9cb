//! What a released version stored continues on this build. `tests/frozen/README.md` describes the fixtures.

mod formats;
mod rust_flows;
mod tasks;

use std::path::PathBuf;

use onceward::{Builder, Runtime};
use serde_json::Value;

use crate::postgres::cluster::Cluster;
use crate::support::scene::Scene;
use crate::support::{checkout, copy_folder};

const SECRET_KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

fn get_fixture_path(name: &str) -> PathBuf {
    checkout("tests/frozen/format-1/recovery").join(name)
}

fn parse_json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A working copy of a frozen store. Its ledgers start empty, so they hold only what this build sends.
pub struct Fixture {
    pub scene: Scene,
    store: String,
}

impl Fixture {
    fn new(store_url: Option<String>) -> Self {
        let mut scene = Scene::new(&[("ONCEWARD_SECRET_KEY", SECRET_KEY)]);
        let store = store_url.unwrap_or_else(|| scene.path("store").display().to_string());
        let rig_directory = std::path::Path::new(env!("CARGO_BIN_EXE_rig")).parent().unwrap();
        scene.set("PATH", &format!("{}:{}", rig_directory.display(), std::env::var("PATH").unwrap()));
        scene.set("LEDGER", &scene.path("ledger").display().to_string());
        scene.set("ONCEWARD_STORE", &store);
        copy_folder(&get_fixture_path("flows"), scene.folder.path());
        Self { scene, store }
    }

    fn copy_embedded_store() -> Self {
        let fixture = Self::new(None);
        copy_folder(&get_fixture_path("store"), &fixture.scene.path("store"));
        fixture
    }

    /// Loads the dump, which then opens as a restored one.
    pub fn restore_dump(cluster: &Cluster) -> Self {
        cluster.scene.write("frozen.sql", std::fs::read(get_fixture_path("postgres.sql")).unwrap());
        cluster.run("psql -q -v ON_ERROR_STOP=1 -f frozen.sql");
        Self::new(Some(cluster.url("lease=1s")))
    }

    /// Loads the dump as if the released version had run on this server, so that opening it is only an upgrade.
    pub fn load_dump_in_place(cluster: &Cluster) -> Self {
        let fixture = Self::restore_dump(cluster);
        cluster.sql("UPDATE onceward.hosts SET expires = now()");
        cluster.sql(
            "UPDATE onceward.store SET origin = onceward.origin(), shift = (SELECT max(place) FROM onceward.runs)",
        );
        fixture
    }

    async fn open_runtime(&self, builder: Builder) -> Runtime {
        onceward_postgres::open(builder, &self.store).await.unwrap()
    }

    /// The arguments of each write that the fake service has received.
    pub fn list_writes(&self) -> Vec<Value> {
        parse_json_lines(&self.scene.read("ledger")).into_iter().map(|mut line| line["args"].take()).collect()
    }
}
