//! Subscribes to frames of bytes, and publishes the histogram of each under the same id.
//!
//! Usage: histograms RELAY_ADDRESS LISTEN_ADDRESS

use headrace::{ArrayType, Publisher, PublisherOptions, Subscriber, SubscriberOptions};
use std::{env, error::Error};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, relay, listen] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: histograms RELAY_ADDRESS LISTEN_ADDRESS".into());
    };
    let options = PublisherOptions {
        frame: Some(ArrayType::of::<u32>(&[256])),
        ..Default::default()
    };
    let publisher = Publisher::new(Some(listen), &options)?;
    eprintln!("listening on {}", publisher.address()?);
    publisher.wait_for_consumers(1, None)?;

    let subscriber = Subscriber::new(&[relay], &SubscriberOptions::default())?;
    while let Some(batch) = subscriber.recv(None)? {
        for frame in batch.frames() {
            let mut slot = publisher.borrow_frames(1, None)?;
            let counts = slot.part_mut::<u32>(0)?;
            counts.fill(0);
            for &value in frame.part(0)?.as_slice::<u8>()? {
                counts[usize::from(value)] += 1;
            }
            publisher.set_next_id(frame.id())?;
            publisher.publish(slot)?;
            for lost in frame.missing() {
                println!(
                    "frame {} lacks {} bytes at {}",
                    frame.id(),
                    lost.size,
                    lost.offset
                );
            }
        }
    }
    Ok(publisher.close(None)?)
}
