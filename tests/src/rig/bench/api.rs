//! Open tasks over HTTP, against `onceward serve` in a process of its own; and what the console asks of it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::load::{IN_FLIGHT, folder, for_seconds, ms, p50_ms, payload, setting};
use crate::Ended;

const TOKEN: &str = "the-benchmarks-token";
const CALLS_PER_TASK: usize = 50;

/// A client that takes little of the processor, which it shares with the server.
struct Connection(TcpStream, Vec<u8>);

impl Connection {
    async fn open(address: &str) -> Ended<Self> {
        Ok(Self(TcpStream::connect(address).await?, Vec::new()))
    }

    async fn ask(&mut self, path: &str, body: Option<Value>) -> Ended<&str> {
        let (method, body) = body.map_or(("GET", String::new()), |body| ("POST", body.to_string()));
        let request = format!(
            "{method} /v1/{path} HTTP/1.1\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.0.write_all(request.as_bytes()).await?;
        self.1.clear();
        while self.0.read_buf(&mut self.1).await? > 0 {
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut response = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = response.parse(&self.1)? else { continue };
            let length =
                response.headers.iter().find(|header| header.name == "content-length").ok_or("no length")?;
            if self.1.len() >= start + str::from_utf8(length.value)?.parse::<usize>()? {
                let (is_ok, text) = (response.code == Some(200), str::from_utf8(&self.1[start..])?);
                return if is_ok { Ok(text) } else { Err(text.into()) };
            }
        }
        Err("the server has hung up".into())
    }

    async fn start(&mut self) -> Ended<String> {
        let report: Value = serde_json::from_str(self.ask("tasks", Some(json!({ "flow": "bench" }))).await?)?;
        Ok(report["task"].as_str().ok_or("no task")?.into())
    }

    /// One call: proposed, begun, and reported.
    async fn call(&mut self, task: &str, id: usize) -> Ended {
        self.ask(
            &format!("tasks/{task}/calls"),
            Some(json!({ "id": id.to_string(), "action": "step", "args": payload() })),
        )
        .await?;
        let end = json!({ "attempt": 1, "outcome": "applied", "output": payload() });
        let result = self.ask(&format!("tasks/{task}/calls/{id}/outcome"), Some(end)).await?;
        if result.contains(r#""done""#) { Ok(()) } else { Err(result.into()) }
    }
}

pub async fn run() -> Ended {
    let folder = folder()?;
    std::fs::write(
        folder.path().join("bench.yaml"),
        "{name: bench, open: true, actions: {step: {approval: none}, asks: {}}}",
    )?;
    let mut server = Command::new(std::env::current_exe()?.with_file_name("onceward"));
    server.args(["serve", "--listen", "0", "--flows", "."]).current_dir(&folder).stderr(Stdio::piped());
    let mut server =
        server.env("ONCEWARD_TOKEN", TOKEN).env("ONCEWARD_AGENT_TOKEN", "another-token").spawn()?;
    let line =
        BufReader::new(server.stderr.take().ok_or("no pipe")?).lines().next().ok_or("it did not start")??;
    let measured = measure(line.split('/').nth(2).ok_or(line.clone())?).await;
    server.kill().and_then(|()| server.wait())?;
    measured
}

async fn measure(address: &str) -> Ended {
    let one = tokio::sync::Mutex::new(Connection::open(address).await?);
    let (long, calls) = (one.lock().await.start().await?, std::cell::Cell::new(0));
    let call = async || one.lock().await.call(&long, calls.replace(calls.get() + 1)).await;
    let call_p50_ms = p50_ms(&call).await?;

    let (began, goes_on) = (Instant::now(), for_seconds(setting("LOAD_S", 10)));
    let lane = async |_| -> Ended<usize> {
        let (mut connection, mut count) = (Connection::open(address).await?, 0);
        while goes_on() {
            let task = connection.start().await?;
            for id in 0..CALLS_PER_TASK {
                connection.call(&task, id).await?;
            }
            connection.ask(&format!("tasks/{task}/complete"), Some(json!({}))).await?;
            count += CALLS_PER_TASK;
        }
        Ok(count)
    };
    let count: usize = try_join_all((0..IN_FLIGHT).map(lane)).await?.iter().sum();
    println!(
        "{}",
        json!({ "http_calls_per_s": (count as f64 / began.elapsed().as_secs_f64()) as u64, "call_p50_ms": call_p50_ms })
    );

    for (more_tasks, events) in [(10_000, 1500), (90_000, 10_000)] {
        let asking = async |_| -> Ended {
            let mut connection = Connection::open(address).await?;
            for _ in 0..more_tasks / 100 {
                let task = connection.start().await?;
                connection
                    .ask(&format!("tasks/{task}/calls"), Some(json!({ "id": "c", "action": "asks" })))
                    .await?;
            }
            Ok(())
        };
        try_join_all((0..100).map(asking)).await?;
        while calls.get() * 3 < events {
            call().await?;
        }
        let mut figures = json!({ "more_tasks_with_a_case": more_tasks, "events": events });
        for (name, path) in [
            ("tasks", "tasks"),
            ("no_match", "tasks?state=failed"),
            ("inbox", "cases?limit=20"),
            ("story", &format!("tasks/{long}/story")),
        ] {
            figures[format!("{name}_ms")] =
                ms(async { one.lock().await.ask(path, None).await.map(drop) }).await?.into();
        }
        println!("{figures}");
    }
    Ok(())
}
