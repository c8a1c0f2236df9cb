//! Connection limits and timeouts of the API, the gateway and the control socket.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use axum::routing::get;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::process::ServerProcess;
use super::{AGENT, OPERATOR};
use crate::support::assert_has;
use crate::support::scene::{Ran, Scene};
use crate::support::server::Server;

/// Leaves 16 descriptors to HTTP connections and 8 to the control socket.
const LOW_LIMIT: &str = "ulimit -n 128";
const CONNECTION_COUNT: usize = 120;
const PAYMENT_FLOW: &str =
    "{name: pay, actions: {pay: {http: {url: '${BANK}'}, approval: none}}, steps: [sleep: 100ms, do: pay]}";
const START_PAYMENT: &str = r#"{"flow": "pay"}"#;

fn spawn_payment_server(shell_setup: &str) -> (Scene, Server, ServerProcess) {
    let bank = Server::scripted([]);
    let scene = Scene::new(&[("BANK", &bank.url)]).on_disk();
    scene.write("flows/pay.yaml", PAYMENT_FLOW);
    let server = ServerProcess::spawn(&scene, shell_setup, "serve --flows flows");
    (scene, bank, server)
}

/// Opens unauthenticated connections that send `prefix`, and then neither write nor read.
fn open_stalled_connections(server: &ServerProcess, prefix: &str) -> Vec<TcpStream> {
    let connect = |_| {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        stream.write_all(prefix.as_bytes()).unwrap();
        stream
    };
    (0..CONNECTION_COUNT).map(connect).collect()
}

#[tokio::test]
async fn stalled_connections_block_no_operator_task_or_health_check() {
    let (_scene, bank, server) = spawn_payment_server(LOW_LIMIT);
    let prefixes = [
        String::new(),
        "GET /healthz HTTP/1.1\r\nhost: ".into(),
        "GET /healthz HTTP/1.1\r\n\r\n".into(),
        "POST /v1/tasks HTTP/1.1\r\ncontent-length: 100\r\n\r\n{".into(),
        "GET /openapi.json HTTP/1.1\r\n\r\n".repeat(400),
    ];
    for (index, prefix) in prefixes.iter().enumerate() {
        let _connections = open_stalled_connections(&server, prefix);
        assert_has(server.fetch_text("/v1/tasks?wait=30s", START_PAYMENT).await, &[r#""state":"completed""#]);
        assert_eq!(server.fetch_text("/healthz", "").await, "ok\n");
        assert_eq!(bank.seen().len(), index + 1);
    }
}

#[tokio::test]
async fn requests_beyond_the_connection_limit_are_queued() {
    let (_scene, bank, server) = spawn_payment_server(LOW_LIMIT);
    join_all((0..CONNECTION_COUNT).map(|_| server.fetch_text("/v1/tasks?wait=30s", START_PAYMENT))).await;
    crate::support::wait_until("every task has paid", || bank.seen().len() == CONNECTION_COUNT);
}

#[tokio::test]
async fn event_streams_survive_saturation_and_leave_connections_for_short_requests() {
    let (_scene, _bank, server) = spawn_payment_server(LOW_LIMIT);
    let requests = (0..14).map(|_| server.build_request(OPERATOR, "/v1/events", "").send());
    let (streams, refused): (Vec<_>, Vec<_>) = join_all(requests)
        .await
        .into_iter()
        .map(Result::unwrap)
        .partition(|response| response.status() == 200);
    assert_eq!(Vec::from_iter(refused.iter().map(reqwest::Response::status)), [503, 503]);
    let _connections = open_stalled_connections(&server, "");
    server.fetch_text("/v1/tasks", START_PAYMENT).await;
    for mut stream in streams {
        while !String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap()).contains("TaskStarted") {}
    }
}

#[tokio::test]
async fn idle_connections_do_not_block_a_gateway_client() {
    let scene = Scene::new(&[]);
    scene.write("mcp.json", r#"{"mcpServers": {"files": {"command": "true"}}}"#);
    let server = ServerProcess::spawn(&scene, "ulimit -n 100", "mcp --config mcp.json");
    let _connections = open_stalled_connections(&server, "");
    let ping = r#"{"jsonrpc": "2.0", "id": 1, "method": "ping"}"#;
    assert_has(server.send_request(AGENT, "/mcp", ping).await.1, &["begin with `initialize`"]);
    for (name, value, status, cause) in [
        ("content-encoding", &b"gzip"[..], 415, "`gzip` is not supported"),
        ("mcp-protocol-version", b"\xff", 400, "not ASCII"),
    ] {
        let response = server.build_request(AGENT, "/mcp", ping).header(name, value).send().await.unwrap();
        assert_eq!(response.status(), status);
        assert_has(response.text().await.unwrap(), &[cause]);
    }
}

#[test]
fn control_socket_queues_clients_and_closes_silent_connections() {
    let (scene, bank, _server) = spawn_payment_server(LOW_LIMIT);
    let connect = |_| UnixStream::connect(scene.path(".onceward/control/socket")).unwrap();
    let _connections: Vec<_> = (0..CONNECTION_COUNT).map(connect).collect();
    let clients: Vec<_> = (0..20).map(|_| scene.start("run flows/pay.yaml --json")).collect();
    for client in clients {
        Ran::from(client).ended("completed");
    }
    assert_eq!(bank.seen().len(), 20);
}

#[tokio::test]
async fn waiting_clients_do_not_block_a_command_on_the_control_socket() {
    let (scene, _bank, _server) = spawn_payment_server(LOW_LIMIT);
    scene.write("slow.yaml", PAYMENT_FLOW.replace("100ms", "1h"));
    let clients: Vec<_> =
        (0..12).map(|index| scene.start(&format!("run slow.yaml --id t{index} --json"))).collect();
    let count_tasks = async || {
        let listing = scene.start("list --json");
        let output = tokio::task::spawn_blocking(|| Ran::from(listing));
        timeout(Duration::from_secs(60), output).await.unwrap().unwrap().out.matches("\"task\"").count()
    };
    while count_tasks().await < clients.len() {}
    for (index, client) in clients.into_iter().enumerate() {
        scene.json(&format!("cancel t{index}"));
        Ran::from(client).ended("cancelled");
    }
}

#[tokio::test(start_paused = true)]
async fn embedded_listener_times_out_stalled_peers_but_not_a_running_handler() {
    let respond_late = async || sleep(Duration::from_secs(300)).await;
    let app = axum::Router::new().route("/", get("")).route("/late", get(respond_late));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(onceward_server::serve(listener, app));
    for (request, expected_prefix, min_seconds) in [
        ("", "", 10),
        ("GET / HTTP/1.1\r\nhost", "", 10),
        ("GET / HTTP/1.1\r\n\r\n", "HTTP/1.1 200", 30),
        ("GET /late HTTP/1.1\r\n\r\n", "HTTP/1.1 200", 330),
    ] {
        let (started, mut response) = (Instant::now(), String::new());
        let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        // Paused time jumps to the next timer while I/O is pending, so this keeps the jumps short.
        while timeout(Duration::from_millis(100), stream.peek(&mut [0])).await.is_err() {
            assert!(started.elapsed().as_secs() < 400, "{request:?} was not closed");
        }
        timeout(Duration::from_secs(400), stream.read_to_string(&mut response)).await.unwrap().unwrap();
        assert!(response.starts_with(expected_prefix), "{request:?}: {response}");
        assert!(started.elapsed().as_secs() >= min_seconds, "{request:?} was closed early");
    }
}
