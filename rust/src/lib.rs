//! Subscribe to the frames of a Headrace relay, or publish arrays of your own.
//!
//! ```
//! use headrace::{Array, Publisher, PublisherOptions, Subscriber, SubscriberOptions};
//!
//! let publisher = Publisher::new(None, &PublisherOptions::default())?;
//! let subscriber = Subscriber::new(&[publisher.invite()?], &SubscriberOptions::default())?;
//! publisher.wait_for_consumers(1, None)?;
//! publisher.send(&[Array::new(&[1.0f32, 2.0, 3.0], &[3])?], r#"{"step": 3}"#)?;
//!
//! let batch = subscriber.recv(None)?.expect("the stream has not ended");
//! let frame = batch.frame(0)?;
//! assert_eq!(frame.part(0)?.as_slice::<f32>()?, [1.0, 2.0, 3.0]);
//! assert_eq!(frame.meta()?, r#"{"step": 3}"#);
//! drop(batch);
//! publisher.close(None)?;
//! # Ok::<(), headrace::Error>(())
//! ```
//!
//! A timeout of `None` waits without limit. A call whose timeout passes returns
//! [`Error::Timeout`], and may be repeated. Meta is a JSON object as text, or `""` for none.

mod array;
mod batch;
mod error;
mod event;
mod handle;
mod identity;
mod options;
mod publisher;
mod slot;
mod subscriber;
mod sys;
mod wakeup;

pub use array::{Array, ArrayType, BFloat16, DType, Element, Float16, Memory};
pub use batch::{Batch, Frame};
pub use error::{Error, Result};
pub use event::{Event, EventKind, Received};
pub use identity::{Identity, Missing};
pub use options::{Log, PublisherOptions, Require, Sharing, SubscriberOptions};
pub use publisher::{Publisher, Request};
pub use slot::Slot;
pub use subscriber::{RelayReport, Subscriber};
pub use sys::{ByteRange, PublisherReport};
pub use wakeup::Wakeup;
