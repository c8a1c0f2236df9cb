//! The refund recipe, against stand-ins for Stripe and Slack.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{is_authorised, recipe};
use crate::support::scene::{Ran, Scene};
use crate::support::server::{Reply, Request, Server, reply};

/// What Stripe does with the next refund request whose key is new.
enum StripeFault {
    /// Responds before execution begins, so the response is not stored under the key.
    Refuse(Reply),
    /// Creates the refund, and stores an error with this status under the key.
    FailAfterEffect(u16),
    /// Stores an error with this status under the key, and creates the refund at an arbitrary later time.
    FailBeforeEffect(u16),
}

#[derive(Default)]
struct Stripe {
    fault: Option<StripeFault>,
    responses_by_key: HashMap<String, Reply>,
    refunds: Vec<Value>,
    delayed_refunds: Vec<Value>,
}

impl Stripe {
    fn handle_request(&mut self, request: &Request) -> Reply {
        let fields = request.fields();
        match (request.method.as_str(), request.path()) {
            _ if !is_authorised(request) => {
                reply(401, json!({ "error": { "type": "invalid_request_error" } }))
            }
            ("GET", "/v1/refunds") if fields["payment_intent"] == "pi_1" => {
                let unrelated = json!({ "id": "re_0", "status": "succeeded", "metadata": {} });
                let data: Vec<_> = self.refunds.iter().rev().chain([&unrelated]).collect();
                reply(200, json!({ "object": "list", "has_more": true, "data": data }))
            }
            ("POST", "/v1/refunds")
                if request.headers["content-type"] == "application/x-www-form-urlencoded" =>
            {
                let key = &request.headers["idempotency-key"];
                if let Some(stored) = self.responses_by_key.get(key) {
                    return stored.clone().header("idempotent-replayed", true);
                }
                let metadata = json!({ "onceward_key": fields["metadata[onceward_key]"] });
                let refund = json!({ "id": "re_1", "status": "succeeded", "amount": fields["amount"], "metadata": metadata });
                let error = |status| {
                    reply(status, json!({ "error": { "type": "api_error" } }))
                        .header("stripe-should-retry", false)
                };
                let (response, list) = match self.fault.take() {
                    Some(StripeFault::Refuse(response)) => return response,
                    Some(StripeFault::FailAfterEffect(status)) => (error(status), &mut self.refunds),
                    Some(StripeFault::FailBeforeEffect(status)) => (error(status), &mut self.delayed_refunds),
                    None => (reply(200, &refund), &mut self.refunds),
                };
                list.push(refund);
                self.responses_by_key.insert(key.clone(), response.clone());
                response
            }
            _ => reply(400, "{}"),
        }
    }
}

struct RefundRun {
    scene: Scene,
    result: Ran,
    stripe: Arc<Mutex<Stripe>>,
    slack: Server,
}

impl RefundRun {
    /// Slack gives `slack_errors` in turn, and then posts.
    fn start(fault: Option<StripeFault>, slack_errors: Vec<Reply>) -> Self {
        let stripe = Arc::new(Mutex::new(Stripe { fault, ..Stripe::default() }));
        let state = stripe.clone();
        let server = Server::new(move |request| state.lock().unwrap().handle_request(request));
        let posted = reply(200, json!({ "ok": true, "ts": "1503435956.000247" }));
        let slack = Server::scripted(slack_errors.into_iter().chain([posted]));
        let env = [
            ("STRIPE_API", server.url.as_str()),
            ("SLACK_API", &slack.url),
            ("STRIPE_KEY", "the-secret-key"),
            ("SLACK_TOKEN", "the-secret-key"),
        ];
        let scene = recipe("stripe-refund", &env);
        let result = scene
            .run(r#"--grant refund=5 --input '{"payment_intent": "pi_1", "cents": 500, "channel": "C1"}'"#);
        Self { scene, result, stripe, slack }
    }

    fn list_refunded_amounts(&self) -> Vec<Value> {
        self.stripe.lock().unwrap().refunds.iter().map(|refund| refund["amount"].clone()).collect()
    }
}

#[test]
fn stripe_refund_is_confirmed_by_its_check_after_a_stored_error() {
    for status in [500, 424] {
        let run = RefundRun::start(Some(StripeFault::FailAfterEffect(status)), vec![]);
        assert_eq!(run.result.ended("completed")["output"], "re_1");
        assert_eq!(run.list_refunded_amounts(), ["500"]);
        assert_eq!(
            run.slack.seen()[0].json(),
            json!({ "channel": "C1", "text": "Refund re_1 is succeeded." })
        );
    }
}

#[test]
fn stripe_refund_that_is_not_found_after_a_500_stays_in_doubt_until_it_appears() {
    let run = RefundRun::start(Some(StripeFault::FailBeforeEffect(500)), vec![]);
    let case = run.result.asks("unknown_outcome");
    {
        let mut stripe = run.stripe.lock().unwrap();
        stripe.refunds = std::mem::take(&mut stripe.delayed_refunds);
    }
    run.scene.json(&format!("decide {case} recheck")).ended("completed");
    assert_eq!(run.list_refunded_amounts(), ["500"]);
}

#[test]
fn stripe_should_retry_overrides_the_status() {
    let refuse = |status, should_retry: bool| {
        let error = reply(status, json!({ "error": { "type": "invalid_request_error" } }));
        RefundRun::start(Some(StripeFault::Refuse(error.header("stripe-should-retry", should_retry))), vec![])
    };
    for status in [400, 409, 429] {
        let run = refuse(status, true);
        run.result.ended("completed");
        assert_eq!(run.list_refunded_amounts(), ["500"]);
    }
    refuse(400, false).result.ended("failed");
    let run = refuse(429, false);
    run.result.asks("failure");
    assert_eq!(run.list_refunded_amounts(), [""; 0]);
}

#[test]
fn slack_message_is_sent_again_only_after_an_error_that_precedes_the_post() {
    for (status, error, case_kind, request_count) in [
        (429, "ratelimited", None, 2),
        (200, "channel_not_found", Some("failure"), 1),
        (200, "token_expired", Some("failure"), 1),
        (200, "internal_error", Some("unknown_outcome"), 1),
        (503, "service_unavailable", Some("unknown_outcome"), 1),
        (200, "undocumented_error", Some("unknown_outcome"), 1),
    ] {
        let response = reply(status, json!({ "ok": false, "error": error })).header("retry-after", 0);
        let run = RefundRun::start(None, vec![response]);
        assert_eq!(run.result.value()["cases"][0]["kind"].as_str(), case_kind, "{:?}", run.result);
        assert_eq!(
            (run.slack.seen().len(), run.list_refunded_amounts()),
            (request_count, vec![json!("500")])
        );
    }
}
