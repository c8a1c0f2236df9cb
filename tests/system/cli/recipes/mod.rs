//! The recipes, each against a stand-in for what its service documents.

mod deploy;
mod github;
mod stripe;

use serde_json::json;

use crate::support::checkout;
use crate::support::scene::Scene;
use crate::support::server::{Reply, Request, Server, reply};

fn recipe(name: &str, env: &[(&str, &str)]) -> Scene {
    Scene::with_flow(&std::fs::read_to_string(checkout(&format!("docs/recipes/{name}.yaml"))).unwrap(), env)
}

fn is_authorised(request: &Request) -> bool {
    request.headers.get("authorization").is_some_and(|value| value == "Bearer the-secret-key")
}

#[test]
fn a_reviewer_is_asked_again_for_a_rate_limit_or_bad_json_and_not_for_a_spent_quota() {
    let says = |text: &str| {
        reply(
            200,
            json!({ "choices": [{ "finish_reason": "stop", "message": { "role": "assistant", "content": text } }] }),
        )
    };
    let too_many = |kind: &str| {
        reply(429, json!({ "error": { "type": kind, "code": kind, "message": "…" } }))
            .header("retry-after", 0)
    };
    let review = |replies: Vec<Reply>| {
        let server = Server::scripted(replies);
        let scene = recipe(
            "llm-reviewer",
            &[("OPENAI_API", &server.url), ("OPENAI_KEY", "the-secret-key"), ("MODEL", "small")],
        );
        (scene.run(r#"--input '{"text": "Behold!"}'"#), server)
    };
    let (ran, server) = review(vec![
        too_many("rate_limit_exceeded"),
        says("Sure! {"),
        says(r#"{"verdict": "meh"}"#),
        says(r#"{"verdict": "rewrite"}"#),
    ]);
    assert_eq!(ran.ended("completed")["output"]["verdict"], "rewrite");
    assert_eq!(server.seen()[3].json()["messages"][1]["content"], "Behold!");
    let (ran, server) = review(vec![too_many("insufficient_quota")]);
    assert!(!ran.asks("failure").is_empty() && server.paths() == ["/chat/completions"]);
}
