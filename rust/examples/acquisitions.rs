//! Prints a relay's events, and the sum of each frame of bytes, whether or not it is compressed.
//!
//!     cargo run --example acquisitions 127.0.0.1:13341

use headrace::{Received, Result, Subscriber, SubscriberOptions};

fn main() -> Result<()> {
    let addresses: Vec<String> = std::env::args().skip(1).collect();
    let subscriber = Subscriber::new(&addresses, &SubscriberOptions::default())?;
    while let Some(received) = subscriber.recv_with_events(None)? {
        match received {
            Received::Event(event) => println!("{}", event.json),
            Received::Batch(batch) => {
                let acquisition = batch.acquisition()?.map_or(0, |start| start.acquisition_id);
                let (stages, compressed) = (batch.stages()?, batch.is_compressed());
                let values = batch.decompress::<u8>()?;
                for frame in values.chunks(values.len() / batch.frame_count()) {
                    let sum: u64 = frame.iter().map(|&value| u64::from(value)).sum();
                    println!(
                        r#"{{"sum": {sum}, "acquisition": {acquisition}, "compressed": {compressed}, "stages": {stages}}}"#
                    );
                }
            }
        }
    }
    Ok(())
}
