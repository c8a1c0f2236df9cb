//! Taking what is asked of a task. Whatever can refuse a request comes before anything is recorded.

use std::sync::Arc;

use actix::{Context, Handler};
use onceward_core::driver::{ChildOrder, Command, Driver, Input, Pace};
use onceward_core::{Grant, HostContext, Start, Verdict, Wish};
use uuid::Uuid;

use super::TaskActor;
use super::commit::Then;
use crate::actors::{AboutCall, Begin, Orders, Outset, Parent, Reply, Request, When, notices};
use crate::flow::Program;
use crate::runtime::Restoration;
use crate::{Error, lock};

/// How many tasks may be above a child.
const MAX_DEPTH: u8 = 32;

notices!(Request);

impl Handler<Request> for TaskActor {
    type Result = ();

    fn handle(&mut self, request: Request, ctx: &mut Context<Self>) {
        self.requests += 1;
        // Only a request changes what a client is made of.
        self.client.take_if(|_| !matches!(request, Request::Look { when: When::Now | When::Settled, .. }));
        let now = self.shared.clock.now();
        // A timer does not prolong an actor's stay.
        if !matches!(request, Request::Wake) || self.requests == 1 {
            self.asked_at = now;
        }
        match (request, &self.driver) {
            (request, _) if let Some(owner) = self.owner => {
                drop(tokio::task::spawn_local(self.shared.clone().forward(owner, self.id.clone(), request)))
            }
            // Looking needs no code and no key, so it is left to the store.
            (Request::Look { when: When::Now, reply }, Err(_)) => drop(reply.send(Ok(None))),
            (Request::Begin { begin, drive, reply }, Ok(_) | Err(Error::NoSuchTask(_))) => {
                let result = self.begin(*begin, drive);
                self.acknowledge(reply, result);
            }
            (Request::Child { order, parent, reply }, Ok(_) | Err(Error::NoSuchTask(_))) => {
                match self.obey(*order, parent) {
                    Ok(()) => self.waiters.parents.push(reply),
                    Err(error) => drop(reply.send(Err(error))),
                }
            }
            (request, Err(error)) => request.refuse(&self.id, error.clone()),
            (Request::Command { orders, reply }, _) => {
                let result = self.command(orders);
                self.acknowledge(reply, result);
            }
            (Request::Call { about, reply }, _) => match self.about_call(*about) {
                Ok((call, begins)) => self.waiters.callers.push((call, begins, reply)),
                Err(error) => self.journal.then(Then::answer(reply, Err(error))),
            },
            (Request::Look { when: When::Now, reply }, _) => self.waiters.lookers.push(reply),
            (Request::Look { when, reply }, _) => {
                // A task that cannot be driven here is settled as it stands.
                let _ = self.wake(when == When::Woken);
                self.waiters.watchers.push(reply);
            }
            (Request::Wake, _) => {
                self.wake(true).unwrap_or_else(|error| Request::Wake.refuse(&self.id, error))
            }
        }
        if let Ok(driver) = &mut self.driver {
            driver.give_up_on_orphans(now, crate::carrier::is_gone);
        }
        if self.has_unlearned_secrets() { self.relearn_secrets(ctx) } else { self.advance(now, ctx) }
    }
}

impl TaskActor {
    fn acknowledge(&mut self, reply: Reply<()>, result: Result<(), Error>) {
        if self.driver.is_ok() {
            self.journal.then(Then::answer(reply, result))
        } else {
            drop(reply.send(result))
        }
    }

    /// Gives the call's id, and whether the caller would carry it out.
    fn about_call(
        &mut self,
        AboutCall { call, proposal, mut commands, mut begins }: AboutCall,
    ) -> Result<(String, bool), Error> {
        if let Some((action, args)) = proposal {
            let command = self.program()?.proposal(&call, &action, args, None)?;
            begins = matches!(&command, Command::Propose(_, ask) if ask.handling.external);
            commands.push(command);
        }
        self.command(Orders { commands, drive: true }).map(|()| (call, begins))
    }

    fn wake(&mut self, drive: bool) -> Result<(), Error> {
        let Ok(driver) = &mut self.driver else { return Ok(()) };
        driver.input(self.shared.clock.now(), Input::ChildMoved);
        if drive && driver.pace() == Pace::Recording {
            self.command(Orders { commands: Vec::new(), drive })
        } else {
            Ok(())
        }
    }

    fn begin(&mut self, begin: Begin, drive: bool) -> Result<(), Error> {
        let Begin {
            program,
            outset: Outset { input, grants, autonomy, context, named },
            flow_context,
            parent,
            nonce,
            span,
        } = begin;
        let now = self.shared.clock.now();
        self.span = tracing::info_span!(parent: &span, "task", task = %self.id, flow = program.name);
        if let Ok(driver) = &self.driver {
            let start = driver.task().start();
            let differences = [(start.flow != program.name, "flow"), (start.input != input, "input")];
            if let Some((_, what)) = differences.into_iter().find(|(differs, _)| *differs) {
                return Err(Error::Exists { task: self.id.clone(), what });
            }
            return self.command(Orders {
                commands: vec![
                    Command::Narrow(autonomy),
                    Command::Context(context),
                    Command::DeclareSecrets(program.secrets.clone()),
                ],
                drive,
            });
        }
        let (parent, depth, inherited) = parent
            .map_or((None, 0, Vec::new()), |parent| (Some(parent.task), parent.depth + 1, parent.secrets));
        let secrets: Vec<String> = program.secrets.iter().cloned().chain(inherited).collect();
        self.require_secret_key(&program.name, &secrets)?;
        if depth > MAX_DEPTH {
            return Err(Error::Flow(format!("child tasks nest no deeper than {MAX_DEPTH}")));
        }
        let seeded =
            self.shared.seed.map(|seed| Uuid::new_v5(&Uuid::from_u128(seed), self.id.as_str().as_bytes()));
        let start = Start {
            task: self.id.clone(),
            flow: program.name.clone(),
            input,
            definition: program.definition.clone(),
            nonce: seeded.unwrap_or(nonce),
            autonomy: autonomy.min(program.autonomy),
            context: self.shared.context.clone().into_iter().chain(context).chain(flow_context?).collect(),
            resume_within_ms: program.resume_within_ms,
            plan: program.plan.clone(),
            decide_within_ms: program.decide_within_ms,
            secrets,
            open: program.is_open,
            named,
            parent,
            depth,
        };
        let mut driver = Box::new(Driver::start(now, start));
        driver.set_digest_key(self.shared.salt);
        grants.into_iter().try_for_each(|grant| driver.command(now, Command::Grant(grant)))?;
        (self.driver, self.program) = (Ok(driver), Some(program));
        self.drive(drive);
        Ok(())
    }

    fn obey(&mut self, order: ChildOrder, parent: Parent) -> Result<(), Error> {
        let ChildOrder { flow, input, grants, revoked, autonomy, context, wish, .. } = order;
        let inherited_secrets = Command::DeclareSecrets(parent.secrets.clone());
        if self.driver.is_err() {
            let program = self.shared.flows.get(&flow).cloned().ok_or(Error::NoCode(flow))?;
            let outset = Outset { input, grants, autonomy, context, named: false };
            self.begin(
                Begin {
                    flow_context: program.context(self.shared.salt),
                    program,
                    outset,
                    parent: Some(parent),
                    nonce: Uuid::new_v4(),
                    span: tracing::Span::none(),
                },
                false,
            )?;
        }
        let task = self.driver.as_ref().map_err(Error::clone)?.task();
        let revoked = revoked.into_iter().filter(|action| task.has_grant(action) && !task.is_finished());
        let revocations = revoked.map(|action| Command::Revoke { action, by: "its parent task".into() });
        self.command(Orders {
            commands: revocations
                .chain([Command::Narrow(autonomy), Command::Obey(wish), inherited_secrets])
                .collect(),
            drive: true,
        })
    }

    /// Takes commands and then the host's context, and drives the task if it is to be driven.
    fn command(&mut self, Orders { mut commands, mut drive }: Orders) -> Result<(), Error> {
        let start = self.driver.as_ref().map_err(Error::clone)?.task().start();
        let deployed = self.shared.flows.get(&start.flow).filter(|flow| !flow.secrets.is_empty());
        commands.extend(deployed.map(|flow| Command::DeclareSecrets(flow.secrets.clone())));
        commands.iter().try_for_each(|command| self.validate(command))?;
        let may_revive = |command: &Command| {
            matches!(
                command,
                Command::Retry { .. }
                    | Command::LateResult { .. }
                    | Command::Report(..)
                    | Command::Obey(_)
                    | Command::Decide(..)
            )
        };
        drive &= commands.iter().any(may_revive)
            || self.driver.as_ref().is_ok_and(|driver| !driver.task().is_finished());
        let migrated = commands.iter().find_map(|command| {
            if let Command::Migrate { definition, .. } = command { Some(definition) } else { None }
        });
        let migrated = migrated.map(|definition| self.shared.program("", Some(definition))).transpose()?;
        let flow_context = match drive
            .then(|| migrated.clone().map_or_else(|| self.program(), Ok)?.context(self.shared.salt))
        {
            // An emergency stop needs neither the flow's code nor its credentials.
            Some(Err(_))
                if commands.iter().any(|command| {
                    matches!(command, Command::Stop { .. } | Command::Obey(Wish::Abandon))
                }) =>
            {
                None
            }
            // It is recorded here, and a host that has the code takes the task up.
            Some(Err(Error::NoCode(_))) if self.shared.store.sharing().is_some() => None,
            read => read.transpose()?,
        };
        let (now, driver) = (self.shared.clock.now(), self.driver.as_mut().map_err(|error| error.clone())?);
        if let Some(Restoration { time, reason }) = &self.shared.restoration
            && driver.task().updated() < *time
        {
            driver.command(
                now,
                Command::Halt(format!("{reason}, so this task may have done more than its log shows")),
            )?;
            driver.withdraw_moot_cases();
        }
        let mut context: HostContext = self.shared.context.clone();
        for command in commands {
            match command {
                Command::Context(own) => context.extend(own),
                command => driver.command(now, command)?,
            }
        }
        drive = flow_context.is_some();
        context.extend(flow_context.into_iter().flatten());
        driver.command(now, Command::Context(context))?;
        self.program = migrated.or(self.program.take());
        self.drive(drive);
        Ok(())
    }

    fn drive(&mut self, drive: bool) {
        self.descriptor_count = self.program.as_ref().map_or(0, |program| program.count_descriptors());
        let Some(driver) =
            self.driver.as_mut().ok().filter(|driver| drive && driver.pace() == Pace::Recording)
        else {
            return;
        };
        driver.allow(self.shared.allowance.borrow().clone());
        if self.shared.on_case.is_some()
            || self.program.as_ref().is_some_and(|program| program.on_case.is_some())
        {
            driver.announce_cases();
        }
        driver.set_pace(Pace::Driving);
        if self.span.is_none() {
            self.span =
                tracing::info_span!(parent: None, "task", task = %self.id, flow = driver.task().start().flow);
        }
        lock(&self.shared.roster).entry(self.id.clone()).or_default().driven = true;
    }

    fn program(&mut self) -> Result<Arc<Program>, Error> {
        let start = self.driver.as_ref().map_err(Error::clone)?.task().start();
        let program = self
            .program
            .clone()
            .map_or_else(|| self.shared.program(&start.flow, start.definition.as_ref()), Ok)?;
        Ok(self.program.insert(program).clone())
    }

    /// Holds a command against the flow's code, where this program has that.
    fn validate(&mut self, command: &Command) -> Result<(), Error> {
        if let (Command::DeclareSecrets(names), Ok(driver)) = (command, &self.driver) {
            return self.require_secret_key(&driver.task().start().flow, names);
        }
        if !matches!(command, Command::Grant(_) | Command::Revoke { .. } | Command::Decide(..)) {
            return Ok(());
        }
        let (Ok(program), Ok(driver)) = (self.program(), &self.driver) else { return Ok(()) };
        match command {
            Command::Grant(Grant { action, .. }) | Command::Revoke { action, .. } => {
                program.can_grant(action)
            }
            Command::Decide(case, Verdict { args, output, .. }) => {
                let Some((action, false)) = driver.task().case_action(*case) else { return Ok(()) };
                let Some(code) = program.actions.get(action) else { return Ok(()) };
                args.as_ref().map_or(Ok(()), code.takes_args).map_err(Error::value("arguments"))?;
                output.as_ref().map_or(Ok(()), code.takes_output).map_err(Error::value("output"))
            }
            _ => Ok(()),
        }
    }
}
