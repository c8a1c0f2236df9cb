//! Bad input gets one clear error, before any effect.

use onceward_flow::FlowFiles;

use crate::support::assert_has;
use crate::support::scene::Scene;

const FLOW: &str = r#"name: café
actions:
  act:
    command: [sh, -c, 'echo x >> ledger', sh, "{{ args.n }}", "${WHERE}"]
    approval: none
    timeout: 2s
steps:
  - do: act
    with: { n: "{{ input.n }}" }
  - do: act
    with: { n: "{{ steps.act | length }}" }
"#;

#[test]
fn a_malformed_flow_is_refused_with_its_line_and_cause() {
    for (old, new, expected) in [
        ("timeout", "timout", "f.yaml:6: an action has no key `timout`; did you mean `timeout`?"),
        ("2s", "2", ":6: `2` is no duration"),
        ("timeout: 2s", "approval: required", ":6: duplicate"),
        ("do: act", "do: cat", ":8: there is no action `cat`"),
        ("steps.act", "steps.cat", ":11: no step `cat`"),
        ("input.n", "inptu.n", ":9: `inptu` is not known here; did you mean `input`?"),
        ("input.n }}", "input.n", ":9: `{{` is never closed"),
        ("input.n", "input.n +", ":9: `input.n +` is no expression"),
        ("length", "lenght", ":11: there is no filter or test `lenght`"),
        ("{{ input.n }}", "${HOME}", ":9: `${HOME}` would be stored here"),
        ("{ n: \"{{ input", "{ m: \"{{ input", ":8: the action act reads `args.n`"),
        ("  - do: act\n", "  - do: act\n    pause: p\n", ":8: a step has exactly one of"),
        ("timeout: 2s", "check: { command: [x] }", ":6: a check needs `found`"),
        (
            "\"{{ input.n }}\"",
            ".nan",
            ":9: `.nan` is not a finite number; quote it to make it text, in the field `n`",
        ),
        ("    approval", "\tapproval", ":5: "),
        ("name: café\n", "", ":1: a flow needs `name`"),
    ] {
        assert_has(
            FlowFiles::new().parse("f.yaml", &FLOW.replacen(old, new, 1)).unwrap_err().to_string(),
            &[expected],
        );
    }
}

#[test]
fn a_flow_past_a_limit_is_refused_and_one_just_within_runs() {
    let scene = Scene::new(&[]);
    let nested = |depth| {
        format!(
            "name: n\nactions: {{}}\nsteps: {}[mark: m]{}",
            "[{subflow: s, steps: ".repeat(depth),
            "}]".repeat(depth)
        )
    };
    let sum = |terms| format!("name: n\nactions: {{}}\nsteps: [{{if: '1{}', then: []}}]", "+1".repeat(terms));
    let bomb: String =
        (0..9).map(|n| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n}, ").repeat(9))).collect();
    for (text, code) in [
        (nested(30), 0),
        (nested(5000), 2),
        (sum(1000), 0),
        (sum(5000), 2),
        (format!("a0: &a0 x\n{bomb}"), 2),
        ("#".repeat(2 << 20), 2),
    ] {
        scene.write("flow.yaml", text);
        scene.json("run flow.yaml").exits(code);
    }
}

#[test]
fn a_file_as_editors_save_it_is_the_same_flow() {
    let scene = Scene::with_flow(FLOW, &[]);
    let clean = scene.json("review flow.yaml").exits(0).out.clone();
    let utf16: Vec<u8> = format!("\u{feff}{FLOW}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        format!("\u{feff}{}", FLOW.replace('\n', "\r\n")).into_bytes(),
        format!("---\n{FLOW}\n\n...\n").into_bytes(),
        utf16,
    ] {
        scene.write("flow.yaml", bytes);
        assert_eq!(scene.json("review flow.yaml").out, clean);
    }
    scene.write("flow.yaml", FLOW.chars().map(|c| c as u8).collect::<Vec<_>>());
    scene.json("review flow.yaml").refused(&["flow.yaml:1", "UTF-8"]);
}

#[test]
fn a_bad_command_is_refused_before_any_effect() {
    let mut scene = Scene::with_flow(FLOW, &[]);
    scene.run(r#"--input '{"n": 1}'"#).refused(&["flow.yaml:4", "WHERE is not set"]);
    scene.set("WHERE", "here");
    scene.run("").refused(&["`input.n`", "not given"]);
    scene.run("--input '{n: 1}'").refused(&["--input", "not JSON"]);
    scene.run(r#"--input '{"n": "\ud83d"}'"#).exits(2);
    scene.run("--input @nowhere.json").refused(&["nowhere.json"]);
    scene.run(r#"--input '{"n": 1}' --grant cat"#).refused(&["no action `cat`"]);
    scene.json("run nowhere.yaml").refused(&["nowhere.yaml"]);
    scene.json("status t").refused(&["no task t"]);
    scene.json("status t --store elsewhere").refused(&["no store at"]);
    scene.json("decide 00000000-0000-0000-0000-000000000000 approve").refused(&["no case"]);
    scene.write("flow.yaml", format!("{FLOW}input: {{ n: integer, note: string? }}"));
    scene.run(r#"--input '{"n": "1"}'"#).refused(&["`n` must be of type integer"]);
    scene.run(r#"--input '{"n": 1, "ntoe": ""}'"#).refused(&["did you mean `note`"]);
    assert_eq!((scene.read("ledger"), scene.json("list").out), (String::new(), "[]\n".into()));
}
