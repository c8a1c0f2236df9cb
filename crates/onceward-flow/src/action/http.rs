//! Sending one HTTP request, once.

mod coding;

use std::time::{Duration, SystemTime};

use minijinja::Value;
use minijinja::value::ValueKind;
use onceward::{ActionError, Call, FaultKind, MAX_VALUE_BYTES};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Method, Request};
use url::{Url, form_urlencoded};

use self::coding::{SUPPORTED_CODINGS, decode_content};
use super::Attempt;
use super::body::{self, Buffer, describe_size_limit};
use super::response::Response;
use crate::error::Problem;
use crate::expr::{create_error, describe};
use crate::json::{create_view, is_object, to_text};
use crate::model::{Body, Http};
use crate::template::Template;

/// Parses a URL. The error does not repeat it, since it may hold a secret.
pub(crate) fn parse_url(text: &str, line: u64) -> Result<Url, Problem> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(Problem::new(line, "the URL does not start with `http://` or `https://`")),
        Err(error) => Err(Problem::new(line, format!("the URL is not valid: {error}"))),
    }
}

/// Appends `value` to the URL-encoded `output`. Nested values become `a[b]=c` and `a[0]=c`; nulls are left out.
fn append_pairs(name: &str, value: &Value, output: &mut String) -> Result<(), minijinja::Error> {
    match value.kind() {
        ValueKind::None => {}
        ValueKind::Map | ValueKind::Seq => {
            for (key, value) in
                value.as_object().and_then(|object| object.try_iter_pairs()).into_iter().flatten()
            {
                let name = if name.is_empty() { key.to_string() } else { format!("{name}[{key}]") };
                append_pairs(&name, &value, output)?;
            }
        }
        _ if output.len() > MAX_VALUE_BYTES => {
            return Err(create_error(describe_size_limit()));
        }
        _ => drop(form_urlencoded::Serializer::for_suffix(output, 0).append_pair(name, &to_text(value)?)),
    }
    Ok(())
}

/// The outcome of a write by its status. Some refusals are what a service sends for a write that it has applied.
fn classify_write_status(status: u16, method: &Method, key_is_reused: bool) -> Option<FaultKind> {
    match status {
        // Frameworks negotiate the content type after the handler has run.
        406 => Some(FaultKind::Unknown),
        // An earlier attempt under the key can be what conflicts, holds the lock, or has deleted the resource.
        409 | 412 | 422 | 423 if key_is_reused => Some(FaultKind::Unknown),
        404 | 410 if key_is_reused && method == Method::DELETE => Some(FaultKind::Unknown),
        _ => onceward_http::by_status(status),
    }
}

/// The body without its content coding. The size limit applies to both the received and the decoded bytes.
async fn read_body(response: &mut reqwest::Response) -> Result<Buffer, reqwest::Error> {
    let mut buffer = Buffer::default();
    while buffer.0.is_ok()
        && let Some(chunk) = response.chunk().await?
    {
        buffer.append(&chunk);
    }
    Ok(Buffer(buffer.0.and_then(|bytes| decode_content(bytes, response.headers()))))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let hint = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let date =
        || Some(httpdate::parse_http_date(hint).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    hint.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(date)
}

impl Attempt<'_> {
    fn encode_pairs(&self, template: &Template, line: u64) -> Result<String, Problem> {
        let (json, mut encoded) = (self.filler().json(template)?, String::new());
        if !is_object(&json) {
            return Err(Problem::new(line, "`query` and `form` must give keys with values"));
        }
        append_pairs("", &create_view(&json), &mut encoded).map_err(|error| {
            Problem::new(line, format!("`query` or `form` cannot be encoded: {}", describe(&error)))
        })?;
        Ok(encoded)
    }

    fn request(&self, http: &Http) -> Result<(Client, Request), Problem> {
        let (filler, line) = (self.filler(), http.url.line);
        let mut url = parse_url(&filler.url(&http.url)?, line)?;
        let query = http.query.as_ref().map(|query| self.encode_pairs(query, line)).transpose()?;
        if let Some(query) = query.filter(|query| !query.is_empty()) {
            let own = url.query().filter(|own| !own.is_empty());
            url.set_query(Some(&own.map_or(query.clone(), |own| format!("{own}&{query}"))));
        }
        // Making a client reads the system's certificates, which needs descriptors.
        let client = self.host.clients.get_without_decompression(&url);
        let client = client.map_err(|cause| Problem { is_transient: true, ..Problem::new(line, cause) })?;
        let mut request = client.request(http.method.clone(), url).header(ACCEPT_ENCODING, SUPPORTED_CODINGS);
        let body = match &http.body {
            Body::None => None,
            Body::Args => Some(("application/json", self.args.to_string())),
            Body::Json(json) => Some(("application/json", filler.json(json)?.to_string())),
            Body::Form(form) => Some(("application/x-www-form-urlencoded", self.encode_pairs(form, line)?)),
        };
        if let Some((kind, body)) = body {
            request = request.header(CONTENT_TYPE, kind).body(body);
        }
        if self.is_write() {
            request = request.header("idempotency-key", &self.key);
        }
        let mut own = HeaderMap::new();
        for (name, value) in &http.headers {
            let header =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(filler.text(value)?.trim()).ok());
            let (name, value) = header.ok_or_else(|| {
                Problem::new(value.line, format!("the header {name} would have a control character"))
            })?;
            own.append(name, value);
        }
        let request = request
            .headers(own)
            .build()
            .map_err(|error| Problem::new(line, error.without_url().to_string()))?;
        Ok((client, request))
    }

    pub(super) async fn send(&self, http: &Http, call: &Call) -> Result<Response, ActionError> {
        let (client, request) = self.request(http).map_err(|problem| self.not_sent(problem))?;
        let failed = |error| {
            let (kind, why) = onceward_http::failure(error);
            self.error(kind, &why)
        };
        let mut response = client.execute(request).await.map_err(failed)?;
        let buffer = read_body(&mut response).await.map_err(failed)?;
        let status = response.status().as_u16();
        let header = |name: &HeaderName| {
            let values: Vec<_> = response
                .headers()
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .collect();
            (name.to_string(), Value::from(values.join(", ")))
        };
        let headers = Value::from_pairs(response.headers().keys().map(header));
        let content_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let media_type = content_type.and_then(|bytes| String::from_utf8_lossy(bytes).parse().ok());
        let body = body::Body::decode(buffer, media_type.as_ref());
        let has_content = matches!(status, 200..=203 | 206..=299) && http.method != Method::HEAD;
        Ok(Response {
            body: if has_content { body.refuse_empty_json() } else { body },
            fields: vec![("status", status.into()), ("headers", headers)],
            by_table: match self.is_write() {
                true => classify_write_status(status, &http.method, call.key_is_reused()),
                false => onceward_http::by_status(status),
            },
            doubt: None,
            answers_check: matches!(status, 200..=299 | 404),
            retry_after: retry_after(response.headers()),
            summary: format!("HTTP {status}"),
        })
    }
}
