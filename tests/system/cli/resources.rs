//! Memory and descriptors.

use std::io;

use nix::errno::Errno;
use onceward::FaultKind;
use onceward_flow::classify_spawn_error;

use crate::support::scene::Scene;
use crate::support::server::{Server, reply};

#[test]
fn a_program_that_cannot_start_for_lack_of_resources_is_retried() {
    let classify = |errno: Errno| classify_spawn_error(&io::Error::from(errno));
    assert_eq!(
        [Errno::EMFILE, Errno::ENFILE, Errno::ENOMEM, Errno::EAGAIN].map(classify),
        [FaultKind::Transient; 4]
    );
    assert_eq!([Errno::ENOENT, Errno::EACCES].map(classify), [FaultKind::Rejected; 2]);
}

/// The host's peak resident size in bytes, after a flow has fetched `body`, read it and sent it on.
fn measure_peak_memory(body: String) -> usize {
    let flow = r#"name: large
actions:
  fetch: {effect: read, http: {method: GET, url: '${API}'}, expect: output | length > 0}
  store: {effect: read, http: {url: '${API}'}, output: null}
  measure: {effect: read, command: [sh, -c, "awk '/VmHWM/ { print $2 }' /proc/$PPID/status"]}
steps:
  - do: fetch
  - {do: store, with: {all: '{{ steps.fetch }}', last: '{{ steps.fetch[-1] }}'}}
  - do: measure
output: '{{ steps.measure }}'"#;
    let server = Server::scripted([reply(200, &body)]);
    let report = Scene::with_flow(flow, &[("API", &server.url)]).on_disk().run("").ended("completed");
    assert!(server.seen()[1].body.contains(&body));
    report["output"].as_u64().unwrap() as usize * 1024
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_array_takes_at_most_20_times_its_size() {
    let baseline = measure_peak_memory("[1]".into());
    for element in ["1,", r#"{"a":1},"#] {
        let body = format!("[{}1]", element.repeat((2 << 20) / element.len()));
        let (size, growth) = (body.len(), measure_peak_memory(body).saturating_sub(baseline));
        assert!(growth <= 20 * size, "{growth} bytes for {size} bytes of `{element}`");
    }
}
