//! What the declared plan adds to a report.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::{Entry, Place, Report};
use crate::task::{Course, Step};
use crate::{Autonomy, Ending, StepPath, Task};

impl Task {
    /// Rule 12: below `confirm`, only `prepare` shows a write's arguments, and it shows them whole.
    pub(super) fn pending_entry(&self, step: &Step, entry: Entry) -> Entry {
        match self.autonomy {
            Autonomy::Answer | Autonomy::Guide if step.is_write() => Entry { args: None, ..entry },
            Autonomy::Prepare => Entry { args: step.args.clone(), ..entry },
            _ => entry,
        }
    }

    /// Lists the planned calls that were not reached and not passed over.
    pub(super) fn list_plan(&self, report: &mut Report) {
        let reached = self.reached_in_plan();
        let completed = self.course == Course::Ended(Ending::Completed);
        for (place, planned) in self.start.plan.iter().enumerate() {
            let passed_over = planned.unless.iter().any(|places| {
                completed || (!places.is_empty() && reached.range(places.clone()).next().is_some())
            });
            if !reached.contains(&place) && !passed_over {
                let place = Place::from(&StepPath::default().child(&planned.path));
                report.not_run.push(Entry { place, write: planned.write, ..Entry::default() });
            }
        }
        if matches!(self.autonomy, Autonomy::Guide | Autonomy::Prepare) && self.called_off {
            report.to_do = report.not_run.iter().filter(|entry| entry.write).cloned().collect();
        }
    }

    /// A call that does not know its place in the plan takes the first free one of its name.
    fn reached_in_plan(&self) -> BTreeSet<usize> {
        let mut free: HashMap<&str, VecDeque<usize>> = HashMap::new();
        for (place, planned) in self.start.plan.iter().enumerate() {
            free.entry(&planned.path).or_default().push_back(place);
        }
        let calls = self.steps.iter().filter(|step| step.ask.intent.args().is_some() && !free.is_empty());
        let calls: Vec<&Step> = calls.collect();
        let mut by_name = |path: &StepPath| {
            let names: Vec<&str> = path.subflows().chain([path.name()]).collect();
            free.get_mut(names.join("/").as_str())?.pop_front()
        };
        calls.into_iter().filter_map(|step| step.ask.planned.or_else(|| by_name(&step.path))).collect()
    }
}
