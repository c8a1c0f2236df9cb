//! `onceward verify`: checking a whole store, and rebuilding sled.

use onceward::Plain;
use onceward::store::{SledStore, Store, StoreError, Verification};

use crate::args::Global;
use crate::exit::{Ended, Exit, Failure};
use crate::look::look;
use crate::print;
use crate::session::{IfMissing, url};

async fn while_in_use(global: &Global) -> Result<Verification, Failure> {
    let mut found = Verification::default();
    look(global, IfMissing::Refuse, async |runtime| Ok(runtime.verify().await.map(|copy| found = copy)?))
        .await?;
    Ok(found)
}

async fn in_folder(global: &Global, rebuild: bool) -> Result<Verification, Failure> {
    if rebuild {
        match SledStore::rebuild(&global.store) {
            // The verification below lists this damage.
            Err(StoreError::Damaged { .. }) => {
                print::remark("note: sled was not rebuilt, because that would lose data")
            }
            store => store?.close().await?,
        }
    }
    match SledStore::verify(&global.store) {
        Err(StoreError::InUse(_)) => while_in_use(global).await,
        found => Ok(found?),
    }
}

pub async fn verify(global: &Global, rebuild: bool) -> Ended {
    let found = match url(&global.store) {
        Some(_) if rebuild => return Err(Failure::Other("--rebuild is for a store in a folder".into())),
        Some(_) => while_in_use(global).await?,
        None => in_folder(global, rebuild).await?,
    };
    if global.json {
        print::json(&found)?;
    } else {
        let verdict = if found.damage.is_empty() { "sound" } else { "damaged" };
        print::text(format_args!("the store is {verdict}: {} tasks, {} events", found.tasks, found.events))?;
        for damage in &found.damage {
            let tasks: Vec<&str> = damage.tasks.iter().map(|task| task.as_str()).collect();
            let tasks = if tasks.is_empty() { "none that can be named".into() } else { tasks.join(", ") };
            let cure = if damage.rebuild_mends {
                global.command(&["verify", "--rebuild"])
            } else if url(&global.store).is_some() {
                "restore a backup".into()
            } else {
                global.command(&["repair", "--to", "DIR"])
            };
            let what = format!("{}: {}", damage.path.display(), damage.problem);
            print::text(format_args!(
                "\n{}\n  tasks affected: {}\n  to mend: {cure}",
                Plain(&what),
                Plain(&tasks)
            ))?;
        }
    }
    Ok(Exit::unless(!found.damage.is_empty()))
}
