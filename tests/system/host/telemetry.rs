//! Metrics and OpenTelemetry, with the libraries' own adapters and no glue of ours.

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use onceward::{Action, Flow, Runtime};
use onceward_testkit::{At, Fault};
use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use tracing_subscriber::layer::SubscriberExt;

use crate::support::sim::yaml;

fn run() {
    yaml("[do: a, {subflow: s, steps: [do: b]}]").inject(At::attempt("s/b", 1), Fault::Rejected).play();
}

#[test]
fn a_recorder_sees_attempts_faults_and_undos() {
    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, run);
    let all = recorder.snapshotter().snapshot().into_vec();
    let count = |name| all.iter().find(|(key, ..)| key.key().name() == name).map(|(.., value)| value);
    let names = ["onceward_attempts_total", "onceward_attempt_faults_total", "onceward_undone_total"];
    assert_eq!(names.map(count), [3, 1, 1].map(DebugValue::Counter).each_ref().map(Some));
}

#[test]
fn a_tasks_calls_export_as_one_trace() {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    // A second subscriber keeps tracing from caching, on another test's thread, that nobody listens.
    let _other = tracing::Dispatch::new(tracing_subscriber::registry());
    tracing::subscriber::with_default(
        tracing_subscriber::registry()
            .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test"))),
        run,
    );
    let spans = exporter.get_finished_spans().unwrap();
    let [task, failed] = ["task", "b"].map(|name| spans.iter().find(|span| span.name == name).unwrap());
    assert!(
        failed.parent_span_id == task.span_context.span_id() && matches!(failed.status, Status::Error { .. })
    );
    assert!(
        failed.attributes.iter().any(|pair| (pair.key.as_str(), &*pair.value.as_str()) == ("subflow", "s"))
    );
}

#[test]
fn a_task_counts_as_active_from_its_start() {
    let recorder = DebuggingRecorder::new();
    let wait = Action::new("wait", async |_, (): ()| std::future::pending::<Result<(), _>>().await).read();
    let flow = Flow::new("f", wait, async |mut cx, wait, ()| cx.call(&wait, ()).await);
    metrics::with_local_recorder(&recorder, || {
        super::in_virtual_time(async |site| {
            let runtime = site.open(Runtime::builder().flow(&flow)).await;
            for _ in 0..3 {
                runtime.start(&flow, ()).await.unwrap();
            }
            let all = recorder.snapshotter().snapshot().into_vec();
            let active = all.iter().find(|(key, ..)| key.key().name() == "onceward_tasks_active");
            assert_eq!(active.map(|(.., value)| value), Some(&DebugValue::Gauge(3.0.into())));
        })
    });
}
