//! An MCP client on a child's pipes, which shares no code with the gateway.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

pub struct Client {
    pub child: Child,
    output: BufReader<ChildStdout>,
    /// For the current protocol: what each request's `_meta` has.
    envelope: Option<Value>,
    sent: u64,
    /// What it answers when it is asked for input.
    pub answer: Value,
    /// The notices and the requests for input that it has been sent.
    pub heard: Vec<Value>,
    /// The last line that it has read.
    pub line: String,
}

impl Client {
    pub fn new(mut command: Command, is_current: bool, capabilities: Value) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let envelope = is_current.then(|| {
            json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities })
        });
        let mut client = Self {
            child,
            output,
            envelope,
            sent: 0,
            answer: Value::Null,
            heard: Vec::new(),
            line: String::new(),
        };
        if !is_current {
            client.request(
                "initialize",
                json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities }),
            );
            client.write(json!({ "method": "notifications/initialized" }));
        }
        client
    }

    pub fn write_line(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.write_line(&message.to_string());
    }

    pub fn read_line(&mut self) -> &str {
        self.line.clear();
        self.output.read_line(&mut self.line).unwrap();
        &self.line
    }

    pub fn read(&mut self) -> Value {
        serde_json::from_str(self.read_line()).expect("the other side has ended")
    }

    /// Sends a request, and gives its id.
    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        for (key, value) in self.envelope.iter().flat_map(|envelope| envelope.as_object().unwrap()) {
            params["_meta"][key] = value.clone();
        }
        self.sent += 1;
        self.write(json!({ "id": self.sent, "method": method, "params": params }));
        self.sent
    }

    /// The next response's result or error.
    pub fn response(&mut self) -> Value {
        loop {
            let mut message = self.read();
            if message["method"].is_null() {
                return if message["error"].is_null() {
                    message["result"].take()
                } else {
                    message["error"].take()
                };
            }
            if !message["id"].is_null() {
                self.write(json!({ "id": message["id"], "result": self.answer }));
            }
            self.heard.push(message);
        }
    }

    /// Sends a request, in as many rounds as it takes.
    pub fn request(&mut self, method: &str, mut params: Value) -> Value {
        loop {
            self.send(method, params.clone());
            let result = self.response();
            let Some(wanted) = result["inputRequests"].as_object() else { return result };
            assert!(self.envelope.is_some(), "the earlier protocol has no rounds");
            self.heard.extend(wanted.values().cloned());
            params["inputResponses"] = wanted.keys().map(|key| (key.as_str(), self.answer.clone())).collect();
            params["requestState"] = result["requestState"].clone();
        }
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    pub fn kill(mut self) {
        self.child.kill().unwrap();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
