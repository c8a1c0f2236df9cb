//! Running the `onceward` binary in a folder of its own.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::assert_has;

pub fn binary() -> PathBuf {
    let binary = PathBuf::from(env!("CARGO_BIN_EXE_rig")).with_file_name("onceward");
    assert!(
        binary.exists(),
        "run the tests with `cargo test --workspace`, which builds {}",
        binary.display()
    );
    binary
}

pub struct Scene {
    pub folder: TempDir,
    env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Scene {
    pub fn new(env: &[(&str, &str)]) -> Self {
        let fixed = [("NO_PROXY", "127.0.0.1"), ("USER", "tester")];
        let env = fixed.iter().chain(env).map(|&(name, value)| (name.into(), value.into()));
        let store = super::postgres::new_store().map(|url| ("ONCEWARD_STORE".into(), url));
        Self { folder: tempfile::tempdir().unwrap(), env: store.into_iter().chain(env).collect() }
    }

    /// For a test of what only the embedded store has, such as its files or its socket.
    pub fn on_disk(mut self) -> Self {
        self.set("ONCEWARD_STORE", ".onceward");
        self
    }

    /// A scene with this `flow.yaml`.
    pub fn with_flow(flow: &str, env: &[(&str, &str)]) -> Self {
        let scene = Self::new(env);
        scene.write("flow.yaml", flow);
        scene
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Nothing, if the file is not there.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Any program, in this scene.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_remove("ONCEWARD_STORE").envs(self.env.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts the binary. The words are split as a shell would.
    pub fn start(&self, words: &str) -> Child {
        self.command(binary()).args(shlex::split(words).unwrap()).spawn().unwrap()
    }

    pub fn text(&self, words: &str) -> Ran {
        Ran::from(self.start(words))
    }

    pub fn json(&self, words: &str) -> Ran {
        self.text(&format!("{words} --json"))
    }

    /// Runs `flow.yaml` as the task `t`.
    pub fn run(&self, more: &str) -> Ran {
        self.json(&format!("run flow.yaml --id t {more}"))
    }
}

impl From<Child> for Ran {
    fn from(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }
}

impl Ran {
    #[track_caller]
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub fn ended(&self, state: &str) -> Value {
        assert_eq!(self.exits(i32::from(state != "completed")).value()["state"], state, "{self:?}");
        self.value()
    }

    /// The id of the one open case, which is of this kind.
    #[track_caller]
    pub fn asks(&self, kind: &str) -> String {
        let cases = self.exits(3).value()["cases"].as_array().unwrap().clone();
        assert_eq!(cases.iter().map(|case| &case["kind"]).collect::<Vec<_>>(), [kind], "{self:?}");
        cases[0]["id"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn refused(&self, parts: &[&str]) {
        assert_has(&self.exits(2).err, parts);
    }

    pub fn steps(&self, group: &str) -> Vec<String> {
        self.value()[group]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["step"].as_str().unwrap().into())
            .collect()
    }
}
