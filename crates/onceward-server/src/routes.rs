//! Declaring an operation once, for both the router and `/openapi.json`.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{RawPathParams, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use onceward::{MAX_VALUE_BYTES, Runtime};
use onceward_http::read_text_body;
use percent_encoding::percent_decode_str;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::problem::Problem;
use crate::server::{Bearer, Role, Server};

/// The largest value, and room for what goes with it.
const MAX_BODY_BYTES: usize = MAX_VALUE_BYTES + (1 << 20);

/// What an operation works with.
pub(crate) struct Cx {
    pub server: Arc<Server>,
    pub runtime: Runtime,
    pub bearer: Bearer,
    pub headers: HeaderMap,
}

/// No parameters, or no body.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

/// What an operation answers with.
pub(crate) trait Answer: Send + 'static {
    fn content(schemas: &mut SchemaGenerator) -> Value;
    fn respond(self) -> Response;
}

impl<T: Serialize + JsonSchema + Send + 'static> Answer for T {
    fn content(schemas: &mut SchemaGenerator) -> Value {
        json!({ "application/json": { "schema": schemas.subschema_for::<T>() } })
    }

    fn respond(self) -> Response {
        axum::Json(self).into_response()
    }
}

/// A type of content other than JSON.
pub(crate) trait Media: Send + 'static {
    const TYPE: &str;
}

pub(crate) struct Other<M>(pub M, pub Response);

impl<M: Media> Answer for Other<M> {
    fn content(_: &mut SchemaGenerator) -> Value {
        json!({ M::TYPE: {} })
    }

    fn respond(self) -> Response {
        ([(CONTENT_TYPE, M::TYPE)], self.1).into_response()
    }
}

pub(crate) struct Routes {
    router: Router<Arc<Server>>,
    paths: Value,
    taken: SchemaGenerator,
    given: SchemaGenerator,
}

impl Default for Routes {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self {
            router: Router::new(),
            paths: json!({}),
            taken: settings.clone().into_generator(),
            given: settings.for_serialize().into_generator(),
        }
    }
}

/// The parameters of the path and of the query are the fields of one type.
fn parameters<P: DeserializeOwned>(
    path: &str,
    found: &RawPathParams,
    query: Option<&str>,
) -> Result<P, Problem> {
    // `form_urlencoded` would replace invalid bytes with U+FFFD.
    if percent_decode_str(query.unwrap_or_default()).decode_utf8().is_err() {
        return Err(Problem::malformed("bad parameter: the percent-decoded query is not valid UTF-8"));
    }
    let own = found.iter().filter(|(name, _)| path.contains(&format!("{{{name}}}")));
    let all = url::form_urlencoded::Serializer::new(query.unwrap_or_default().to_owned())
        .extend_pairs(own)
        .finish();
    let from = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(all.as_bytes()));
    serde_path_to_error::deserialize(from)
        .map_err(|error| Problem::malformed(format!("bad parameter: {error}")))
}

fn parse<B: DeserializeOwned>(text: &str) -> Result<B, Problem> {
    let text = match text.strip_prefix('\u{feff}').unwrap_or(text).trim_ascii() {
        "" => "{}",
        object if object.starts_with('{') => object,
        _ => return Err(Problem::malformed("bad body: it must be a JSON object")),
    };
    let (mut from, bad) = (serde_json::Deserializer::from_str(text), |error: String| {
        Problem::malformed(format!("bad body: {}", onceward::Brief(&error)))
    });
    let body = serde_path_to_error::deserialize(&mut from).map_err(|error| bad(error.to_string()))?;
    from.end().map(|()| body).map_err(|error| bad(error.to_string()))
}

impl Routes {
    /// An operation that only looks. Its runtime takes no task up.
    pub fn get<P, A, F>(&mut self, path: &'static str, role: Role, summary: &str, run: fn(Cx, P) -> F)
    where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        A: Answer,
        F: Future<Output = Result<A, Problem>> + Send + 'static,
    {
        self.add((Method::GET, MethodFilter::GET), path, role, summary, move |cx: Cx, params, Nothing {}| {
            run(Cx { runtime: cx.runtime.record_only(), ..cx }, params)
        });
    }

    pub fn post<P, B, A, F>(&mut self, path: &'static str, role: Role, summary: &str, run: fn(Cx, P, B) -> F)
    where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        B: DeserializeOwned + JsonSchema + Send + 'static,
        A: Answer,
        F: Future<Output = Result<A, Problem>> + Send + 'static,
    {
        self.add((Method::POST, MethodFilter::POST), path, role, summary, run);
        let schema = self.taken.subschema_for::<B>();
        let is_required = schemars::schema_for!(B).get("required").is_some();
        self.paths[path]["post"]["requestBody"] =
            json!({ "required": is_required, "content": { "application/json": { "schema": schema } } });
    }

    fn add<P, B, A, F>(
        &mut self,
        (method, filter): (Method, MethodFilter),
        path: &'static str,
        role: Role,
        summary: &str,
        run: impl Fn(Cx, P, B) -> F + Copy + Send + Sync + 'static,
    ) where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        B: DeserializeOwned + Send + 'static,
        A: Answer,
        F: Future<Output = Result<A, Problem>> + Send + 'static,
    {
        let handle = move |State(server): State<Arc<Server>>,
                           found: Result<RawPathParams, RawPathParamsRejection>,
                           request: Request| async move {
            let (parts, body) = request.into_parts();
            let answer = async {
                let bearer = server.admit(&parts.headers, role)?;
                let params = parameters(path, &found.map_err(Problem::malformed)?, parts.uri.query())?;
                let body = parse(&read_text_body(&parts.headers, body, MAX_BODY_BYTES).await?)?;
                let runtime = server.runtime.runtime().await?;
                run(Cx { server: server.clone(), runtime, bearer, headers: parts.headers }, params, body)
                    .await
            };
            let response = answer.await.map_or_else(Problem::into_response, A::respond);
            if response.status() == StatusCode::INTERNAL_SERVER_ERROR {
                server.health.expire_result();
            }
            ([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], response)
        };
        self.router = std::mem::take(&mut self.router).route(path, on(filter, handle));
        let fields = P::json_schema(&mut self.taken).to_value();
        let content = A::content(&mut self.given);
        self.describe(&method, path, role, summary, &fields, content);
    }

    fn describe(
        &mut self,
        method: &Method,
        path: &str,
        role: Role,
        summary: &str,
        fields: &Value,
        content: Value,
    ) {
        let parameter = |(name, schema): (&String, &Value)| {
            let in_path = path.contains(&format!("{{{name}}}"));
            // A parameter that is left out has no null to be written as.
            let mut schema = schema.get("anyOf").map_or(schema, |either| &either[0]).clone();
            schema["type"]
                .as_array()
                .map(|kinds| kinds[0].clone())
                .into_iter()
                .for_each(|kind| schema["type"] = kind);
            json!({ "name": name, "in": if in_path { "path" } else { "query" }, "required": in_path, "schema": schema })
        };
        let (method, words) = (
            method.as_str().to_lowercase(),
            path.trim_start_matches("/v1").replace(['{', '}'], "").replace(['/', '-'], "_"),
        );
        self.paths[path][&method] = json!({
            "operationId": format!("{method}{words}"),
            "summary": summary,
            "description": if role == Role::Operator { "Needs an operator's token." } else { "Takes an agent's or an operator's token." },
            "parameters": fields["properties"].as_object().into_iter().flatten().map(parameter).collect::<Vec<_>>(),
            "responses": {
                "200": { "description": "Done.", "content": content },
                "default": { "description": "Refused.", "content": Problem::content(&mut self.given) },
            },
        });
    }

    pub fn finish(mut self) -> Router<Arc<Server>> {
        let schemas: Value =
            self.taken.take_definitions(true).into_iter().chain(self.given.take_definitions(true)).collect();
        let spec = json!({
            "openapi": "3.1.0",
            "info": { "title": "Onceward", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": { "schemas": schemas, "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
        });
        let spec = Bytes::from(spec.to_string());
        let is_well = async |State(server): State<Arc<Server>>| {
            let response = match server.health.is_store_writable(&server.runtime).await {
                true => (StatusCode::OK, "ok\n"),
                false => (StatusCode::SERVICE_UNAVAILABLE, "the store does not accept writes\n"),
            };
            ([(CACHE_CONTROL, "no-store")], response)
        };
        self.router
            .route("/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], spec)))
            .route("/healthz", get(is_well))
            .method_not_allowed_fallback(async || {
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", "this path takes another method")
            })
            .fallback(async || Problem::missing("there is no such path; /openapi.json lists them"))
    }
}
