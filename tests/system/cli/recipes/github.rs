//! The pull request recipe, against a stand-in for GitHub.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{is_authorised, recipe};
use crate::support::scene::{Ran, Scene};
use crate::support::server::{Reply, Request, Server, reply};

const BRANCH: &str = "refs/heads/fix/typo";

/// What GitHub does with the next request that has a given method and path.
enum GitHubFault {
    /// Responds with no effect.
    Respond(Reply),
    /// Handles the request, changes the repository as someone else would, and loses the response.
    LoseResponse(fn(&mut Repository)),
}

/// One private repository. Every branch is at the same commit, and every pull request is from `BRANCH`.
#[derive(Default)]
struct Repository {
    faults: Vec<(&'static str, GitHubFault)>,
    branches: BTreeSet<String>,
    pulls: Vec<Value>,
}

fn build_validation_error(message: &str) -> Reply {
    reply(
        422,
        json!({ "message": "Validation Failed", "errors": [{ "code": "custom", "message": message }] }),
    )
}

impl Repository {
    fn add_pull(&mut self, state: &str, body: &Value) -> Value {
        let number = self.pulls.len() + 1;
        let url = format!("https://github.example/o/r/pull/{number}");
        self.pulls.push(
            json!({ "number": number, "html_url": url, "state": state, "body": body, "merged": false }),
        );
        self.pulls[number - 1].clone()
    }

    fn handle_request(&mut self, request: &Request) -> Reply {
        let path = request.path().trim_start_matches("/repos/o/r/").replace("%2F", "/");
        let route = format!("{} {path}", request.method);
        let index = self.faults.iter().position(|(prefix, _)| route.starts_with(prefix));
        match index.map(|index| self.faults.remove(index).1) {
            Some(GitHubFault::Respond(response)) => response,
            Some(GitHubFault::LoseResponse(change)) => {
                self.apply_request(&route, request);
                change(self);
                Reply::Lost
            }
            None => self.apply_request(&route, request),
        }
    }

    fn apply_request(&mut self, route: &str, request: &Request) -> Reply {
        let not_found = reply(404, json!({ "message": "Not Found" }));
        let build_ref = |name: &str| json!({ "ref": name, "object": { "sha": "abc" } });
        match route {
            _ if !request.headers.contains_key("user-agent") => reply(403, "{}"),
            _ if !is_authorised(request) => not_found,
            "POST git/refs" if self.branches.insert(request.json()["ref"].as_str().unwrap().into()) => {
                reply(201, build_ref(BRANCH))
            }
            "POST git/refs" => reply(422, json!({ "message": "Reference already exists" })),
            "GET git/ref/heads/fix/typo" if self.branches.contains(BRANCH) => reply(200, build_ref(BRANCH)),
            "GET git/matching-refs/heads/fix/typo" => {
                let matching = self.branches.iter().filter(|name| name.starts_with(BRANCH));
                reply(200, matching.map(|name| build_ref(name)).collect::<Value>())
            }
            "DELETE git/refs/heads/fix/typo" if self.branches.remove(BRANCH) => reply(204, ""),
            "DELETE git/refs/heads/fix/typo" => reply(422, json!({ "message": "Reference does not exist" })),
            "POST pulls" if self.pulls.iter().any(|pull| pull["state"] == "open") => {
                build_validation_error("A pull request already exists for o:fix/typo.")
            }
            "POST pulls" => reply(201, self.add_pull("open", &request.json()["body"])),
            "GET pulls" if request.fields()["head"] == "o:fix/typo" => {
                let state = request.fields().remove("state").unwrap_or("open".into());
                let listed = self.pulls.iter().rev().filter(|pull| state == "all" || pull["state"] == state);
                reply(200, listed.cloned().collect::<Value>())
            }
            "PATCH pulls/1" => {
                self.pulls[0]["state"] = request.json()["state"].clone();
                reply(200, &self.pulls[0])
            }
            _ => not_found,
        }
    }
}

struct PullRequestRun {
    scene: Scene,
    result: Ran,
    repository: Arc<Mutex<Repository>>,
}

impl PullRequestRun {
    fn start(repository: Repository, faults: Vec<(&'static str, GitHubFault)>) -> Self {
        let repository = Arc::new(Mutex::new(Repository { faults, ..repository }));
        let state = repository.clone();
        let server = Server::new(move |request| state.lock().unwrap().handle_request(request));
        let scene =
            recipe("github-pull-request", &[("GITHUB_API", &server.url), ("GITHUB_TOKEN", "the-secret-key")]);
        // The added pause keeps the task open, so that a test can roll it back.
        scene
            .write("flow.yaml", scene.read("flow.yaml").replace("\noutput:", "\n  - pause: review\noutput:"));
        let result = scene.run(r#"--input '{"owner": "o", "repo": "r", "branch": "fix/typo", "sha": "abc", "base": "main", "title": "Fix"}'"#);
        Self { scene, result, repository }
    }

    #[track_caller]
    fn assert_repository(&self, has_branch: bool, pull_states: &[&str]) {
        let repository = self.repository.lock().unwrap();
        let states: Vec<&str> = repository.pulls.iter().map(|pull| pull["state"].as_str().unwrap()).collect();
        assert_eq!(
            (repository.branches.contains(BRANCH), &states[..]),
            (has_branch, pull_states),
            "{:?}",
            self.result
        );
    }
}

#[test]
fn github_rate_limits_are_retried_and_a_rollback_undoes_both_writes() {
    let limit = || reply(403, json!({ "message": "API rate limit exceeded" }));
    let exhausted = limit().header("x-ratelimit-remaining", 0).header("x-ratelimit-reset", 1);
    let faults = vec![
        ("POST git/refs", GitHubFault::Respond(exhausted)),
        ("POST pulls", GitHubFault::Respond(limit().header("retry-after", 0))),
    ];
    let run = PullRequestRun::start(Repository::default(), faults);
    run.result.asks("pause");
    run.assert_repository(true, &["open"]);
    run.scene.json("cancel t").ended("cancelled");
    run.assert_repository(false, &["closed"]);
}

#[test]
fn github_branch_of_someone_else_is_never_adopted_or_deleted() {
    let no_commits = || ("POST pulls", GitHubFault::Respond(build_validation_error("No commits")));
    let lost = ("POST git/refs", GitHubFault::LoseResponse(|_| ()));
    for (faults, case_kind) in
        [(vec![no_commits()], "failure"), (vec![lost, no_commits()], "unknown_outcome")]
    {
        let run = PullRequestRun::start(
            Repository { branches: [BRANCH.into()].into(), ..Repository::default() },
            faults,
        );
        run.result.asks(case_kind);
        run.scene.json("cancel t");
        run.assert_repository(true, &[]);
    }
}

#[test]
fn github_check_finds_its_own_pull_request_even_if_closed_and_no_other() {
    let close: fn(&mut Repository) = |repository| repository.pulls[0]["state"] = "closed".into();
    let run =
        PullRequestRun::start(Repository::default(), vec![("POST pulls", GitHubFault::LoseResponse(close))]);
    run.result.asks("pause");
    run.assert_repository(true, &["closed"]);

    for (state, fault) in
        [("open", GitHubFault::LoseResponse(|_| ())), ("closed", GitHubFault::Respond(reply(502, "")))]
    {
        let mut repository = Repository::default();
        repository.add_pull(state, &Value::Null);
        let run = PullRequestRun::start(repository, vec![("POST pulls", fault)]);
        run.result.asks("unknown_outcome");
        run.scene.json("cancel t");
        run.assert_repository(true, &[state]);
    }
}

#[test]
fn github_404_is_neither_a_rejection_nor_proof_of_deletion() {
    let no_access = GitHubFault::Respond(reply(404, json!({ "message": "Not Found" })));
    let run = PullRequestRun::start(Repository::default(), vec![("POST pulls", no_access)]);
    run.result.asks("failure");
    run.assert_repository(true, &[]);

    let faults = vec![
        ("DELETE", GitHubFault::Respond(reply(502, ""))),
        ("POST pulls", GitHubFault::Respond(build_validation_error("No commits"))),
    ];
    let no_access = ("GET", GitHubFault::Respond(reply(404, json!({ "message": "Not Found" }))));
    let run = PullRequestRun::start(Repository::default(), faults.into_iter().chain([no_access]).collect());
    assert_eq!((run.result.exits(3).steps("undone").len(), run.result.steps("unknown").len()), (0, 1));
    run.assert_repository(true, &[]);
}

#[test]
fn github_branch_deletion_is_confirmed_by_its_check_and_never_repeated() {
    let delete_with = |change| {
        let no_commits = GitHubFault::Respond(build_validation_error("No commits"));
        let repository = Repository { branches: [format!("{BRANCH}-2")].into(), ..Repository::default() };
        PullRequestRun::start(
            repository,
            vec![("POST pulls", no_commits), ("DELETE", GitHubFault::LoseResponse(change))],
        )
    };
    let run = delete_with(|_| ());
    run.result.ended("failed");
    run.assert_repository(false, &[]);
    let run = delete_with(|repository| repository.branches.extend([BRANCH.into()]));
    run.result.exits(3);
    run.assert_repository(true, &[]);
}

#[test]
fn github_rollback_stops_at_a_merged_pull_request() {
    let run = PullRequestRun::start(Repository::default(), vec![]);
    run.repository.lock().unwrap().pulls[0]["merged"] = true.into();
    run.scene.json("cancel t").exits(3);
    run.assert_repository(true, &["closed"]);
}
