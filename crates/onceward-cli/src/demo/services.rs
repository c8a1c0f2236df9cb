//! Loopback services for the example flows. They keep their own ledger, and misbehave on cue:
//!
//! - The hotel has no room in Atlantis.
//! - The bank ignores idempotency keys. From 100 up it pays and never answers; from 1,000 up its look-up fails too.
//! - The reviewer sends back a draft written hotter than 0.5, and the writer's first cooler draft of a topic hangs.

use std::collections::HashSet;
use std::future::pending;
use std::io;
use std::sync::Arc;

use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{delete, post};
use axum::{Json, Router};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};

/// Something that a service has done.
#[derive(Clone, Debug, Serialize)]
pub struct Effect {
    pub service: String,
    pub id: String,
    pub key: String,
    /// What was asked for, or `"deleted"`.
    pub what: onceward::Json,
}

#[derive(Default)]
struct World {
    ledger: watch::Sender<Vec<Effect>>,
    hung_topics: Mutex<HashSet<String>>,
}

type Shared = State<Arc<World>>;
type Reply = (StatusCode, Json<Value>);

/// Starts the services, and gives their URL and their ledger.
pub async fn start() -> io::Result<(String, watch::Receiver<Vec<Effect>>)> {
    let world = Arc::new(World::default());
    let ledger = world.ledger.subscribe();
    let routes = Router::new()
        .route("/writer/draft", post(draft))
        .route(
            "/writer/revise",
            post(async |Json(asked): Json<Value>| {
                format!("{} Revised.", asked["text"].as_str().unwrap_or_default())
            }),
        )
        .route("/reviewer/review", post(review))
        .route("/{service}/{things}", post(create).get(look_up))
        .route("/{service}/{things}/{id}", delete(remove));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(onceward_server::serve(listener, routes.with_state(world)));
    Ok((url, ledger))
}

impl World {
    fn enter(
        &self,
        service: String,
        id: Option<String>,
        headers: &HeaderMap,
        what: onceward::Json,
    ) -> String {
        let key = headers
            .get("idempotency-key")
            .map(|key| String::from_utf8_lossy(key.as_bytes()).into())
            .unwrap_or_default();
        let mut entered = String::new();
        self.ledger.send_modify(|ledger| {
            entered = id.unwrap_or_else(|| {
                format!("{service}-{}", ledger.iter().filter(|effect| effect.service == service).count() + 1)
            });
            ledger.push(Effect { service, id: entered.clone(), key, what });
        });
        entered
    }
}

/// Whether the request has a numeric `amount` of at least `threshold`.
fn has_amount_from(request: &onceward::Json, threshold: f64) -> bool {
    request.decode::<Value>().is_ok_and(|fields| fields["amount"].as_f64() >= Some(threshold))
}

async fn create(
    State(world): Shared,
    Path((service, _)): Path<(String, String)>,
    headers: HeaderMap,
    Json(asked): Json<onceward::Json>,
) -> Reply {
    if service == "hotel" && asked.decode::<Value>().is_ok_and(|fields| fields["city"] == "Atlantis") {
        return (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({ "error": "no rooms in Atlantis" })));
    }
    let hangs = service == "bank" && has_amount_from(&asked, 100.0);
    let id = world.enter(service, None, &headers, asked);
    if hangs { pending().await } else { (StatusCode::CREATED, Json(json!({ "id": id }))) }
}

async fn look_up(State(world): Shared, RawQuery(query): RawQuery) -> Reply {
    let key = query.as_deref().and_then(|query| query.strip_prefix("key="));
    let ledger = world.ledger.borrow();
    let found: Vec<&Effect> = ledger.iter().filter(|effect| Some(effect.key.as_str()) == key).collect();
    if found.iter().any(|effect| has_amount_from(&effect.what, 1000.0)) {
        return (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "error": "look-ups are down" })));
    }
    (StatusCode::OK, Json(found.iter().map(|effect| json!({ "id": effect.id })).collect()))
}

async fn remove(
    State(world): Shared,
    Path((service, _, id)): Path<(String, String, String)>,
    headers: HeaderMap,
) -> StatusCode {
    world.enter(service, Some(id), &headers, json!("deleted").into());
    StatusCode::NO_CONTENT
}

async fn draft(State(world): Shared, Json(asked): Json<Value>) -> String {
    let topic = asked["topic"].as_str().unwrap_or_default();
    if asked["temperature"].as_f64().unwrap_or_default() > 0.5 {
        return format!("Behold the wonders of {topic}!");
    }
    let is_first = world.hung_topics.lock().await.insert(topic.into());
    if is_first { pending().await } else { format!("A plain account of {topic}.") }
}

async fn review(Json(asked): Json<Value>) -> Json<Value> {
    let is_florid = asked["text"].as_str().is_some_and(|text| text.ends_with('!'));
    Json(if is_florid {
        json!({ "verdict": "rewrite", "notes": "too florid" })
    } else {
        json!({ "verdict": "pass", "notes": "add a source" })
    })
}
