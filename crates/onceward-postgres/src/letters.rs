//! Requests between hosts. They go through a table, so that no host has to reach another.

use std::collections::HashSet;
use std::time::Duration;

use onceward::store::{Delivery, Epoch, StoreError};
use tokio_postgres::types::Type;

use crate::connection::{Trouble, column};
use crate::store::Inner;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

impl Inner {
    pub async fn send(&self, to: Epoch, letter: Vec<u8>) -> Result<Delivery, StoreError> {
        let (to, rows) = (to as i64, self.reads.query("SELECT nextval('@.letter_numbers')", &[]).await?);
        let number: i64 = column(rows.first(), 0)?;
        // A restart empties the table, so sending it again could have it acted on twice.
        let post = "INSERT INTO @.letters (number, recipient, letter) VALUES ($1, $2, $3)";
        let params = [(&number as _, Type::INT8), (&to as _, Type::INT8), (&letter as _, Type::BYTEA)];
        if let Err(lasting @ Trouble::Lasting(_)) =
            self.reads.query_once(post, &params, self.reads.settings.lease).await
        {
            return Err(lasting.into());
        }
        let collect = "WITH collected AS (
                DELETE FROM @.letters WHERE number = $1 AND (answer IS NOT NULL OR NOT EXISTS (SELECT FROM @.hosts WHERE epoch = $2))
                RETURNING answer, is_read
            ) SELECT (SELECT answer FROM collected), (SELECT is_read FROM collected) FROM @.letters WHERE number = $1";
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
            let rows = self.reads.query(collect, &params[..2]).await?;
            let Some(row) = rows.first() else { return Ok(Delivery::Lost) };
            match (column(Some(row), 0)?, column(Some(row), 1)?) {
                (Some(answer), _) => return Ok(Delivery::Answered(answer)),
                (None, Some(is_read)) => return Ok(if is_read { Delivery::Lost } else { Delivery::Unread }),
                (None, None) => {}
            }
        }
    }

    /// A letter is known as read from when it is here, so that a lost reply loses none.
    pub async fn receive(&self) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        let mut seen = self.letters.lock().await;
        let sql = "UPDATE @.letters SET is_read = true WHERE recipient = $1 AND answer IS NULL AND number <> ALL ($2) RETURNING number, letter";
        let known: Vec<i64> = seen.iter().copied().collect();
        let rows = self.reads.query(sql, &[(&self.epoch(), Type::INT8), (&known, Type::INT8_ARRAY)]).await?;
        let read = |row| Ok((column::<i64>(Some(row), 0)? as u64, column(Some(row), 1)?));
        let letters: Vec<(u64, Vec<u8>)> = rows.iter().map(read).collect::<Result<_, StoreError>>()?;
        seen.extend(letters.iter().map(|(number, _)| *number as i64));
        Ok(letters)
    }

    pub async fn answer(&self, number: u64, answer: Vec<u8>) -> Result<(), StoreError> {
        let sql = "WITH unclaimed AS (DELETE FROM @.letters WHERE answer IS NOT NULL AND sent < now() - interval '1 hour')
            UPDATE @.letters SET answer = $2, letter = '', sent = now() WHERE number = $1";
        self.reads.query(sql, &[(&(number as i64), Type::INT8), (&answer, Type::BYTEA)]).await?;
        self.letters.lock().await.remove(&(number as i64));
        Ok(())
    }
}

/// The letters that are being worked on.
pub(crate) type Seen = tokio::sync::Mutex<HashSet<i64>>;
