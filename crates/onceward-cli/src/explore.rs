//! `onceward explore`: every failure of a flow file, against a simulated world.

use indicatif::{ProgressBar, ProgressStyle};
use onceward::{CaseKind, Grant, Plain};
use onceward_flow::FlowFiles;
use onceward_testkit::Test;

use crate::args::{Explore, Global};
use crate::exit::{Ended, Exit, Failure};
use crate::print;

pub fn explore(global: &Global, explore: &Explore) -> Ended {
    let test = Test::of_file(FlowFiles::new().read(&explore.flow)?, explore.input.clone());
    let grants = explore.grant.iter().map(|(action, uses)| Grant::new(action).uses(*uses));
    let test = grants.fold(test.map_err(|why| Failure::Other(why.into()))?, Test::grant);
    let without_faults = test.try_play().map_err(Failure::Other)?;
    if let Some(case) = without_faults.cases.iter().find(|case| case.kind == CaseKind::Failure) {
        let hint = "if that is for a made-up value, give --input, or `examples` of the action's output";
        print::remark(format_args!(
            "note: the flow stops even with no fault ({}); {hint}",
            Plain(&case.reason)
        ));
    }

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} schedules")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = if global.quiet { ProgressBar::hidden() } else { ProgressBar::new(1).with_style(style) };
    let explorer = test.explore().depth(explore.depth.into()).sample(explore.samples as usize, explore.seed);
    let found = explorer
        .progress(|done, known| {
            bar.set_length(known as u64);
            bar.set_position(done as u64);
        })
        .run();
    bar.finish_and_clear();
    global.show(&found)?;
    Ok(Exit::unless(!found.violations.is_empty()))
}
