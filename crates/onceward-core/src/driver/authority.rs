//! Rules 10 to 12: what an attempt may be made under.

use super::Driver;
use crate::grant::Spent;
use crate::ladder::Role;
use crate::task::{GrantState, StepId};
use crate::{Authority, Autonomy, Json, Pool};

impl Driver {
    /// What the step's next attempt has to consume, if anything, or why it may not be made.
    pub(super) fn authority(&self, id: StepId) -> Result<Option<Authority>, String> {
        let step = &self.task.steps[id];
        let (Some(terms), Some(args), Role::Step) = (step.terms(), &step.args, step.role()) else {
            return Ok(None);
        };
        let approval = step.approval.filter(|approval| self.now <= approval.lapses);
        if let Some(approval) = approval.filter(|approval| !approval.spent) {
            return Ok(Some(Authority::Decision(approval.case)));
        }
        let technical_retry = match step.authority {
            Some(Authority::Grant(number)) => {
                self.task.grants.get(number).is_some_and(|state| self.invalid(state, args).is_none())
            }
            Some(Authority::Decision(case)) => approval.is_some_and(|approval| approval.case == case),
            None => false,
        };
        if !self.needs_grant(id) || technical_retry {
            return Ok(None);
        }
        if let Some(why) = step.guard.as_ref().and_then(|guard| guard.asks.as_ref()) {
            return Err(format!("{} needs approval: {why}", step.path));
        }
        let grants =
            || self.task.grants.iter().enumerate().filter(|(_, state)| state.grant.action == terms.action);
        let is_foreign = step
            .guard
            .as_ref()
            .is_some_and(|guard| !self.task.baseline.values().any(|value| *value == guard.settings));
        let foreign = is_foreign.then_some("its grant is for other settings or credentials");
        let lack =
            |state| foreign.or_else(|| self.invalid(state, args)).or_else(|| self.exhausted(state, args));
        if let Some((number, _)) =
            grants().filter(|(_, state)| lack(state).is_none()).min_by_key(|(_, state)| state.expires)
        {
            return Ok(Some(Authority::Grant(number)));
        }
        let lack = match (grants().next_back(), step.approval) {
            (_, Some(approval)) if self.now > approval.lapses => "its approval has lapsed",
            (Some((_, state)), _) => lack(state).unwrap_or_default(),
            (None, Some(_)) => "its approval is spent",
            (None, None) => "it has no grant",
        };
        Err(format!("{} needs approval: {lack}", step.path))
    }

    pub(super) fn needs_grant(&self, id: StepId) -> bool {
        let step = &self.task.steps[id];
        let is_narrowed = (step.is_write() && self.task.autonomy < Autonomy::Autonomous)
            || step.guard.as_ref().is_some_and(|guard| guard.asks.is_some());
        step.role() == Role::Step && step.terms().is_some_and(|terms| terms.needs_grant || is_narrowed)
    }

    /// What a pool has spent, as last read; nothing if it is revoked.
    fn pooled(&self, pool: &Pool) -> Option<Spent> {
        self.task
            .shared
            .get(&Pool::key(&pool.name))
            .map_or(Some(Spent::default()), |text| serde_json::from_str(text).ok())
    }

    /// Why a grant does not hold for these arguments now, whatever is left of it.
    fn invalid(&self, state: &GrantState, args: &Json) -> Option<&'static str> {
        if state.revoked || state.grant.pool.as_ref().is_some_and(|pool| self.pooled(pool).is_none()) {
            Some("its grant was revoked")
        } else if self.now >= state.expires {
            Some("its grant has expired")
        } else {
            (!state.grant.admits(args)).then_some("its grant is for other arguments")
        }
    }

    fn exhausted(&self, state: &GrantState, args: &Json) -> Option<&'static str> {
        let (grant, cost) = (&state.grant, state.grant.cost(args)?);
        let own = (state.spent, grant.uses, grant.budget.as_ref().map(|budget| budget.millionths));
        let pooled =
            grant.pool.as_ref().and_then(|pool| Some((self.pooled(pool)?, pool.uses, pool.millionths)));
        [own].into_iter().chain(pooled).find_map(|(spent, uses, budget)| match spent.plus(cost) {
            _ if spent.uses >= uses => Some("its grant is spent"),
            after => budget
                .is_some_and(|budget| after.millionths > budget)
                .then_some("it would go over its grant's budget"),
        })
    }

    /// The key and new value of the pool, if any, that consuming `authority` spends from.
    pub(super) fn pool_after(&self, id: StepId, authority: Authority) -> Option<(String, Option<String>)> {
        let Authority::Grant(number) = authority else { return None };
        let grant = &self.task.grants.get(number)?.grant;
        let (pool, cost) = (grant.pool.as_ref()?, grant.cost(self.task.steps[id].args.as_ref()?)?);
        Some((Pool::key(&pool.name), serde_json::to_string(&self.pooled(pool)?.plus(cost)).ok()))
    }
}
