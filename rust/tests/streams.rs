//! Real streams between a publisher and subscribers in one process.

use headrace::*;
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{fs::File, io::Read, os::fd::AsFd, thread};

const DEADLINE: Option<Duration> = Some(Duration::from_secs(50));
const NOW: Option<Duration> = Some(Duration::ZERO);

fn small() -> PublisherOptions {
    PublisherOptions {
        pool_bytes: 1 << 20,
        ..Default::default()
    }
}

fn join(publisher: &Publisher, options: &SubscriberOptions) -> Result<Subscriber> {
    let before = publisher.report("default")?.consumers as usize;
    let subscriber = Subscriber::new(&[publisher.invite()?], options)?;
    publisher.wait_for_consumers(before + 1, DEADLINE)?;
    Ok(subscriber)
}

fn pair() -> Result<(Publisher, Subscriber)> {
    let publisher = Publisher::new(None, &small())?;
    let subscriber = join(&publisher, &SubscriberOptions::default())?;
    Ok((publisher, subscriber))
}

fn take(subscriber: &Subscriber) -> Batch {
    subscriber.recv(DEADLINE).unwrap().unwrap()
}

#[track_caller]
fn assert_says<T: Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn every_type_arrives_and_outlives_both_ends() -> Result<()> {
    fn pass<T: Element + PartialEq + Debug>(
        ends: &(Publisher, Subscriber),
        value: T,
    ) -> Result<Batch> {
        let values = [value; 6];
        let parts = [
            Array::new::<T>(&[], &[0, 2])?,
            Array::new(&values, &[2, 3])?,
        ];
        let id = ends.0.send(&parts, r#"{"é": 1}"#)?;
        let batch = take(&ends.1);
        let frame = batch.frame(0)?;
        assert_eq!(
            (frame.id(), frame.part_count(), frame.meta()?),
            (id, 2, r#"{"é": 1}"#)
        );
        assert_eq!(frame.part(0)?.as_slice::<T>()?, []);
        assert_eq!(frame.part(1)?.as_slice::<T>()?, values);
        assert_eq!(frame.part(1)?.shape(), [2, 3]);
        assert!(frame.missing().is_empty() && frame.field("none").is_none());
        assert!(frame.received() > SystemTime::now() - Duration::from_secs(600));
        Ok(batch)
    }
    let ends = pair()?;
    macro_rules! pass_each {
        ($($value:expr),*) => { $(pass(&ends, $value)?;)* };
    }
    pass_each!(1u8, -1i8, 2u16, -2i16, 3u32, -3i32, 4u64, -4i64, 0.5f32, 0.25f64, true);
    pass_each!(Float16(0x3c00), BFloat16(0x3f80), [1f32, 2.]);
    let kept = pass(&ends, [3f64, 4.])?;
    drop(ends);
    assert_eq!(
        kept.frame(0)?.part(1)?.as_slice::<[f64; 2]>()?,
        [[3., 4.]; 6]
    );
    Ok(())
}

#[test]
fn threads_take_their_shards_from_a_listener_with_a_token() -> Result<()> {
    let (frame, token) = (Some(ArrayType::of::<u64>(&[2])), Some("sesame".to_owned()));
    let options = PublisherOptions {
        frame: frame.clone(),
        token: token.clone(),
        ..small()
    };
    let publisher = Publisher::new(Some("127.0.0.1:0"), &options)?;
    let consume = |index| -> Result<Vec<u64>> {
        let options = SubscriberOptions {
            group: "halves".into(),
            sharing: Sharing::ById {
                index,
                count: 2,
                run: 5,
            },
            copy: index == 1,
            token: token.clone(),
            ..Default::default()
        };
        let subscriber = Subscriber::new(&[publisher.address()?], &options)?;
        let mut ids = Vec::new();
        while let Some(batch) = subscriber.recv(DEADLINE)? {
            let expected: Vec<_> = batch
                .frames()
                .flat_map(|frame| [frame.id(), !frame.id()])
                .collect();
            assert_eq!(batch.as_slice::<u64>()?, expected);
            ids.extend(batch.frames().map(|frame| frame.id()));
        }
        let report = subscriber.report(0)?;
        assert_eq!((report.frames, report.bytes, report.gaps), (500, 8000, 0));
        assert!(report.ended && report.frame == frame && !report.transport.is_empty());
        Ok(ids)
    };
    thread::scope(|scope| {
        let shards = [0, 1].map(|index| (index, scope.spawn(move || consume(index))));
        publisher.wait_for_consumers(2, DEADLINE)?;
        for first in (0..1000).step_by(100) {
            let mut slot = publisher.borrow_frames(100, DEADLINE)?;
            for (id, frame) in (first..).zip(slot.part_mut::<u64>(0)?.chunks_mut(2)) {
                frame.copy_from_slice(&[id, !id]);
            }
            assert_eq!(publisher.publish(slot)?, first);
        }
        publisher.close(DEADLINE)?;
        for (index, shard) in shards {
            let expected: Vec<_> = (0..1000)
                .filter(|id| id / 5 % 2 == u64::from(index))
                .collect();
            assert_eq!(shard.join().unwrap()?, expected);
        }
        assert_eq!(publisher.report("halves")?.delivered, 1000);
        Ok(())
    })
}

#[test]
fn requests_get_their_replies() -> Result<()> {
    let (publisher, subscriber) = pair()?;
    publisher.expect_replies()?;
    assert_eq!(subscriber.address(0)?, "invitation");
    let mut first = publisher.request(&[Array::new(&[7u8], &[])?], "")?;
    let mut slot = publisher.borrow(&[], NOW)?;
    slot.set_meta(&["{}"])?;
    let mut ignored = slot.expect_reply()?;
    publisher.publish(slot)?;
    let plain = publisher.send(&[Array::new(&[9u8], &[])?], "")?;
    assert_eq!(first.wait(NOW).unwrap_err(), Error::Timeout);
    for _ in 0..3 {
        let batch = take(&subscriber);
        let frame = batch.frame(0)?;
        if frame.meta()?.is_empty() {
            frame.reply(&[frame.part(0)?], "", DEADLINE)?;
        }
    }
    assert_eq!(first.wait(DEADLINE)?.frame(0)?.part(0)?.as_bytes()?, [7]);
    assert!(matches!(ignored.wait(DEADLINE), Err(Error::Failed(_))));
    assert_eq!(
        publisher.recv_reply(DEADLINE)?.unwrap().frame(0)?.id(),
        plain
    );
    publisher.close(DEADLINE)?;
    assert!(publisher.recv_reply(None)?.is_none());
    Ok(())
}

#[test]
fn no_bool_is_ever_invalid() -> Result<()> {
    let (publisher, subscriber) = pair()?;
    let (bytes, flags) = (
        [ArrayType::of::<u8>(&[1 << 20])],
        [ArrayType::of::<bool>(&[4])],
    );
    publisher.borrow(&bytes, NOW)?.part_mut::<u8>(0)?.fill(7);
    let mut slot = publisher.borrow(&flags, NOW)?;
    assert_eq!(slot.part_mut::<bool>(0)?, [false; 4]);
    // SAFETY: The part has four bytes. A peer in another language could write the same.
    unsafe { slot.part_ptr(0)?.cast::<u8>().write(2) };
    publisher.publish(slot)?;
    let batch = take(&subscriber);
    let part = batch.frame(0)?.part(0)?;
    assert_says(part.as_slice::<bool>(), "neither 0 nor 1");
    assert_eq!(part.as_bytes()?, [2, 0, 0, 0]);
    Ok(())
}

#[test]
fn device_memory_and_misaligned_arrays_have_no_slices() -> Result<()> {
    let (words, one) = ([0u32; 2], ArrayType::of::<u32>(&[1]));
    let start = words.as_ptr().cast::<u8>();
    // SAFETY: Both lie within `words`, and neither is sent.
    let (device, odd) = unsafe {
        (
            Array::from_ptr(start.cast(), &one, Memory::Device)?,
            Array::from_ptr(start.add(1).cast(), &one, Memory::Host)?,
        )
    };
    assert_says(device.as_slice::<u32>(), "device memory");
    assert_says(device.as_bytes(), "device memory");
    assert_says(odd.as_slice::<u32>(), "not aligned");
    Ok(())
}

#[test]
fn wrong_arguments_get_a_sentence() -> Result<()> {
    let (publisher, subscriber) = pair()?;
    let defaults = SubscriberOptions::default();
    assert!(matches!(
        Subscriber::new(&["127.0.0.1"], &defaults),
        Err(Error::Input(_))
    ));
    assert_says(Subscriber::new(&["a\0b"], &defaults), "null character");
    assert_says(Array::new(&[0u8; 3], &[2, 2]), "3 elements");
    assert_says(Array::new(&[0u8], &[1; 17]), "16 axes");
    assert_says(Array::new::<u8>(&[], &[1 << 32, 1 << 32]), "1 GiB");
    assert_says(publisher.send(&[], "[]"), "JSON object");
    assert_says(publisher.borrow_frames(1, NOW), "`frame`");
    assert_says(subscriber.report(1), "no relay 1");

    let one = [ArrayType::of::<f32>(&[1])];
    assert_says(
        publisher.publish(Publisher::new(None, &small())?.borrow(&one, NOW)?),
        "another publisher",
    );
    let mut slot = publisher.borrow(&one, NOW)?;
    assert_says(slot.part_mut::<u32>(0), "Float32, not UInt32");
    assert_says(slot.part_mut::<f32>(1), "no part 1");
    publisher.publish(slot)?;
    let batch = take(&subscriber);
    assert_says(batch.as_slice::<f32>(), "vary");
    assert_says(batch.frame(1), "no frame 1");
    assert_says(batch.frame(0)?.part(1), "no part 1");
    Ok(())
}

#[test]
fn a_slice_of_the_pool_does_not_change_after_its_subscriber_has_gone() -> Result<()> {
    let (publisher, subscriber) = pair()?;
    let fill = |value: u8| {
        let mut slot = publisher.borrow(&[ArrayType::of::<u8>(&[1 << 14])], DEADLINE)?;
        slot.part_mut::<u8>(0)?.fill(value);
        publisher.publish(slot)
    };
    fill(1)?;
    let batch = take(&subscriber);
    let bytes = batch.frame(0)?.part(0)?.as_bytes()?;
    assert!(subscriber.report(0)?.in_place);
    drop(subscriber);
    while publisher.report("default")?.unconfirmed == 0 {
        thread::yield_now();
    }
    for _ in 0..1000 {
        fill(2)?;
    }
    assert!(bytes.iter().all(|&byte| byte == 1));
    Ok(())
}

#[test]
fn a_slot_outlives_its_publisher() -> Result<()> {
    let publisher = Publisher::new(None, &small())?;
    let all = [ArrayType::of::<u8>(&[1 << 20])];
    let mut slot = publisher.borrow(&all, NOW)?;
    assert_eq!(publisher.borrow(&all, NOW).unwrap_err(), Error::Timeout);
    drop(publisher);
    slot.part_mut::<u8>(0)?.fill(1);
    assert!(slot.part_mut::<u8>(0)?.iter().all(|&byte| byte == 1));
    Ok(())
}

#[test]
fn a_send_that_is_cut_short_returns_its_buffer() -> Result<()> {
    let publisher = Publisher::new(None, &small())?;
    let subscriber = join(
        &publisher,
        &SubscriberOptions {
            capacity: 1,
            ..Default::default()
        },
    )?;
    publisher.send(&[Array::new(&[1u8], &[])?], "")?;
    let _held = take(&subscriber);
    thread::scope(|scope| {
        let sender =
            scope.spawn(|| publisher.send(&[Array::new(&vec![2u8; 1 << 22], &[1 << 22])?], ""));
        while publisher.report("default")?.published < 2 {
            thread::yield_now();
        }
        assert!(!sender.is_finished());
        publisher.abandon("enough")?;
        assert_eq!(sender.join().unwrap()?, 1);
        assert_says(subscriber.recv(DEADLINE), "enough");
        Ok(())
    })
}

#[test]
fn dropping_a_publisher_is_not_a_normal_end() -> Result<()> {
    static LOGGED: AtomicBool = AtomicBool::new(false);
    let log: Log = |line| _ = LOGGED.fetch_or(line.starts_with("connected"), Ordering::SeqCst);
    let publisher = Publisher::new(None, &small())?;
    let subscriber = join(
        &publisher,
        &SubscriberOptions {
            log: Some(log),
            ..Default::default()
        },
    )?;
    publisher.send(&[], "")?;
    take(&subscriber);
    drop(publisher);
    assert_says(subscriber.recv(DEADLINE), "without being closed");
    assert!(subscriber
        .report(0)?
        .failure
        .contains("without being closed"));
    assert!(LOGGED.load(Ordering::SeqCst));
    Ok(())
}

#[test]
fn a_wakeup_becomes_readable_and_leaving_ends_the_stream() -> Result<()> {
    let (publisher, subscriber) = pair()?;
    let wakeup = Wakeup::new()?;
    subscriber.wake(&wakeup)?;
    wakeup.clear()?;
    assert_eq!(subscriber.recv(NOW).unwrap_err(), Error::Timeout);
    publisher.send(&[], "")?;
    // The standard library has no `poll`, so this reads the descriptor, which does not block.
    let mut descriptor = File::from(wakeup.as_fd().try_clone_to_owned().unwrap());
    assert!((0..50_000).any(|_| {
        thread::sleep(Duration::from_millis(1));
        descriptor.read(&mut [0; 8]).is_ok()
    }));
    take(&subscriber);
    subscriber.leave()?;
    assert!(subscriber.recv(DEADLINE)?.is_none());
    Ok(())
}

// This compiles only if every type may cross threads.
const _: fn() = || {
    fn shared<T: Send + Sync>() {}
    shared::<(
        Subscriber,
        Publisher,
        Batch,
        Frame,
        Array,
        Slot,
        Request,
        Wakeup,
        Error,
    )>();
};

#[test]
fn an_identity_is_given_outright_and_passed_on() -> Result<()> {
    let options = PublisherOptions {
        frame: Some(ArrayType::of::<u16>(&[4])),
        ..small()
    };
    let source = Publisher::new(None, &options)?;
    let middle = join(&source, &SubscriberOptions::default())?;
    let times = [
        SystemTime::UNIX_EPOCH - Duration::from_nanos(5),
        SystemTime::now(),
    ];
    let given = Identity {
        ids: Some(&[7, 10]),
        times: Some(&times),
        fields: &[("scan", &[1, 2]), ("bunch", &[3, 4])],
        gaps: Some(&[0, 2]),
        missing: Missing::Ranges(&[&[], &[ByteRange { offset: 2, size: 2 }]]),
        ..Default::default()
    };
    let mut slot = source.borrow_frames(2, DEADLINE)?;
    assert_says(
        slot.set_identity(&Identity {
            ids: Some(&[7]),
            ..given
        }),
        "each of the 2 frames",
    );
    assert_says(
        slot.set_identity(&Identity {
            fields: &[("scan", &[])],
            ..given
        }),
        "`scan`",
    );
    slot.set_identity(&given)?;
    slot.set_meta(&[r#"{"n":1}"#])?;
    source.publish(slot)?;

    let batch = take(&middle);
    let options = PublisherOptions {
        fields: Some(vec!["bunch".into()]),
        ..small()
    };
    let publisher = Publisher::like(None, &options, &batch)?;
    let last = join(&publisher, &SubscriberOptions::default())?;
    for (index, expected) in [[1u32, 2, 3, 4], [1, 0, 3, 4]].into_iter().enumerate() {
        let identity = Identity {
            selected: Some(&[index]),
            ..Identity::of(&batch)
        };
        let id = publisher.send_as(&[Array::new(&[1u32, 2, 3, 4], &[4])?], &identity, None)?;
        let passed = take(&last);
        let frame = passed.frame(0)?;
        assert_eq!((id, frame.id()), ([7, 10][index], id));
        assert_eq!(
            (frame.received(), frame.meta()?),
            (times[index], r#"{"n":1}"#)
        );
        assert_eq!(
            (frame.field("scan"), frame.field("bunch")),
            (None, Some(3 + index as u64))
        );
        assert_eq!(
            frame.missing(),
            &[ByteRange { offset: 4, size: 4 }][..index]
        );
        assert_eq!(frame.part(0)?.as_slice::<u32>()?, expected);
    }
    assert_eq!(last.report(0)?.gaps, 2);
    Ok(())
}

#[test]
fn a_follower_outlasts_its_publisher() -> Result<()> {
    let publisher = Publisher::new(Some("127.0.0.1:0"), &small())?;
    let options = SubscriberOptions {
        follow: true,
        ..Default::default()
    };
    let subscriber = Subscriber::new(&[publisher.address()?], &options)?;
    publisher.wait_for_consumers(1, DEADLINE)?;
    publisher.close(None)?;
    assert!(matches!(
        subscriber.recv(Some(Duration::from_millis(100))),
        Err(Error::Timeout)
    ));
    subscriber.leave()?;
    assert!(subscriber.recv(DEADLINE)?.is_none());
    Ok(())
}

#[test]
fn two_publishers_are_joined() -> Result<()> {
    let options = PublisherOptions {
        frame: Some(ArrayType::of::<u8>(&[1])),
        ..small()
    };
    let publishers = [
        Publisher::new(None, &options)?,
        Publisher::new(None, &options)?,
    ];
    let options = SubscriberOptions {
        join: true,
        join_timeout: DEADLINE,
        ..Default::default()
    };
    let subscriber = Subscriber::new(
        &[publishers[0].invite()?, publishers[1].invite()?],
        &options,
    )?;
    for (value, publisher) in (5..).zip(&publishers) {
        publisher.wait_for_consumers(1, DEADLINE)?;
        let mut slot = publisher.borrow_frames(1, DEADLINE)?;
        slot.part_mut::<u8>(0)?[0] = value;
        publisher.publish(slot)?;
    }
    assert_eq!(take(&subscriber).as_slice::<u8>()?, [5, 6]);
    assert_eq!(subscriber.report(1)?.absent_parts, 0);
    Ok(())
}
