//! A PostgreSQL server of a test's own, and a relay in front of it that can misbehave.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::support::scene::{Ran, Scene};
use crate::support::wait_until;

pub const PASSWORD: &str = "hunter2-of-the-database";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0)
}

pub struct Cluster {
    pub scene: Scene,
    pub port: u16,
}

impl Cluster {
    /// Its certificate is in `server.crt`.
    pub fn new() -> Self {
        let cluster = Self::create_directory();
        cluster.run("initdb --no-sync -U tester -A scram-sha-256 --pwfile password data");
        cluster.control("start");
        cluster
    }

    /// Copies this server's files with `pg_basebackup` into a server that is not started yet.
    pub fn take_base_backup(&self, options: &str) -> Self {
        let copy = Self::create_directory();
        copy.run(&format!("pg_basebackup --no-sync --checkpoint fast -D data -p {} {options}", self.port));
        copy
    }

    /// Starts a standby that streams from this server.
    pub fn start_standby(&self) -> Self {
        let standby = self.take_base_backup("--write-recovery-conf");
        standby.control("start");
        wait_until("the standby streams", || {
            self.sql("SELECT state FROM pg_stat_replication") == "streaming"
        });
        standby
    }

    /// Lets this standby receive all that `primary` has so far, and nothing that follows.
    pub fn stop_replication(&self, primary: &Self) {
        let position = primary.sql("SELECT pg_current_wal_flush_lsn()");
        wait_until("the standby has caught up", || {
            self.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t"
        });
        self.sql("ALTER SYSTEM SET primary_conninfo = ''");
        self.control("reload");
        wait_until("replication has stopped", || {
            self.sql("SELECT count(*) FROM pg_stat_wal_receiver") == "0"
        });
    }

    /// The value of a shared key of the store in the default schema.
    pub fn get_key(&self, key: &str) -> String {
        self.sql(&format!("SELECT convert_from(value, 'UTF8') FROM onceward.keys WHERE key = '{key}'"))
    }

    fn create_directory() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let cluster = Self { scene: Scene::new(&[("PGPASSWORD", PASSWORD), ("LC_ALL", "C.UTF-8")]), port };
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        cluster.scene.write("server.crt", own.cert.pem());
        cluster.scene.write("server.key", own.signing_key.serialize_pem());
        cluster.scene.write("password", PASSWORD);
        if is_root() {
            cluster.scene.command("chown").args(["-R", &NOBODY.to_string(), "."]).output().unwrap();
        }
        cluster.run("chmod 600 server.key");
        cluster
    }

    fn command(&self, words: &str) -> Command {
        let words = shlex::split(words).unwrap();
        let mut command = self.scene.command(&words[0]);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.args(&words[1..]).env("PGPORT", self.port.to_string());
        command.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "tester"), ("PGDATABASE", "postgres")]);
        command
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        Ran::from(self.command(words).spawn().unwrap()).exits(0).out.trim().into()
    }

    pub fn sql(&self, sql: &str) -> String {
        self.run(&format!("psql -Atc {}", shlex::try_quote(sql).unwrap()))
    }

    /// Runs a `pg_ctl` command, such as `start` or `promote`. It stops as a crash does, unless given `-m fast`.
    pub fn control(&self, what: &str) {
        let options =
            "-h 127.0.0.1 -k \"\" -c ssl=on -c ssl_cert_file=../server.crt -c ssl_key_file=../server.key";
        self.run(&format!("pg_ctl -D data -l log -m immediate -o '{options}' {what}"));
    }

    pub fn url(&self, parameters: &str) -> String {
        url(self.port, parameters)
    }
}

fn url(port: u16, parameters: &str) -> String {
    format!("postgres://tester:{PASSWORD}@127.0.0.1:{port}/postgres?{parameters}")
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl -D data -m immediate stop").output();
    }
}

#[derive(Default)]
pub struct Relay {
    pub port: u16,
    streams: Mutex<Vec<TcpStream>>,
    /// A request with these bytes in it reaches the server, and then the next one applies.
    trap: Mutex<Option<(&'static str, Then)>>,
    pub sprung: AtomicUsize,
    /// While this is set nothing passes, and nothing is lost.
    pub is_frozen: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    LoseTheReply,
    Freeze,
}

impl Relay {
    pub fn to(cluster: &Cluster) -> Arc<Self> {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), cluster.port);
        let relay = Arc::new(Self { port: listener.local_addr().unwrap().port(), ..Self::default() });
        let kept = relay.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server)) else { continue };
                let copy = |stream: &TcpStream| stream.try_clone().unwrap();
                relay.streams.lock().unwrap().push(copy(&client));
                let pending = Arc::new(Mutex::new(None));
                for (from, to, is_request) in [(copy(&client), copy(&server), true), (server, client, false)]
                {
                    let (relay, pending) = (relay.clone(), pending.clone());
                    std::thread::spawn(move || relay.pass(from, to, is_request, &pending));
                }
            }
        });
        kept
    }

    fn pass(&self, mut from: TcpStream, mut to: TcpStream, is_request: bool, pending: &Mutex<Option<Then>>) {
        let mut buffer = vec![0; 1 << 16];
        let _ = to.set_nodelay(true);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &buffer[..length];
            if is_request {
                let is_in = |text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
                if let Some((_, then)) = self.trap.lock().unwrap().take_if(|(text, _)| is_in(text)) {
                    *pending.lock().unwrap() = Some(then);
                }
            } else if let Some(then) = pending.lock().unwrap().take() {
                self.is_frozen.store(then == Then::Freeze, SeqCst);
                self.sprung.fetch_add(1, SeqCst);
                if then == Then::LoseTheReply {
                    break;
                }
            }
            while self.is_frozen.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(5));
            }
            if to.write_all(bytes).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }

    pub fn after(&self, text: &'static str, then: Then) {
        *self.trap.lock().unwrap() = Some((text, then));
    }

    pub fn cut(&self) {
        self.streams.lock().unwrap().drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn url(&self, parameters: &str) -> String {
        url(self.port, parameters)
    }
}
