//! What a runtime reads from its store, and sets there, when it opens.

use std::sync::Arc;

use onceward_core::Timestamp;
use onceward_core::driver::Brakes;
use uuid::Uuid;

use super::operate::{brakes_swap, change_key, stored_brakes};
use crate::clock::AnchoredClock;
use crate::store::{RESTORED, RESTORED_REASON, SALT, Store, Swap, refuse_if_moving};
use crate::{Clock, Error, SystemClock};

/// That the store may lack events which were once stored.
pub(crate) struct Restoration {
    /// When it was first opened afterwards.
    pub time: Timestamp,
    /// Why, as a clause.
    pub reason: String,
}

pub(super) struct StoredState {
    pub clock: Arc<dyn Clock>,
    /// The same clock, if it continues from the store.
    pub anchored_clock: Option<AnchoredClock>,
    pub brakes: Brakes,
    pub restoration: Option<Restoration>,
    pub salt: Uuid,
}

/// The builder's settings that decide what is read and set.
pub(super) struct OpenOptions {
    pub custom_clock: Option<Arc<dyn Clock>>,
    /// Whether another process holds the store, and runs its tasks.
    pub is_joining: bool,
    /// The salt to store if there is none, unless no flow needs one.
    pub new_salt: Option<Uuid>,
}

impl StoredState {
    pub async fn load(store: &Arc<dyn Store>, options: OpenOptions) -> Result<Self, Error> {
        refuse_if_moving(&**store).await?;
        let is_anchored = options.custom_clock.is_none() && !options.is_joining && store.sharing().is_none();
        let anchored_clock = if is_anchored { Some(AnchoredClock::open(store.clone()).await?) } else { None };
        let system_clock =
            anchored_clock.as_ref().map_or_else(SystemClock::default, AnchoredClock::get_clock);
        let clock = options.custom_clock.unwrap_or_else(|| Arc::new(system_clock));
        let restoration = load_restoration(&**store, clock.now()).await?;
        let (_, brakes) = stored_brakes(&**store).await?;
        if let Some(reason) = &brakes.reason {
            tracing::warn!("{reason}");
        }
        let salt = match options.new_salt {
            Some(new_salt) => load_salt(&**store, new_salt).await?,
            None => Uuid::nil(),
        };
        Ok(Self { clock, anchored_clock, brakes, restoration, salt })
    }
}

async fn load_salt(store: &dyn Store, new_salt: Uuid) -> Result<Uuid, Error> {
    let salt =
        change_key(store, SALT, |kept| kept.map_or_else(|| new_salt.to_string(), str::to_owned)).await?;
    salt.parse().map_err(Error::value("stored salt"))
}

/// A restored store opens with all brakes on, since it knows nothing of what was done, granted or taken after it was copied.
async fn load_restoration(store: &dyn Store, now: Timestamp) -> Result<Option<Restoration>, Error> {
    loop {
        let Some(stored_time) = store.get(RESTORED).await? else { return Ok(None) };
        let reason = store.get(RESTORED_REASON).await?;
        let reason = reason.unwrap_or_else(|| "the store was restored from a backup".into());
        if !stored_time.is_empty() {
            let time = stored_time
                .parse()
                .map(Timestamp::from_ms)
                .map_err(Error::value("stored time of the restore"))?;
            return Ok(Some(Restoration { time, reason }));
        }
        let (old, brakes) = stored_brakes(store).await?;
        let advice = format!(
            "{reason}, so it may lack writes that were made; the host's brake is on, and each unfinished task stops. \
             Check the services for those writes, decide the tasks' cases, and run `onceward release`"
        );
        let swaps = vec![
            brakes_swap(old, &Brakes { all: true, reason: Some(advice), ..brakes }),
            Swap { key: RESTORED.into(), old: Some(stored_time), new: Some(now.as_ms().to_string()) },
        ];
        match store.swap(swaps).await {
            // Another host that opens the store may have come first.
            Ok(()) | Err(crate::store::StoreError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
