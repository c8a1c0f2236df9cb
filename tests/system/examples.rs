//! The three examples, as Rust and as flow files.

#[path = "../../crates/onceward/examples/article.rs"]
#[allow(dead_code)]
mod article;
#[path = "../../crates/onceward/examples/refund.rs"]
#[allow(dead_code)]
mod refund;
#[path = "../../crates/onceward/examples/trip.rs"]
#[allow(dead_code)]
mod trip;

use std::io::{BufRead, BufReader, Read};
use std::process::Child;

use onceward::State;
use onceward_testkit::{Test, World};

use crate::support::scene::Scene;
use crate::support::{checkout, copy_folder};

#[tokio::test]
async fn the_trip_in_rust_is_rolled_back_when_it_fails_and_when_it_is_cancelled() {
    let (reports, ledger) = trip::story(tempfile::tempdir().unwrap().path()).await.unwrap();
    assert_eq!(reports.map(|report| report.state), [State::Failed, State::Cancelled]);
    assert_eq!(ledger[2..4], ["cancelled taxi in Atlantis", "cancelled train in Atlantis"]);
    assert_eq!(ledger[7..], ["cancelled hotel in Oslo", "cancelled taxi in Oslo", "cancelled train in Oslo"]);
}

#[tokio::test]
async fn the_refund_in_rust_is_reconciled_or_handed_over_and_pays_once() {
    let (reports, paid) = refund::story(tempfile::tempdir().unwrap().path()).await.unwrap();
    assert_eq!(
        reports.iter().map(|report| report.state).collect::<Vec<_>>(),
        [State::Completed, State::PartiallyCompleted, State::Completed]
    );
    assert_eq!(paid, [250, 5000]);
}

#[tokio::test]
async fn the_article_in_rust_resumes_inside_its_rewrite_and_is_reviewed_again() {
    let ([before, after], asked) = article::story(tempfile::tempdir().unwrap().path()).await.unwrap();
    assert_eq!(
        (before.flags, after.milestones),
        (vec!["auto_rewrite_pending".into()], vec!["writer_done".to_owned(), "revision_done".into()])
    );
    assert_eq!(asked, ["draft at 0.9", "review", "draft at 0.2", "draft at 0.2", "review", "revise"]);
}

#[test]
fn the_examples_in_rust_are_sound_at_depth_two() {
    let (ledger, _entries) = std::sync::mpsc::channel();
    Test::new("Oslo".to_owned(), move |_: World<()>| trip::flow(&ledger)).explore().assert_sound();
    Test::new(30, |_: World<()>| refund::flow(&refund::Ledger::default())).explore().assert_sound();
    let article = Test::new("tides".to_owned(), |_: World<()>| article::flow(&article::Ledger::default()));
    let article = article.invariant("it is reviewed twice", |run| {
        run.report().state != State::Completed || run.ledger().calls().contains(&"review#2")
    });
    article.explore().assert_sound();
}

/// The example files, with the demo's services running.
struct Services(Child);

impl Services {
    fn start() -> (Scene, Self) {
        let mut scene = Scene::new(&[]);
        copy_folder(&checkout("crates/onceward-cli/examples"), scene.folder.path());
        let (mut services, mut line) = (Self(scene.start("demo --services")), String::new());
        BufReader::new(services.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        scene.set("API", line.trim().strip_prefix("export API=").unwrap());
        (scene, services)
    }

    /// The first `count` effects that the services have printed: a thing's id, with a `-` before it if it was deleted.
    fn effects(mut self, count: usize) -> Vec<String> {
        let mut out = BufReader::new(self.0.stdout.take().unwrap());
        let lines: Vec<String> = out.by_ref().lines().take(count).map(Result::unwrap).collect();
        drop(self);
        assert_eq!(out.lines().count(), 0, "there are more effects than {lines:?}");
        lines
            .iter()
            .map(|line| {
                format!(
                    "{}{}",
                    if line.contains("deleted") { "-" } else { "" },
                    line.split(' ').next().unwrap()
                )
            })
            .collect()
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn the_trip_file_is_rolled_back_when_it_fails_and_when_it_is_cancelled() {
    let (scene, services) = Services::start();
    scene.json(r#"run trip.yaml --input '{"city": "Atlantis", "nights": 2}'"#).ended("failed");
    scene.json(r#"run trip.yaml --id oslo --input '{"city": "Oslo", "nights": 2}'"#).asks("approval");
    scene.json("cancel oslo").ended("cancelled");
    assert_eq!(
        services.effects(8),
        ["train-1", "-train-1", "train-3", "hotel-1", "calendar-1", "-calendar-1", "-hotel-1", "-train-3"]
    );
}

#[test]
fn the_refund_file_is_reconciled_or_handed_over_and_pays_once() {
    let (scene, services) = Services::start();
    scene.json(r#"run refund.yaml --input '{"order": 7, "amount": 250}' --grant pay_out"#).ended("completed");
    let approval = scene.json(r#"run refund.yaml --input '{"order": 8, "amount": 5000}'"#).asks("approval");
    let unknown = scene.json(&format!("decide {approval} approve")).asks("unknown_outcome");
    scene.json(&format!("decide {approval} approve")).refused(&["is closed"]);
    scene.json(&format!("decide {unknown} applied")).refused(&["needs the output"]);
    scene.json(&format!(r#"decide {unknown} applied --output '{{"id": "bank-2"}}'"#)).ended("completed");
    assert_eq!(services.effects(6), ["shop-1", "bank-1", "mail-1", "shop-2", "bank-2", "mail-2"]);
}

#[test]
fn the_article_file_resumes_inside_its_rewrite_and_is_reviewed_again() {
    let (scene, _services) = Services::start();
    let pause = scene.json(r#"run article.yaml --id t --input '{"topic": "tides"}'"#).asks("pause");
    let mut child = scene.start(&format!("decide {pause} approve"));
    BufReader::new(child.stderr.take().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap().contains("auto_rewrite/draft: attempt 1"))
        .unwrap()
        .unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(scene.json("status t").value()["flags"][0], "auto_rewrite_pending");
    let ran = scene.json("resume t");
    assert_eq!(ran.ended("completed")["output"], "A plain account of tides. Revised.");
    assert_eq!(ran.steps("done"), ["draft", "review", "draft", "review", "revise"]);
}
