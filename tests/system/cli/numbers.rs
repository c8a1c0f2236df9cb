//! Numbers keep their digits, or the expression that would round them fails.

use onceward::store::MemoryStore;
use onceward::{Json, Report, Runtime};
use onceward_flow::FlowFiles;
use serde_json::json;

use super::one_action;
use crate::support::assert_has;
use crate::support::scene::Scene;
use crate::support::server::{Server, reply};

const NUMBERS: [&str; 7] = [
    "25000000000000000001",
    "-123456789012345678901234567890123456789012345",
    "0.12345678901234567890123",
    "1.10",
    "1e400",
    "1E-7",
    "-0",
];

async fn run_flow(runtime: &Runtime, flow: &str, input: &str) -> Report {
    let flow = FlowFiles::new().parse("flow.yaml", flow).unwrap().flow().untyped();
    runtime.start(&flow, Json::from_text(input)).await.unwrap().settled().await.unwrap()
}

async fn open_runtime() -> Runtime {
    Runtime::builder().loader(FlowFiles::new().loader()).open_store(MemoryStore::default()).await.unwrap()
}

/// The JSON text of `expression` on the input below, or else the error.
async fn evaluate(runtime: &Runtime, expression: &str) -> Result<String, String> {
    let input = r#"{"price": 12.50, "big": 25000000000000000001, "long": 0.10000000000000000001, "huge": 1e400,
        "zero": 0.00, "items": [{"n": "b", "p": 2.20}, {"n": "a", "p": 10.00}, {"n": "c", "p": 3}]}"#;
    let flow = json!({ "name": "e", "actions": {}, "steps": [{ "mark": "m" }], "output": { "field": format!("{{{{ {expression} }}}}") } });
    let report = run_flow(runtime, &flow.to_string(), input).await;
    let output =
        report.output.as_ref().ok_or_else(|| report.cases[0].reason.clone() + &report.to_string())?;
    Ok(output.as_str().strip_circumfix(r#"{"field":"#, "}").unwrap().into())
}

#[tokio::test]
async fn comparisons_filters_and_arithmetic_are_exact() {
    let runtime = open_runtime().await;
    for (expression, expected) in [
        (
            "[input.price, input.huge, 3.10, -3.10, 1e3] + [input.long]",
            "[12.50,1e400,3.10,-3.10,1e3,0.10000000000000000001]",
        ),
        (
            "input.price ~ '/' ~ input.huge | string ~ '/' ~ [input.long] | join",
            r#""12.50/1e400/0.10000000000000000001""#,
        ),
        ("{'b': input.price, 'a': input.big} | tojson | fromjson", r#"{"a":25000000000000000001,"b":12.50}"#),
        (
            "[input.price == 12.5, input.price != 12.5, input.price > 9, input.price <= 12, 12 < input.price < 13]",
            "[true,false,true,false,true]",
        ),
        (
            "[input.long == 0.1, input.long > 0.1, input.huge > input.big, -1e400 < -1.0, input.zero == 0]",
            "[false,true,true,true,true]",
        ),
        (
            "[input.big == 25000000000000000000, input.big == 2.5e19, input.big == 25000000000000000001.0]",
            "[false,false,true]",
        ),
        (
            "[12.5 in [input.price], input.price not in (1, 12.5), [input.price] == [12.5], {'a': input.zero} == {'a': 0}]",
            "[true,false,true,true]",
        ),
        (
            "[not input.zero, input.price is number, input.price is float, input.price is integer, input.price is gt 9]",
            "[true,true,true,false,true]",
        ),
        (
            "[input.price * 2, -input.price, input.big + 1, 1700000000123456789 / 1e9 // 1, 2 + 3 * 4 ** 2 - (1 - 5) % 3]",
            "[25.0,-12.5,25000000000000000002,1700000000.0,48]",
        ),
        (
            "[input.price | int, input.price | float, input.price | round(1), input.long | string | float]",
            "[12,12.5,12.5,0.1]",
        ),
        (
            "['%.1f' | format(input.price), '%s' | format(input.price), input.items | sum(attribute='p')]",
            r#"["12.5","12.50",15.2]"#,
        ),
        (
            "[19.989999999999998 | round(2), 19.989999999999998 | float, input.long | round(2), input.big | float == 2.5e19]",
            "[19.99,19.99,0.1,true]",
        ),
        ("input.items | sort(attribute='p') | map(attribute='p')", "[2.20,3,10.00]"),
        (
            "[input.items | map(attribute='p') | max, input.items | min(attribute='p'), [1.10, 1.1] | unique]",
            r#"[10.00,{"n":"b","p":2.20},[1.10]]"#,
        ),
        ("input.items | selectattr('p', '>', 2.2) | map(attribute='n')", r#"["a","c"]"#),
        ("(input.items | groupby('p') | first).list[0].p", "2.20"),
        (
            "[input.items[-1].n, input.items[1:][0]['n'], input.items.0.n, 'abc'[::-1], 'x' if input.zero else 'y' 'z']",
            r#"["c","a","b","cba","yz"]"#,
        ),
    ] {
        assert_eq!(evaluate(&runtime, expression).await.as_deref(), Ok(expected), "{expression}");
    }
}

#[tokio::test]
async fn an_expression_that_would_round_or_overflow_fails_and_names_its_field() {
    let runtime = open_runtime().await;
    for (expression, cause) in [
        ("input.long + 1", "would round"),
        ("input.huge * 0", "would round"),
        ("input.big / 1", "would round"),
        ("input.big + 0.5", "would round"),
        ("9007199254740993 * 1.0", "would round"),
        ("input.huge | float", "not a finite number"),
        ("12345678901234567890.12 | round(2)", "would round"),
        ("1e300 | int", "would round"),
        ("[input.long] | sum", "would round"),
        ("'' ~ 1e308 * 10", "not a finite number"),
        ("'nan' | float", "not a finite number"),
    ] {
        assert_has(evaluate(&runtime, expression).await.unwrap_err(), &[cause, "in the field `field`"]);
    }
}

#[tokio::test]
async fn a_number_keeps_its_digits_from_the_input_through_every_part_of_a_request_and_its_undo() {
    let runtime = open_runtime().await;
    for number in NUMBERS {
        let server = Server::new(|request| reply(200, &request.body));
        let flow = "name: exact
input: {n: number}
actions:
  print: {effect: read, command: [echo, '[{{ args.n }}]']}
  create:
    http: {url: 'API/{{ args.n }}', query: {q: '{{ args.n }}'}, headers: {x-n: '{{ args.n }}'}}
    undo: {http: {url: 'API/undo', form: {args: '{{ args.n }}', output: '{{ output.n }}'}}}
steps:
  - {do: print, with: {n: '{{ input.n }}'}}
  - {for_each: steps.print, steps: [{subflow: s, with: {n: '{{ item }}'}, steps: [do: create]}]}
  - fail: undo it";
        run_flow(&runtime, &flow.replace("API", &server.url), &format!(r#"{{"n": {number}}}"#)).await;
        let [create, undo] = &server.seen()[..] else { panic!("{:?}", server.seen()) };
        assert_eq!(
            (&create.target, &create.headers["x-n"]),
            (&format!("/{number}?q={number}"), &number.to_owned())
        );
        assert_eq!(create.body, format!(r#"{{"n":{number}}}"#));
        assert_eq!(undo.body, format!("args={number}&output={number}"));
    }
}

#[test]
fn a_number_in_a_file_stays_as_it_is_typed() {
    let server = Server::scripted([]);
    let numbers = "{a: 3.10, b: 007, c: 1e3, d: 0x10, e: +.50, f: 1e400, g: 250000000000000000000000000000000000000001}";
    let keys = format!("http: {{url: '${{API}}/?own=1', query: {numbers}, json: {numbers}}}");
    Scene::with_flow(&one_action(&keys), &[("API", &server.url)]).run("").ended("completed");
    let request = &server.seen()[0];
    assert_eq!(
        request.target,
        "/?own=1&a=3.10&b=007&c=1e3&d=0x10&e=%2B.50&f=1e400&g=250000000000000000000000000000000000000001"
    );
    assert_eq!(
        request.body,
        r#"{"a":3.10,"b":"007","c":1e3,"d":16,"e":0.50,"f":1e400,"g":250000000000000000000000000000000000000001}"#
    );
}

#[tokio::test]
async fn an_identity_tells_numbers_apart_by_value_and_not_by_spelling() {
    let (runtime, server) = (open_runtime().await, Server::scripted([]));
    let flow = one_action(&format!("http: {{url: '{}'}}, identity: '{{{{ args.n }}}}'", server.url));
    let distinct = [
        "1.10",
        "25000000000000000001",
        "25000000000000000002",
        "0.10000000000000000001",
        r#"{"b":1e3,"a":"\u00e9"}"#,
    ];
    let repeated = ["1.1", r#""1.1""#, "0.100000000000000000010", r#""{\"a\":\"é\",\"b\":1000.0}""#];
    for number in distinct.iter().chain(&repeated) {
        run_flow(&runtime, &flow, &format!(r#"{{"n": {number}}}"#)).await;
    }
    assert_eq!(server.seen().len(), distinct.len());
}
