//! The explorer: what it catches, and the runtime itself under it.

use std::sync::atomic::{AtomicU64, Ordering};

use onceward::{Action, Decision, Flow, Grant, State};
use onceward_flow::FlowFiles;
use onceward_testkit::{At, Fault, Test, Violation, World};

use crate::support::sim::{HOUR, rust, write, yaml};
use crate::support::{assert_has, checkout, files, size};

fn first_violation<S: Default + serde::Serialize + Send + 'static>(test: &Test<S>) -> Violation {
    test.explore().run().violations.into_iter().next().expect("a violation")
}

#[derive(Default, serde::Serialize)]
struct Bank {
    balance: i64,
    #[serde(skip)]
    has_key: bool,
}

fn bank(honours_keys: bool, refund: i64) -> Test<Bank> {
    Test::new(30, move |world: World<Bank>| {
        let undoes = world.clone();
        let charge = Action::new("charge", async move |_, cents: i64| {
            world.with(|bank| {
                bank.balance += if std::mem::replace(&mut bank.has_key, honours_keys) { 0 } else { cents }
            });
            Ok(())
        });
        let charge = charge.idempotent(HOUR).undo(async move |_, _, ()| {
            undoes.with(|bank| bank.balance -= refund);
            Ok(())
        });
        Flow::new("shop", (charge, write("ship")), async |mut cx, (charge, ship), cents| {
            cx.call(&charge, cents).await?;
            cx.call(&ship, cents.into()).await
        })
    })
}

#[test]
fn it_catches_an_action_that_claims_to_be_idempotent_and_is_not() {
    let found = first_violation(&bank(false, 30));
    assert_has(&found.problem, &["charge claims to be idempotent"]);
    assert_has(&found.test, &[r#".inject(At::attempt("charge", 1), Fault::ReplyLost)"#]);
    assert_eq!(found.schedule.len(), 1);
}

#[test]
#[should_panic(expected = "FAULT    charge, attempt 1: reply lost")]
fn the_test_that_it_prints_fails_with_a_timeline() {
    bank(false, 30).inject(At::attempt("charge", 1), Fault::ReplyLost).play();
}

#[test]
#[should_panic(expected = "never came to: chrage, attempt 1")]
fn a_fault_that_never_strikes_fails_its_test() {
    bank(true, 30).inject(At::attempt("chrage", 1), Fault::ReplyLost).play();
}

#[test]
fn it_catches_an_undo_that_does_not_restore() {
    bank(true, 30).explore().assert_sound();
    assert_has(first_violation(&bank(true, 29)).problem, &["the undo of charge does not restore"]);
}

#[test]
fn it_catches_a_flow_that_is_not_deterministic() {
    static DICE: AtomicU64 = AtomicU64::new(0);
    let flow = Flow::new("f", write("pay"), async |mut cx, pay, ()| {
        cx.call(&pay, DICE.fetch_add(1, Ordering::Relaxed).into()).await?;
        cx.call(&pay, 0.into()).await
    });
    assert_has(first_violation(&rust(flow)).problem, &["not deterministic"]);
}

fn article(falls_back: bool) -> Test {
    let test = Test::new((), move |world: World<()>| {
        let review =
            Action::new("review", async move |_, (): ()| Ok(world.pick("pass", ["rewrite"]).to_owned()))
                .read();
        Flow::new("article", (write("draft").read(), review), async move |mut cx, (draft, review), ()| {
            if cx.call(&review, ()).await? == "rewrite" {
                match cx.subflow("auto_rewrite").run(async |mut cx| cx.call(&draft, 0.into()).await).await {
                    Err(_) if falls_back => return Ok(()),
                    rewritten => rewritten?,
                };
                cx.call(&review, ()).await?;
            }
            Ok(())
        })
    });
    test.invariant("a rewrite is reviewed again", |run| {
        let ledger = run.ledger();
        run.report().state != State::Completed
            || ledger.attempts("auto_rewrite/draft").is_empty()
            || ledger.calls().contains(&"review#2")
    })
}

#[test]
fn it_catches_a_rewrite_flow_that_can_skip_its_second_review() {
    article(false).explore().assert_sound();
    assert_eq!(
        first_violation(&article(true)).schedule,
        ["choice 1: option 2", "auto_rewrite/draft, attempt 1: rejected"]
    );
}

#[test]
fn a_sampled_violation_shrinks_to_its_shortest_schedule_and_a_seed_repeats() {
    let test = bank(false, 30);
    let [first, second] = [(); 2].map(|()| test.explore().depth(0).sample(300, 7).run());
    assert_eq!(first.violations[0].schedule.len(), 1);
    assert_eq!(first.to_string(), second.to_string());
}

#[test]
fn a_person_who_denies_cancels_or_never_answers_gives_its_own_ending() {
    let play = |fault| yaml("[do: a, do: pay]").inject(At::Question(1), fault).play().report().state;
    assert_eq!(
        [Fault::Answer(Decision::Deny), Fault::Cancel, Fault::Silence].map(play),
        [State::Failed, State::Cancelled, State::Waiting]
    );
}

#[test]
fn every_example_is_sound_at_depth_two_and_every_recipe_at_depth_one() {
    for path in ["crates/onceward-cli/examples", "docs/recipes"]
        .into_iter()
        .flat_map(|folder| files(&checkout(folder)))
    {
        let file = FlowFiles::new().read(&path).unwrap();
        let flow = file.flow_to_simulate();
        let test = Test::new(file.example_input(), move |_: World<()>| flow.clone())
            .simulate(move |action| file.examples(action));
        let depth = if path.to_string_lossy().contains("recipes") { 1 } else { 2 };
        assert_eq!(test.explore().depth(depth).assert_sound().endings[0].state, State::Completed, "{path:?}");
    }
}

fn random_steps(random: &mut fastrand::Rng, depth: u32, in_subflow: bool) -> String {
    let actions =
        ["a", "b", "look", "send", "pay", "pay_keyed", "pay_checked", "pay_watched", "keyed", "checked"];
    let routes = ["rollback", "rollback", "escalate", "skip", "rollback_subflow"];
    let step = |random: &mut fastrand::Rng| match random.usize(..if depth == 0 { 10 } else { 15 }) {
        0..=5 => format!("do: {}", random.choice(actions).unwrap()),
        6 | 7 => format!(
            "{{do: {}, on_failure: {}}}",
            random.choice(actions).unwrap(),
            random.choice(&routes[..4 + usize::from(in_subflow)]).unwrap()
        ),
        8 | 9 => random
            .choice([
                "pause: p",
                "sleep: 40s",
                "sleep: 2h",
                "{wait_for: go, timeout: 5m}",
                "mark: m",
                "fail: no",
            ])
            .unwrap()
            .into(),
        10 | 11 => format!(
            "{{subflow: s, on_failure: {}, steps: {}}}",
            random.choice(routes).unwrap(),
            random_steps(random, depth - 1, true)
        ),
        12 | 13 => format!(
            "parallel: [{}, {}]",
            random_steps(random, depth - 1, in_subflow),
            random_steps(random, depth - 1, in_subflow)
        ),
        _ => format!("{{for_each: '[1, 2]', steps: {}}}", random_steps(random, depth - 1, in_subflow)),
    };
    format!("[{}]", (0..random.usize(1..4)).map(|_| step(random)).collect::<Vec<_>>().join(", "))
}

#[test]
fn random_flows_are_sound_under_random_faults() {
    let first = size("FIRST_SEED", 0);
    for seed in first..first + size("SIMULATED_FLOWS", 40) {
        let mut random = fastrand::Rng::with_seed(seed);
        let steps = random_steps(&mut random, 3, false)
            + if random.bool() { "" } else { "\non_case: {command: [x]}" };
        let grants = ["pay", "pay_keyed", "pay_checked", "pay_watched"]
            .map(|action| Grant::new(action).uses(random.u32(..3)).ttl(HOUR * random.u32(1..4) / 2));
        let test = grants.into_iter().fold(yaml(&steps), Test::grant).signal("go", serde_json::Value::Null);
        if let Some(found) = test.explore().depth(0).sample(25, seed).run().violations.first() {
            panic!("seed {seed}: {steps}\n{found}\n{}\n{}", found.timeline, found.test);
        }
    }
}
