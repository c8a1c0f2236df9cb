//! HTTP actions.

use std::sync::Arc;

use serde_json::json;

use super::one_action;
use crate::support::scene::{Ran, Scene};
use crate::support::server::{Reply, Server, reply};
use crate::support::{assert_has, files};

fn run(keys: &str, replies: impl IntoIterator<Item = Reply>) -> (Ran, Server) {
    let server = Server::scripted(replies);
    (Scene::with_flow(&one_action(keys), &[("API", &server.url)]).run(""), server)
}

const POST: &str = "http: {url: '${API}/act'}";

#[test]
fn each_status_has_its_outcome() {
    let outcome = |reply: Reply| {
        let (ran, server) = run(POST, [reply]);
        let report = ran.value();
        format!(
            "{} after {}",
            report["cases"][0]["kind"].as_str().unwrap_or(report["state"].as_str().unwrap()),
            server.seen().len()
        )
    };
    for (statuses, expected) in [
        (&[201][..], "completed after 1"),
        (&[425, 429], "completed after 2"),
        (&[400, 409], "failed after 1"),
        (&[401, 403], "failure after 1"),
        (&[307, 406, 408, 460, 499, 500, 503], "unknown_outcome after 1"),
    ] {
        statuses.iter().for_each(|&status| {
            assert_eq!(outcome(reply(status, "").header("location", "/elsewhere")), expected, "{status}")
        });
    }
    assert_eq!(outcome(Reply::Lost), "unknown_outcome after 1");
    assert_eq!(
        outcome(reply(429, "").header("retry-after", "Fri, 31 Dec 2100 23:59:59 GMT")),
        "failure after 1"
    );
}

#[test]
fn a_conflict_under_a_key_that_was_sent_before_is_unknown() {
    let delete = "http: {method: DELETE, url: '${API}/act'}";
    for (keys, status) in [(POST, 409), (POST, 412), (POST, 422), (POST, 423), (delete, 404), (delete, 410)] {
        run(keys, [reply(429, ""), reply(status, "")]).0.asks("unknown_outcome");
    }
    run(POST, [reply(429, ""), reply(402, "")]).0.ended("failed");
}

#[test]
fn a_read_is_retried_after_a_408() {
    let (ran, server) = run(&format!("{POST}, effect: read"), [reply(408, "")]);
    assert!(ran.ended("completed").is_object() && server.seen().len() == 2);
}

#[test]
fn not_found_allows_a_repeat_only_with_a_declared_settle() {
    let run_with = |settle: &str, check_status| {
        let check = format!(
            "check: {{http: {{method: GET, url: '${{API}}/find'}}, found: response.status == 200, {settle}}}"
        );
        run(&format!("{POST}, {check}"), [reply(500, ""), reply(check_status, "{}"), reply(404, "")])
    };
    let (ran, server) = run_with("", 404);
    ran.asks("unknown_outcome");
    assert_eq!(server.paths(), ["/act", "/find"]);
    run_with("", 200).0.ended("completed");
    assert_eq!(run_with("settle: 0s", 404).1.paths(), ["/act", "/find", "/act"]);

    let scene =
        Scene::with_flow(&one_action(&format!("{POST}, check: {{command: [x], found: 'true'}}")), &[]);
    assert_has(scene.text("review flow.yaml").out, &["state known    no", "its check has no `settle`"]);
}

#[test]
fn a_refused_connection_is_certainly_no_effect() {
    let closed =
        format!("http://{}", std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let report = Scene::with_flow(&one_action(POST), &[("API", &closed)]).run("").ended("failed");
    assert_eq!(report["failed"][0]["attempts"], 2);
}

#[test]
fn data_stays_data_in_a_url_a_query_a_form_and_a_header() {
    let keys = "http: {url: '${API}/a/{{ args.text }}', query: {q: '{{ args.text }}'}, form: {a: {b: '{{ args.text }}'}, c: [1.5]}, headers: {x-note: '{{ args.note }}'}}";
    let server = Server::scripted([]);
    let scene = Scene::with_flow(&one_action(keys), &[("API", &server.url)]);
    let run = |text: &str, note: &str| {
        scene.json(&format!("run flow.yaml --input '{}'", json!({ "text": text, "note": note })))
    };
    let text = "../é ?&=#{{ 1 }}${API}";
    run(text, "fine").ended("completed");
    let request = &server.seen()[0];
    assert_eq!(request.path(), "/a/..%2F%C3%A9%20%3F%26%3D%23%7B%7B%201%20%7D%7D%24%7BAPI%7D");
    assert_eq!(json!(request.fields()), json!({ "q": text, "a[b]": text, "c[0]": "1.5" }));
    run("..", "fine").asks("failure");
    run("fine", "a\r\nx-other: b").asks("failure");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn an_expression_that_fails_never_makes_a_write_count_as_not_applied() {
    let with = |keys: &str, first: Reply| run(&format!("{POST}, {keys}"), [first]);
    for keys in [
        "output: '{{ response.body.nope }}'",
        "output: '{{ response.body | fromjson }}'",
        "expect: output.id == 2",
    ] {
        let (ran, server) = with(keys, reply(200, r#"{"id": 1}"#));
        assert!(
            !ran.asks("failure").is_empty() && ran.steps("done") == ["act"] && server.seen().len() == 1,
            "{keys}"
        );
    }
    with("outcomes: [{when: not response.body.ok, is: rejected}]", reply(200, "{}"))
        .0
        .asks("unknown_outcome");
    with("outcomes: [{when: response.body.a.b == 1, is: applied}]", reply(422, "{}"))
        .0
        .asks("unknown_outcome");
    with("outcomes: [{when: response.body.error.code == 1, is: rejected}]", reply(200, "{}"))
        .0
        .ended("completed");
}

#[test]
fn an_output_over_the_limit_is_still_applied() {
    let (ran, server) = run(POST, [reply(200, "x".repeat(33 << 20))]);
    assert!(!ran.asks("failure").is_empty() && ran.steps("done") == ["act"] && server.seen().len() == 1);
    assert_has(&ran.out, &["over the limit of 32 MiB"]);
}

#[test]
fn a_secret_is_sent_and_never_stored_even_where_it_is_echoed() {
    let mut statuses = [429, 200].into_iter();
    let server = Server::new(move |request| {
        reply(statuses.next().unwrap(), json!([request.headers["authorization"], request.target]))
    });
    let keys =
        r#"http: {url: '${API}/${HOOK}', headers: {Authorization: "Basic {{ 'me:${WORD}' | b64encode }}"}}"#;
    let scene = Scene::with_flow(
        &one_action(keys),
        &[("API", &server.url), ("WORD", "open'sesame"), ("HOOK", "T0PS3CR3T")],
    )
    .on_disk();
    let ran = scene.run("--verbose");
    assert_eq!(ran.ended("completed")["output"], json!(["Basic ${WORD}", "/${HOOK}"]));
    assert_eq!(server.seen()[0].headers["authorization"], "Basic bWU6b3BlbidzZXNhbWU=");
    let stored = files(&scene.path(".onceward"))
        .into_iter()
        .map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned());
    for text in stored.chain([ran.err, scene.json("log t").out]) {
        assert!(["sesame", "bWU6b3Bl", "T0PS3CR3T"].iter().all(|secret| !text.contains(secret)));
    }
}

#[test]
fn a_write_does_not_go_to_another_origin_unasked() {
    let (first, second) = (Server::scripted([]), Server::scripted([]));
    let mut scene =
        Scene::with_flow(&one_action(POST).replace("steps: [", "steps: [pause: p, "), &[("API", &first.url)]);
    let pause = scene.run("").asks("pause");
    scene.set("API", &second.url);
    let resume = scene.json(&format!("decide {pause} approve")).asks("resume");
    assert_eq!(second.seen().len(), 0);
    scene.json(&format!("decide {resume} approve")).ended("completed");
}

#[test]
fn tls_works_and_an_untrusted_certificate_gets_nothing() {
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let tls =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key)
            .unwrap();
    let server = Server::start(Some(Arc::new(tls)), |_| reply(200, "over TLS"));
    let scene =
        Scene::with_flow(&one_action(POST), &[("API", &server.url), ("SSL_CERT_FILE", "trusted.pem")]);
    scene.write("trusted.pem", other.cert.pem());
    scene.run("").ended("failed");
    assert_eq!(server.seen().len(), 0);
    scene.write("trusted.pem", own.cert.pem());
    assert_eq!(scene.json("retry t").ended("completed")["output"], "over TLS");
}
