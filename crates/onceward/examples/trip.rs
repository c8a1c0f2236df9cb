//! A trip whose hotel fails is rolled back, and so is one that is cancelled halfway.
#![allow(clippy::print_stdout)]

use std::sync::mpsc::{Sender, channel};

use onceward::{Action, ActionError, Error, Flow, Report, Runtime};

/// Stands in for a booking service, which tells `ledger` what it does.
fn booking(what: &'static str, ledger: &Sender<String>) -> Action<String, String> {
    let (books, cancels) = (ledger.clone(), ledger.clone());
    Action::new(format!("book_{what}"), async move |_call, city: String| {
        if (what, city.as_str()) == ("hotel", "Atlantis") {
            return Err(ActionError::rejected("no rooms in Atlantis"));
        }
        books.send(format!("booked {what} in {city}"))?;
        Ok(format!("{what} in {city}"))
    })
    .undo(async move |_call, _city, booking| Ok(cancels.send(format!("cancelled {booking}"))?))
}

/// Three bookings that can be undone, and a message that cannot and so needs approval.
pub fn flow(ledger: &Sender<String>) -> Flow<String, ()> {
    let mail = ledger.clone();
    let send =
        Action::new(
            "send_itinerary",
            async move |_call, text: String| Ok(mail.send(format!("sent {text}"))?),
        );
    let actions = (booking("train", ledger), booking("taxi", ledger), booking("hotel", ledger), send);
    Flow::new("trip", actions, async |mut cx, (train, taxi, hotel, send), city: String| {
        let train = cx.call(&train, city.clone()).await?;
        cx.call(&taxi, city.clone()).await?;
        let hotel = cx.call(&hotel, city).await?;
        cx.call(&send, format!("{train}, {hotel}")).await
    })
    .plan(["book_train", "book_taxi", "book_hotel", "send_itinerary"])
}

/// Takes both trips, and gives their reports with the services' ledger.
pub async fn story(store: &std::path::Path) -> Result<([Report; 2], Vec<String>), Error> {
    let (ledger, entries) = channel();
    let trip = flow(&ledger);
    let runtime = Runtime::builder().flow(&trip).open(store).await?;

    let failed = runtime.start(&trip, "Atlantis".into()).await?.settled().await?;

    let task = runtime.start(&trip, "Oslo".into()).await?;
    let waiting = task.settled().await?;
    task.cancel("traveller", Some(waiting.seq)).await?;
    let cancelled = task.settled().await?;

    runtime.shutdown().await?;
    Ok(([failed, cancelled], entries.try_iter().collect()))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ([failed, cancelled], ledger) = story(tempfile::tempdir()?.path()).await?;
    println!("{failed}\n\n{cancelled}\n\nthe services' ledger: {ledger:#?}");
    Ok(())
}
