//! Running the binary as a server, under resource limits.

use std::process::Child;
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder};

use super::{AGENT, OPERATOR};
use crate::support::scene::{Scene, binary};
use crate::support::wait_until;

pub struct ServerProcess {
    pub child: Child,
    pub address: String,
    log_path: std::path::PathBuf,
}

impl ServerProcess {
    /// `shell_setup`, such as `ulimit -n 128`, runs before the command.
    pub fn spawn(scene: &Scene, shell_setup: &str, arguments: &str) -> Self {
        let log_name = format!("server-{}.log", fastrand::u64(..));
        let script = format!("{shell_setup}\nexec \"$0\" {arguments} --listen 127.0.0.1:0 2> {log_name}");
        let mut command = scene.command("sh");
        command.args(["-c", &script]).arg(binary());
        command
            .env("ONCEWARD_TOKEN", OPERATOR)
            .env("ONCEWARD_AGENT_TOKEN", AGENT)
            .env("ONCEWARD_MCP_TOKEN", AGENT);
        let mut server =
            Self { child: command.spawn().unwrap(), address: String::new(), log_path: scene.path(&log_name) };
        let find_address = || {
            let log = scene.read(&log_name);
            Some(log.split_once("listening on http://")?.1.split_once('/')?.0.to_owned())
        };
        wait_until("the server is listening", || find_address().is_some());
        server.address = find_address().unwrap();
        server
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(&self.log_path).unwrap()
    }

    /// Each request has its own connection. With an empty `body` it is a GET.
    pub fn build_request(&self, token: &str, path: &str, body: &str) -> RequestBuilder {
        let client =
            Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(60)).build().unwrap();
        let method = if body.is_empty() { Method::GET } else { Method::POST };
        client
            .request(method, format!("http://{}{path}", self.address))
            .bearer_auth(token)
            .body(body.to_owned())
    }

    pub async fn send_request(&self, token: &str, path: &str, body: &str) -> (u16, String) {
        let response = self.build_request(token, path, body).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Sends an operator's request, and returns the body of its 200 response.
    pub async fn fetch_text(&self, path: &str, body: &str) -> String {
        let (status, text) = self.send_request(OPERATOR, path, body).await;
        assert_eq!(status, 200, "{path}: {text}");
        text
    }

    pub async fn get_first_case_id(&self) -> String {
        let page = self.fetch_text("/v1/cases", "").await;
        page.split_once(r#""id":""#).unwrap().1[..36].into()
    }

    pub async fn wait_for_health_status(&self, expected: u16) {
        let poll = async {
            while self.send_request("none", "/healthz", "").await.0 != expected {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), poll).await.expect("/healthz kept its status");
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
