//! Content codings, charsets, binary bodies, and bodies that cannot be decoded.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::json;

use super::one_action;
use crate::support::assert_has;
use crate::support::scene::{Ran, Scene};
use crate::support::server::{Reply, Server, reply, reply_with_bytes};

const DECLINE: &str = r#"{"id": 1, "error": "declined"}"#;
const DECLINE_RULE: &str = "outcomes: [{when: response.body.error == 'declined', is: rejected}]";
const MAINTENANCE_PAGE: &str = "<html>Maintenance</html>";
const FOUND_IN_TEXT: &str = "'pay_1' in response.body";
const FOUND_IN_LIST: &str = "response.body | selectattr('id', 'eq', 1) | list | length > 0";
const POST: &str = "http: {url: '${API}/act'}";

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn compress_zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn compress_zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// One uncompressed meta-block of RFC 7932, and then the last, empty one.
fn encode_brotli(bytes: &[u8]) -> Vec<u8> {
    let header = (((bytes.len() as u32 - 1) << 4) | (1 << 20)).to_le_bytes();
    [&header[..3], bytes, &[3]].concat()
}

fn create_reply(content_type: &str, body: impl Into<Vec<u8>>) -> Reply {
    reply_with_bytes(200, body).header("content-type", content_type)
}

fn create_encoded_reply(coding: &str, body: impl Into<Vec<u8>>) -> Reply {
    create_reply("application/json", body).header("content-encoding", coding)
}

fn run_flow(flow: &str, replies: impl IntoIterator<Item = Reply>) -> (Ran, Server) {
    let server = Server::scripted(replies);
    (Scene::with_flow(flow, &[("API", &server.url)]).run(""), server)
}

fn list_undecodable_replies() -> Vec<Reply> {
    let gzip = compress_gzip(DECLINE.as_bytes());
    vec![
        create_encoded_reply("compress", DECLINE),
        create_encoded_reply("gzip", &gzip[..gzip.len() - 12]),
        create_encoded_reply("gzip", DECLINE),
        create_encoded_reply("gzip", ""),
        create_reply("application/json", ""),
        create_reply("application/json; charset=unheard-of", DECLINE),
        create_reply("application/json", b"{\"id\": 1, \"error\": \"d\xe9clin\xe9\"}".as_slice()),
        create_reply("application/json", "<html>"),
        create_reply("application/problem+json", r#"{"id": NaN}"#),
        reply_with_bytes(200, gzip),
        reply(200, &DECLINE[..20]),
        reply(200, "[1, 2"),
        reply(200, format!("{DECLINE} trailing")),
        reply(200, r#"{"id": 1, "error": "\ud83d"}"#),
        reply(200, format!(r#"{{"id": {}{}}}"#, "[".repeat(5000), "]".repeat(5000))),
    ]
}

#[test]
fn a_decline_matches_its_rule_in_every_content_coding_and_charset() {
    let bytes = DECLINE.as_bytes();
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for reply in [
        create_encoded_reply("gzip", compress_gzip(bytes)),
        create_encoded_reply("GZIP", compress_gzip(bytes)),
        create_encoded_reply("x-gzip", compress_gzip(bytes)),
        create_encoded_reply("deflate", compress_zlib(bytes)),
        create_encoded_reply("zstd", compress_zstd(bytes)),
        create_encoded_reply("br", encode_brotli(bytes)),
        create_encoded_reply("identity", bytes),
        create_reply("application/json", format!("\u{feff}{DECLINE}")),
        create_reply("application/json", utf16(&format!("\u{feff}{DECLINE}"))),
        create_reply("application/json; charset=\"UTF-16LE\"", utf16(DECLINE)),
    ] {
        run_flow(&one_action(&format!("{POST}, {DECLINE_RULE}")), [reply]).0.ended("failed");
    }
    let latin = create_reply("text/plain; charset=iso-8859-15", b"Geb\xfchr 5 \xa4".as_slice());
    assert_eq!(run_flow(&one_action(POST), [latin]).0.ended("completed")["output"], "Gebühr 5 €");
}

#[test]
fn an_undecodable_body_is_no_answer_for_a_check() {
    let check =
        "check: {http: {method: GET, url: '${API}/find'}, found: response.body.id is defined, settle: 0s}";
    let not_json = [create_reply("text/html", MAINTENANCE_PAGE)];
    for body in list_undecodable_replies().into_iter().chain(not_json) {
        let (ran, server) =
            run_flow(&one_action(&format!("{POST}, {check}")), [reply(500, ""), body.clone(), body]);
        ran.asks("unknown_outcome");
        assert_eq!(server.paths(), ["/act", "/find", "/find"]);
    }
}

/// Runs a write that first returns 500, with a check that gets `check_reply`. Also returns the service's write count.
fn run_check(found: &str, check_reply: Reply) -> (Ran, usize) {
    let mut write_replies = [reply(500, "")].into_iter();
    let server = Server::new(move |request| match request.path() {
        "/act" => write_replies.next().unwrap_or_else(|| reply(200, "{}")),
        _ => check_reply.clone(),
    });
    let check = format!(
        "check: {{http: {{method: GET, url: '${{API}}/find'}}, found: {}, settle: 0s}}",
        json!(found)
    );
    let ran = Scene::with_flow(&one_action(&format!("{POST}, {check}")), &[("API", &server.url)]).run("");
    (ran, server.paths().iter().filter(|path| *path == "/act").count())
}

#[test]
fn a_check_reads_every_compressed_member_or_has_no_answer() {
    type Encoder = fn(&[u8]) -> Vec<u8>;
    let encoders: [(&str, Encoder, bool); 4] = [
        ("gzip", compress_gzip, true),
        ("zstd", compress_zstd, true),
        ("deflate", compress_zlib, false),
        ("br", encode_brotli, false),
    ];
    for (coding, encode, allows_members) in encoders {
        let first = encode(b"pay_0\n");
        for (bytes, is_decodable) in [
            ([first.clone(), encode(b"pay_1\n")].concat(), allows_members),
            ([&first[..], b"pay_1"].concat(), false),
            (first[..first.len() - 1].to_vec(), false),
        ] {
            let (ran, write_count) = run_check(
                FOUND_IN_TEXT,
                create_reply("text/plain", bytes).header("content-encoding", coding),
            );
            assert_eq!(write_count, 1, "{coding}");
            if is_decodable {
                ran.ended("completed");
            } else {
                ran.asks("unknown_outcome");
            }
        }
    }
}

#[test]
fn a_page_a_partial_reply_or_text_read_as_json_is_no_answer_for_a_check() {
    let (page, text) =
        (create_reply("text/html", MAINTENANCE_PAGE), create_reply("text/plain", "Maintenance"));
    for (found, check_reply) in [
        (FOUND_IN_LIST, page.clone()),
        (FOUND_IN_LIST, text.clone()),
        (FOUND_IN_LIST, reply(200, "")),
        ("(response.body or []) | map(attribute='id') | select('defined') | list", text.clone()),
        ("response.body == [1]", text.clone()),
        ("response.body | length > 0", text),
        ("response.body | length > 0", page.clone()),
        ("response.body | length > 0", create_encoded_reply("gzip", "")),
        ("response.status == 404", page.clone()),
        (FOUND_IN_TEXT, page),
        (FOUND_IN_TEXT, reply(200, MAINTENANCE_PAGE)),
        (FOUND_IN_TEXT, reply(404, MAINTENANCE_PAGE)),
        (FOUND_IN_TEXT, create_reply("application/json", "")),
        (FOUND_IN_TEXT, reply(206, "pay_0")),
        ("response.status == 200", reply(202, "{}")),
    ] {
        let (ran, write_count) = run_check(found, check_reply.clone());
        assert_eq!(write_count, 1, "{found} on {check_reply:?}");
        ran.asks("unknown_outcome");
    }
}

#[test]
fn a_complete_reply_answers_a_check() {
    for (found, check_reply, expected_write_count) in [
        (FOUND_IN_TEXT, create_reply("text/plain", "pay_0"), 2),
        (FOUND_IN_TEXT, create_reply("text/plain", "pay_1"), 1),
        ("'pay_1' in response.body | lines", create_reply("text/plain", "pay_0\npay_2"), 2),
        (FOUND_IN_LIST, create_reply("text/html", "[]"), 2),
        (FOUND_IN_LIST, reply(204, "").header("content-type", "application/json"), 2),
        ("response.status == 200", reply(404, "<html>Not Found</html>"), 2),
        ("response.status in [200, 202]", reply(202, "{}"), 1),
    ] {
        let (ran, write_count) = run_check(found, check_reply.clone());
        assert_eq!(write_count, expected_write_count, "{found} on {check_reply:?}");
        ran.ended("completed");
    }
}

#[test]
fn a_successful_page_is_unknown_only_where_a_rule_reads_its_field() {
    let page = create_reply("text/html", MAINTENANCE_PAGE);
    let (ran, server) = run_flow(&one_action(&format!("{POST}, {DECLINE_RULE}")), [page.clone()]);
    ran.asks("unknown_outcome");
    assert_eq!(server.paths(), ["/act"]);
    let status_rule =
        "outcomes: [{when: response.status == 402 and response.body.error == 'x', is: rejected}]";
    for (rule, write_reply) in [
        (status_rule, page),
        (DECLINE_RULE, create_reply("text/html", "ok")),
        (DECLINE_RULE, reply(200, "")),
        (DECLINE_RULE, reply(204, "").header("content-type", "application/json")),
    ] {
        let (ran, server) = run_flow(&one_action(&format!("{POST}, {rule}")), [write_reply]);
        ran.ended("completed");
        assert_eq!(server.paths(), ["/act"]);
    }
}

#[test]
fn an_undecodable_body_is_unknown_only_where_a_rule_reads_it() {
    let guarded_rule =
        "outcomes: [{when: \"response.body.error | default('') == 'declined'\", is: rejected}]";
    for (index, body) in list_undecodable_replies().into_iter().enumerate() {
        let rule = [DECLINE_RULE, guarded_rule][index % 2];
        run_flow(&one_action(&format!("{POST}, {rule}")), [body.clone()]).0.asks("unknown_outcome");
        let (ran, _) = run_flow(&one_action(&format!("{POST}, output: '{{{{ response.status }}}}'")), [body]);
        assert_eq!(ran.ended("completed")["output"], 200);
    }
}

#[test]
fn an_undecodable_body_is_no_answer_for_a_watch() {
    let flow = one_action(&format!("{POST}, watch: {{http: {{method: GET, url: '${{API}}/facts'}}}}"));
    let (ran, server) = run_flow(&flow, vec![reply(200, &DECLINE[..20]); 8]);
    ran.asks("resume");
    assert!(!server.paths().contains(&"/act".into()));
}

#[test]
fn the_size_limit_applies_to_decoded_bytes() {
    let body = create_encoded_reply("zstd", zstd::encode_all(&vec![b' '; 33 << 20][..], 1).unwrap());
    let (ran, _) = run_flow(&one_action(&format!("{POST}, {DECLINE_RULE}")), [body]);
    ran.asks("unknown_outcome");
    assert_has(ran.out, &["over the limit of 32 MiB"]);
}

#[test]
fn a_binary_body_reaches_b64encode_intact() {
    let flow = "name: binary
actions:
  fetch: {effect: read, http: {method: GET, url: '${API}'}}
  encode: {effect: read, http: {method: GET, url: '${API}'}, output: '{{ response.body | b64encode }}'}
  print: {effect: read, command: [printf, '\\211\\377\\000\\n']}
steps: [do: fetch, do: encode, do: print]
output: ['{{ steps.fetch | b64encode }}', '{{ steps.encode }}', '{{ steps.print | b64encode }}']";
    let body = create_reply("image/png; charset=iso-8859-1", b"\xff\xfe\x00\n".as_slice());
    let (ran, _) = run_flow(flow, [body.clone(), body]);
    assert_eq!(ran.ended("completed")["output"], json!(["//4ACg==", "//4ACg==", "if8ACg=="]));
}

#[test]
fn standard_output_is_text_unless_it_is_damaged_json() {
    let run_printf = |format: &str| {
        let keys = format!("command: [printf, {}], {DECLINE_RULE}", json!(format));
        Scene::with_flow(&one_action(&keys), &[]).run("")
    };
    for damaged in [r#"{"error": "decl"#, r#"{"error": "\377"}"#, r#"{"error": "\\ud83d"}"#] {
        run_printf(damaged).asks("unknown_outcome");
    }
    for text in ["[main 1a2b3c] Fix", "{\"a\": 1}\n{\"a\": 2}"] {
        assert_eq!(run_printf(text).ended("completed")["output"], text);
    }
}
