//! `onceward demo --serve`: the console, filled with the three examples in states worth a look.

use std::net::SocketAddr;

use futures_util::future::try_join_all;
use onceward::{Decision, Grant, Runtime};
use onceward_flow::FlowFile;
use onceward_server::Server;
use serde_json::{Value, json};

use super::{REFUND, services};
use crate::exit::Ended;
use crate::session::Host;
use crate::{print, serve};

const BY: &str = "demo";

async fn play(
    runtime: &Runtime,
    file: &FlowFile,
    id: &str,
    input: Value,
    grant: Option<&str>,
    approves: bool,
) -> Result<(), onceward::Error> {
    let start = runtime.start(file.flow(), input).id(id);
    let task = grant.into_iter().fold(start, |start, action| start.grant(Grant::new(action).by(BY))).await?;
    if let Some(case) = task.settled().await?.cases.first().filter(|_| approves) {
        runtime.decide(case.id, Decision::Approve.by(BY)).await?.settled().await?;
    }
    Ok(())
}

pub async fn serve(address: SocketAddr, by: &str) -> Ended {
    let (folder, (api, _ledger), mut host) =
        (tempfile::tempdir()?, services::start().await?, Host::default());
    host.files = host.files.var("API", api);
    let read = |name, text| host.files.parse(name, text);
    let flows = [
        read("refund.yaml", REFUND)?,
        read("trip.yaml", include_str!("../../examples/trip.yaml"))?,
        read("article.yaml", include_str!("../../examples/article.yaml"))?,
    ];
    let ([refund, trip, article], runtime) =
        (&flows, Runtime::builder().loader(host.files.loader()).open(&folder).await?);
    print::remark("running the examples; two wait for a bank that does not answer");
    let tasks = [
        (refund, "refund-41", json!({ "order": 41, "amount": 1800 }), Some("pay_out"), false),
        (refund, "refund-42", json!({ "order": 42, "amount": 250 }), Some("pay_out"), false),
        (refund, "refund-43", json!({ "order": 43, "amount": 80 }), None, false),
        (trip, "trip-atlantis", json!({ "city": "Atlantis", "nights": 3 }), None, false),
        (trip, "trip-lisbon", json!({ "city": "Lisbon", "nights": 2 }), None, false),
        (article, "article-otters", json!({ "topic": "otters" }), None, true),
        (article, "article-tides", json!({ "topic": "tides" }), None, false),
    ];
    try_join_all(
        tasks.map(|(file, id, input, grant, approves)| play(&runtime, file, id, input, grant, approves)),
    )
    .await?;
    let server = flows.iter().fold(Server::new(runtime.clone()), |server, file| server.flow(file.flow()));
    serve::listen(&host, runtime.into(), server, address, by).await
}
