//! Planting marked secrets, and searching every file of the store and every output for them.

use onceward::store::Store;
use onceward::{Action, ActionError, Flow, Runtime, SecretKey, State, export};
use serde_json::{Value, json};

use super::{Bank, in_virtual_time};
use crate::support::scene::Scene;
use crate::support::{assert_has, files, size};

/// Each secret starts with one of these, so that a truncated or escaped copy is found too.
const MARKERS: [&str; 2] = ["PLANTED", "7777777"];

const FLOW: &str = r#"
name: f
secrets: [card]
input: {card: INPUT_TYPE, padding: string}
actions:
  echo: {approval: none, command: [sh, -c, 'tee -a ledger'], identity: '{{ args.copy | tojson }}'}
  leak: {effect: read, command: [sh, -c, 'cat >&2; exit 65']}
  credential: {effect: read, command: [sh, -c, 'echo "{\"seen\": \"$TOKEN\"}"'], env: {TOKEN: '${BANK_SK}'}}
  pay: {command: [sh, -c, 'tee -a ledger'], watch: {command: [cat, input.json]}}
steps:
  - {do: echo, with: {a: '{{ input.padding }}', copy: '{{ input.card }}', version: VERSION}}
  - {do: leak, with: {a: '{{ input.padding }}', copy: '{{ steps.echo.copy }}'}, on_failure: skip}
  - {do: credential}
  - {wait_for: go}
  - {do: pay, with: {copy: '{{ steps.go.card }}', token: '{{ steps.credential.seen }}'}, show: '{{ input }}'}
output: '{{ steps.pay }}'
"#;

fn generate_secret(random: &mut fastrand::Rng) -> Value {
    let suffix: String =
        (0..random.usize(8..400)).map(|_| random.choice(['a', ' ', '"', '\\', '\n', 'é']).unwrap()).collect();
    match random.u8(..4) {
        0 => (777_777_700_000_000 + random.u64(..1_000_000)).into(),
        1 => json!({ "number": [format!("PLANTED{suffix}")] }),
        _ => format!("PLANTED{suffix}").into(),
    }
}

#[track_caller]
fn assert_no_marker(bytes: &[u8], source: &str) {
    let text = String::from_utf8_lossy(bytes);
    let position = MARKERS.iter().find_map(|marker| text.find(marker));
    let excerpt =
        |position: usize| &text[text.floor_char_boundary(position.saturating_sub(300))..position + 7];
    assert_eq!(position.map(excerpt), None, "a secret is in {source}");
}

#[test]
fn planted_secrets_are_in_no_store_file_and_no_output() {
    for seed in 0..size("SECRET_SEEDS", 3) {
        let mut random = fastrand::Rng::with_seed(seed);
        let key = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
        let scene = Scene::new(&[("ONCEWARD_SECRET_KEY", key), ("BANK_SK", "PLANTED-credential")]).on_disk();
        for (file, input_type, version) in
            [("flow", "any", "1"), ("changed", "any", "2"), ("typed", "boolean", "1")]
        {
            scene.write(
                &format!("{file}.yaml"),
                FLOW.replace("INPUT_TYPE", input_type).replace("VERSION", version),
            );
        }
        // The padding moves the secret across the offsets at which messages are truncated.
        let padding = "p".repeat([0, 250, 4040][seed as usize % 3] + random.usize(..20));
        scene.write(
            "input.json",
            json!({ "card": generate_secret(&mut random), "padding": padding }).to_string(),
        );
        for file in ["signal.json", "edit.json", "grant.json"] {
            scene.write(file, json!({ "card": generate_secret(&mut random) }).to_string());
        }
        let run = |command: &str, expected_code| {
            let ran = scene.text(&format!("{command} --verbose"));
            assert_no_marker(format!("{}{}", ran.exits(expected_code).out, ran.err).as_bytes(), command);
            ran
        };
        run("run flow.yaml --id t --input @input.json", 3);
        run("grant t pay --args @grant.json", 0);
        assert_has(run("migrate t --flow changed.yaml", 2).err, &["`version`"]);
        run("migrate t --flow typed.yaml", 2);
        run("replay t --flow changed.yaml", 1);
        let case = run("signal t go --data @signal.json --json", 3).asks("approval");
        ["cases", "cases --json"].iter().for_each(|command| drop(run(command, 0)));
        run(&format!("decide {case} approve --args @edit.json"), 0);
        for command in ["status t", "log t", "log t --redact", "replay t", "list", "verify"] {
            ["", "--json"].iter().for_each(|format| drop(run(&format!("{command} {format}"), 0)));
        }
        for file in files(&scene.path(".onceward")) {
            assert_no_marker(&std::fs::read(&file).unwrap(), &file.display().to_string());
        }
        assert_has(scene.read("ledger"), &[&scene.read("edit.json")]);
    }
}

#[test]
fn field_that_a_later_deploy_declares_secret_is_sealed_in_older_tasks() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let pay = bank.pay().approval(onceward::Approval::None);
        let before = Flow::new("f", pay, async |mut cx, pay, input: Value| {
            let signal: Value = cx.wait_for("go").await?;
            cx.call(&pay, json!([input["card"], signal["card"]])).await
        });
        let runtime = site.open(Runtime::builder().flow(&before)).await;
        let task = runtime.start(&before, json!({ "card": "PLANTED-1" })).id("t").await.unwrap();
        let old_event_count = task.settled().await.unwrap().seq as usize;
        runtime.shutdown().await.unwrap();

        let builder = Runtime::builder().flow(&before.secret("card"));
        let signal = json!({ "card": "PLANTED-2" });
        let runtime = site.open(builder.clone()).await;
        let refusal = runtime.task("t").unwrap().signal("go", &signal).await.unwrap_err();
        assert_has(refusal.to_string(), &["no secret key"]);
        runtime.shutdown().await.unwrap();

        let runtime = site.open(builder.secret_key(SecretKey::from([1; 32]))).await;
        let task = runtime.task("t").unwrap();
        task.signal("go", &signal).await.unwrap();
        let report = task.settled().await.unwrap();
        assert_eq!((report.state, bank.paid()), (State::Completed, vec![json!(["PLANTED-1", "PLANTED-2"])]));
        let (stored, mut exported) = (site.store.load(task.id()).await.unwrap(), Vec::new());
        export::write(&task.log().await.unwrap(), &mut exported).unwrap();
        assert_no_marker(&exported, "the export");
        assert_no_marker(format!("{report:?}").as_bytes(), "the report");
        assert_no_marker(format!("{:?}", &stored[old_event_count..]).as_bytes(), "the new events");
    });
}

#[test]
fn mismatch_shows_and_stores_no_secret() {
    in_virtual_time(async |site| {
        let pay = Bank::default().pay();
        let build_flow = |card: &'static str| {
            Flow::new("f", pay.clone(), async move |mut cx, pay, ()| {
                cx.call(&pay, json!({ "card": card })).await
            })
            .secret("card")
        };
        let (before, after) = (build_flow("PLANTED-1"), build_flow("PLANTED-2"));
        let builder = Runtime::builder().secret_key(SecretKey::from([1; 32]));
        let runtime = site.open(builder.clone().flow(&before)).await;
        runtime.start(&before, ()).id("t").await.unwrap().settled().await.unwrap();
        let divergence = runtime.rehearse(&after).await.unwrap()[0].to_string();
        assert_has(&divergence, &["differs in `card`"]);
        assert_no_marker(divergence.as_bytes(), "the rehearsal");
        runtime.shutdown().await.unwrap();

        let task = site.open(builder.flow(&after)).await.task("t").unwrap();
        task.resume().await.unwrap();
        assert_eq!(task.settled().await.unwrap().cases[0].kind, onceward::CaseKind::Mismatch);
        assert_no_marker(format!("{:?}", site.store.load(task.id()).await.unwrap()).as_bytes(), "the store");
    });
}

/// The stored error of a step that fails with `error`, in a task whose input has a card and a PIN.
fn get_masked_error(error: String) -> String {
    let mut masked = String::new();
    in_virtual_time(async |site| {
        let pay = Action::new("pay", async move |_, (): ()| Err::<(), _>(ActionError::rejected(error)));
        let pay = pay.approval(onceward::Approval::None);
        let flow = Flow::new("f", pay, async |mut cx, pay, _: Value| cx.call(&pay, ()).await)
            .secret("card")
            .secret("pin");
        let runtime = site.open(Runtime::builder().flow(&flow).secret_key(SecretKey::from([1; 32]))).await;
        let task = runtime.start(&flow, json!({ "card": "4111222233335678", "pin": "5678" })).await.unwrap();
        masked = task.settled().await.unwrap().failed[0].error.clone().unwrap();
    });
    masked
}

#[test]
fn error_masks_overlapping_truncated_and_quoted_secrets() {
    let padding = "p".repeat(4080);
    for (error, expected) in [
        ("card 4111222233335678, pin 5678".to_owned(), "card [secret], pin [secret]".to_owned()),
        (format!("{padding} card 4111222233335678"), format!("{padding} card [secret]… (6 more bytes)")),
        (
            r#"402: {"card": "5111000000000077", "pin": 12, "n": 1} for 5111000000000077"#.into(),
            r#"402: {"card": "[secret]", "pin": [secret], "n": 1} for [secret]"#.into(),
        ),
        (
            format!(r#"{padding}{{"card":"5111000000000077"}}"#),
            format!(r#"{padding}{{"card":"[secret]… (11 more bytes)"#),
        ),
        (r#"the field "card" is "missing""#.into(), r#"the field "card" is "missing""#.into()),
    ] {
        assert_eq!(get_masked_error(error), expected);
    }
}
