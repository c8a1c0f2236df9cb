//! `onceward serve`: the HTTP API and the console.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use onceward::Standby;
use onceward_flow::{FlowFile, FlowFiles};
use onceward_server::{Server, Token, Webhook};

use crate::args::{Global, Serve};
use crate::exit::{Ended, Failure};
use crate::listen::{bind, given_token, read_variable, token};
use crate::print;
use crate::session::{Host, until_interrupted};

const TOKEN_VARIABLE: &str = "ONCEWARD_TOKEN";
const OPERATORS_VARIABLE: &str = "ONCEWARD_OPERATORS";
const AGENT_VARIABLE: &str = "ONCEWARD_AGENT_TOKEN";
const SECRET_VARIABLE: &str = "ONCEWARD_WEBHOOK_SECRET";
/// How long calls in flight get to end after Ctrl-C.
const DRAIN: Duration = Duration::from_secs(20);
const CALL_SECONDS: [f64; 9] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 600.0];

/// Each flow file in a folder, with its path. One that is not valid keeps the server from starting.
fn installed(files: &FlowFiles, folder: &Path) -> Result<Vec<(PathBuf, FlowFile)>, Failure> {
    let entries =
        folder.read_dir().map_err(|error| Failure::Other(format!("{}: {error}", folder.display())))?;
    let (mut found, mut names) = (Vec::new(), HashMap::new());
    for path in entries.map(|entry| entry.map(|entry| entry.path())).collect::<Result<Vec<_>, _>>()? {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.starts_with('.') || ![".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end)) {
            continue;
        }
        let file = files.read(&path)?;
        if let Some(twin) = names.insert(file.flow().name().to_owned(), path.clone()) {
            return Err(Failure::Other(format!(
                "{} and {} are both called {}",
                twin.display(),
                path.display(),
                file.flow().name()
            )));
        }
        found.push((path, file));
    }
    Ok(found)
}

fn operators() -> Result<Vec<(String, Token)>, Failure> {
    let wrong = |problem: String| Failure::Other(format!("{OPERATORS_VARIABLE}: {problem}"));
    let operator = |pair: &str| {
        let (name, token) = pair
            .split_once('=')
            .filter(|(name, _)| !name.trim().is_empty())
            .ok_or("write it as NAME=TOKEN,NAME=TOKEN".to_owned())?;
        token.parse().map(|token: Token| (name.trim().to_owned(), token))
    };
    let all = read_variable(OPERATORS_VARIABLE)?.unwrap_or_default();
    all.split([',', '\n'])
        .filter(|pair| !pair.trim().is_empty())
        .map(|pair| operator(pair).map_err(wrong))
        .collect()
}

pub async fn serve(global: &Global, serve: &Serve) -> Ended {
    let host = Host::default();
    let flows =
        serve.flows.as_deref().map(|folder| installed(&host.files, folder)).transpose()?.unwrap_or_default();
    let build_webhook = |url: &str| {
        let missing = || format!("a webhook needs a secret in {SECRET_VARIABLE}, to sign with");
        let secret = read_variable(SECRET_VARIABLE)?.ok_or_else(missing);
        secret.and_then(|secret| Webhook::new(url, &secret)).map_err(Failure::Other)
    };
    let webhook = serve.webhook.as_deref().map(build_webhook).transpose()?;
    let runtime = host.stand_by(global, &serve.context).await?;
    webhook.map(|webhook| tokio::spawn(webhook.run(runtime.clone())));
    let server = flows
        .into_iter()
        .fold(Server::new(runtime.clone()), |server, (path, file)| server.flow_from_file(file.flow(), path));
    listen(&host, runtime, server, serve.listen, &serve.by.by).await
}

/// Serves until it is interrupted, and then shuts the runtime down.
pub async fn listen(host: &Host, runtime: Standby, server: Server, address: SocketAddr, by: &str) -> Ended {
    let served = until_interrupted(async {
        let recorder =
            PrometheusBuilder::new().set_buckets(&CALL_SECONDS).and_then(PrometheusBuilder::install_recorder);
        let metrics = recorder.map_err(|error| Failure::Other(error.to_string()))?;
        let upkeep = metrics.clone();
        let mut server = server.flow_files(host.files.clone()).metrics(move || metrics.render());

        let ((listener, url), mut people) = (bind(address).await?, operators()?);
        let agent = token(AGENT_VARIABLE, "agent's token")?.0;
        let mut link = format!("{url}/");
        if people.is_empty() || given_token(TOKEN_VARIABLE)?.is_some() {
            let (own, is_new) = token(TOKEN_VARIABLE, "operator's token")?;
            link.extend(is_new.then(|| format!("#token={}", own.reveal())));
            people.push((by.into(), own));
        }
        let is_shared =
            |token: &Token| *token == agent || people.iter().filter(|(_, other)| other == token).count() > 1;
        if let Some((name, _)) = people.iter().find(|(_, token)| is_shared(token)) {
            return Err(Failure::Other(format!(
                "the token of {name} is also someone else's; each needs one of their own"
            )));
        }
        server = people
            .into_iter()
            .fold(server.agent(agent), |server, (name, token)| server.operator(name, token));
        print::remark(format_args!("listening on {link}"));
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                upkeep.run_upkeep();
            }
        });
        onceward_server::serve(listener, server.router()).await
    });
    host.wind_down(&runtime, DRAIN, served.await).await
}
