//! The commands that run a host: authority, brakes, retention and backups.

use std::path::Path;
use std::time::Duration;

use onceward::store::{SledStore, Store, transfer};
use onceward::{Grant, Plain};
use onceward_postgres::{PostgresStore, without_password};
use serde_json::{Value, json};

use crate::args::{Global, Permit};
use crate::drive::authorise;
use crate::exit::{Ended, Exit, Failure};
use crate::look::look;
use crate::print;
use crate::session::{IfMissing, url};

fn say(global: &Global, json: Value, text: String) -> std::io::Result<()> {
    if global.json { print::json(&json) } else { print::text(Plain(&text)) }
}

pub async fn grant(global: &Global, permit: &Permit) -> Ended {
    let mut grant = Grant::new(&permit.action).uses(permit.uses).ttl(permit.ttl).by(&permit.by.by);
    grant = permit.args.iter().cloned().fold(grant, Grant::only);
    grant = permit.at_most.iter().fold(grant, |grant, (field, most)| grant.at_most(field, *most));
    grant = permit.budget.iter().fold(grant, |grant, (field, total)| grant.budget(field, *total));
    grant = permit.shared.iter().fold(grant, Grant::shared);
    authorise(global, &permit.task, async |task| task.grant(grant).await).await
}

pub async fn revoke_shared(global: &Global, name: &str) -> Ended {
    look(global, IfMissing::Refuse, async |runtime| {
        runtime.revoke_shared(name).await?;
        Ok(say(
            global,
            json!({ "revoked": name }),
            format!("no grant that is shared as {name} holds any more"),
        )?)
    })
    .await
}

pub async fn brake(global: &Global, action: Option<&str>, on: bool) -> Ended {
    look(global, IfMissing::Refuse, async |runtime| {
        let brakes = if on { runtime.brake(action).await } else { runtime.release(action).await }?;
        let braked: Vec<&str> = brakes
            .all
            .then_some("the whole host")
            .into_iter()
            .chain(brakes.actions.iter().map(String::as_str))
            .collect();
        let text = if braked.is_empty() {
            "no brake is on".into()
        } else {
            format!("brakes are on for {}", braked.join(", "))
        };
        Ok(say(global, json!(brakes), text)?)
    })
    .await
}

pub async fn purge(global: &Global, age: Duration) -> Ended {
    look(global, IfMissing::Refuse, async |runtime| {
        let removed = runtime.purge(age).await?;
        Ok(say(global, json!({ "removed": removed }), format!("removed {removed} task(s)"))?)
    })
    .await
}

pub async fn back_up(global: &Global, folder: &Path) -> Ended {
    look(global, IfMissing::Refuse, async |runtime| {
        runtime.back_up(folder).await?;
        Ok(say(
            global,
            json!({ "backup": folder.to_string_lossy() }),
            format!("backed up to {}", folder.display()),
        )?)
    })
    .await
}

pub async fn move_to(global: &Global, to: &Path) -> Ended {
    let from: Box<dyn Store> = match url(&global.store) {
        Some(url) => Box::new(PostgresStore::open_existing(url).await?),
        None => Box::new(SledStore::open_existing(&global.store)?),
    };
    let moved = async {
        let into: Box<dyn Store> = match url(to) {
            Some(url) => Box::new(PostgresStore::open(url).await?),
            None => Box::new(SledStore::open(to)?),
        };
        let moved = transfer(&*from, &*into).await;
        into.close().await.and(moved)
    };
    let (moved, to) = (moved.await, without_password(&to.to_string_lossy()));
    let moved = from.close().await.and(moved)?;
    say(
        global,
        json!({ "moved": moved, "to": to }),
        format!("moved {moved} task(s) to {to}; the old store runs nothing any more"),
    )?;
    Ok(Exit::Done)
}

pub fn restore(global: &Global, folder: &Path) -> Ended {
    if url(&global.store).is_some() {
        return Err(Failure::Other(
            "restore into a folder, and then `move` that; a dump is restored with pg_restore".into(),
        ));
    }
    SledStore::restore(folder, &global.store)?;
    let text = format!(
        "restored, with the host's brake on and each unfinished task stopped; find out what happened since the backup, then: {}",
        global.command(&["release"])
    );
    say(global, json!({ "restored": global.store.to_string_lossy() }), text)?;
    Ok(Exit::Done)
}
