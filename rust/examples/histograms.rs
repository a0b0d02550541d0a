//! Subscribes to frames of bytes, and publishes the histogram of each with the same identity.
//!
//! Usage: histograms RELAY_ADDRESS LISTEN_ADDRESS

use headrace::{
    ArrayType, Identity, Missing, Publisher, PublisherOptions, Subscriber, SubscriberOptions,
};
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
        let mut slot = publisher.borrow_frames(batch.frame_count(), None)?;
        for (frame, counts) in batch.frames().zip(slot.part_mut::<u32>(0)?.chunks_mut(256)) {
            counts.fill(0);
            for &value in frame.part(0)?.as_slice::<u8>()? {
                counts[usize::from(value)] += 1;
            }
            for lost in frame.missing() {
                println!(
                    "frame {} lacks {} bytes at {}",
                    frame.id(),
                    lost.size,
                    lost.offset
                );
            }
        }
        // Lost bytes read as 0, so the other counts of an incomplete frame are still of use.
        slot.set_identity(&Identity {
            missing: Missing::Handled,
            ..Identity::of(&batch)
        })?;
        publisher.publish(slot)?;
    }
    Ok(publisher.close(None)?)
}
