//! The part of headrace/headrace.h that this crate uses.

use std::ffi::{c_char, c_int, c_void};

pub const MOST_AXES: usize = 16;
pub type Status = c_int;
pub type Text = *const c_char;
/// Any opaque handle. `Handle` keeps each with the function that frees it.
pub type Raw = *mut c_void;
pub type Log = Option<unsafe extern "C" fn(*mut c_void, Text)>;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Array {
    pub data: *const c_void,
    pub dtype: u32,
    pub memory: u32,
    pub axes: u64,
    pub shape: [u64; MOST_AXES],
}

#[repr(C)]
pub struct SubscriberOptions {
    pub group: Text,
    pub token: Text,
    pub token_file: Text,
    pub shard_count: u32,
    pub shard_index: u32,
    pub shard_run: u32,
    pub latest_only: u32,
    pub capacity: u64,
    pub capacity_bytes: u64,
    pub memory: u32,
    pub gpu: i32,
    pub copy: u32,
    pub keeps_batches: u32,
    pub require: u32,
    pub latency: u32,
    pub connect_timeout_ns: i64,
    pub context: *mut c_void,
    pub log: Log,
    /// From `accept` to `region_bytes`.
    pub own_memory: [usize; 5],
    pub decide_in_next: u32,
    pub decide_ahead: u32,
    pub follow: u32,
    pub join: u32,
    pub join_timeout_ns: i64,
}

#[repr(C)]
pub struct PublisherOptions {
    pub frame: *const Array,
    pub token: Text,
    pub token_file: Text,
    pub devices: *const Text,
    pub device_count: u32,
    pub rails: u32,
    pub memory: u32,
    pub gpu: i32,
    pub pool_bytes: u64,
    pub drop_when_full: u32,
    pub max_consumers: u32,
    pub require: u32,
    pub latency: u32,
    pub close_timeout_ns: i64,
    pub context: *mut c_void,
    pub log: Log,
    pub like: Raw,
    pub field_names: *const Text,
    pub field_count: usize,
}

#[repr(C)]
pub struct Identity {
    pub like: Raw,
    pub selected: *const usize,
    pub ids: *const u64,
    pub received_ns: *const i64,
    pub gaps: *const u64,
    pub field_names: *const Text,
    pub fields: *const u64,
    pub field_count: u32,
    pub missing_rule: u32,
    pub missing_counts: *const usize,
    pub missing: *const ByteRange,
}

#[repr(C)]
pub struct RelayReport {
    pub frames: u64,
    pub bytes: u64,
    pub gaps: u64,
    pub declined: u64,
    pub reconnects: u64,
    pub restarts: u64,
    pub capacity: u64,
    pub capacity_bytes: u64,
    pub transport: [c_char; 16],
    pub zero_copy: u32,
    pub in_place: u32,
    pub held_up: u32,
    pub ended: u32,
    pub announced: u32,
    pub varies: u32,
    pub frame: Array,
    pub absent_parts: u64,
    pub late_parts: u64,
    pub unmatched_parts: u64,
}

#[repr(C)]
#[derive(Debug)]
pub struct BatchInfo {
    pub frames: Array,
    pub frame_count: usize,
    pub bytes: usize,
    pub relay: usize,
    pub relay_id: u64,
    pub field_names: *const Text,
    pub field_count: u32,
    pub varies: u32,
    pub sparse: u32,
    pub marks_invalid: u32,
}

#[repr(C)]
#[derive(Debug)]
pub struct FrameInfo {
    pub id: u64,
    pub received_ns: i64,
    pub data: *const c_void,
    pub bytes: usize,
    pub missing: *const ByteRange,
    pub missing_count: usize,
    pub fields: *const u64,
    pub meta: Text,
    pub restarts: u32,
    pub part_count: u32,
}

#[repr(C)]
pub struct Event {
    pub kind: u64,
    pub acquisition_id: u64,
    pub missed: u64,
    pub relay: usize,
    pub json: *mut c_char,
}

/// Bytes of a frame that lost packets affected.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteRange {
    /// From the start of the frame.
    pub offset: u64,
    /// In bytes.
    pub size: u64,
}

/// A publisher's counts, and what became of its frames for one group.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PublisherReport {
    /// The frames that have been published.
    pub published: u64,
    /// The consumers that are connected, in all groups.
    pub consumers: u64,
    /// Bytes of the pool that are borrowed, queued, being read or in quarantine.
    pub pool_in_use: u64,
    /// Bytes that a disconnected consumer may still be reading.
    pub pool_quarantined: u64,
    /// A consumer received and released them.
    pub delivered: u64,
    /// The group, or their shard, had no member.
    pub no_consumer: u64,
    /// They were dropped because the group was too slow.
    pub no_credit: u64,
    /// A latest-only group did not need them.
    pub skipped: u64,
    /// A consumer declined them, or they were too large for it.
    pub declined: u64,
    /// Their consumer went before it released them.
    pub unconfirmed: u64,
}

extern "C" {
    pub fn free(text: *mut c_void);
    pub fn headrace_error_message() -> Text;
    pub fn headrace_array_bytes(array: *const Array, bytes: *mut usize) -> Status;

    pub fn headrace_subscriber_open(
        addresses: *const Text,
        count: usize,
        options: *const SubscriberOptions,
        size: usize,
        subscriber: *mut Raw,
    ) -> Status;
    pub fn headrace_subscriber_next(subscriber: Raw, timeout: i64, batch: *mut Raw) -> Status;
    pub fn headrace_subscriber_receive(
        subscriber: Raw,
        timeout: i64,
        batch: *mut Raw,
        event: *mut Event,
        size: usize,
    ) -> Status;
    pub fn headrace_subscriber_leave(subscriber: Raw) -> Status;
    pub fn headrace_subscriber_report(
        subscriber: Raw,
        relay: usize,
        report: *mut RelayReport,
        size: usize,
    ) -> Status;
    pub fn headrace_subscriber_failure(
        subscriber: Raw,
        relay: usize,
        text: *mut *mut c_char,
    ) -> Status;
    pub fn headrace_subscriber_address(
        subscriber: Raw,
        relay: usize,
        text: *mut *mut c_char,
    ) -> Status;
    pub fn headrace_subscriber_why_slow(
        subscriber: Raw,
        relay: usize,
        text: *mut *mut c_char,
    ) -> Status;
    pub fn headrace_subscriber_wake(subscriber: Raw, wakeup: Raw) -> Status;
    pub fn headrace_subscriber_free(subscriber: Raw);

    pub fn headrace_batch_describe(batch: Raw, info: *mut BatchInfo, size: usize) -> Status;
    pub fn headrace_batch_frame(
        batch: Raw,
        frame: usize,
        info: *mut FrameInfo,
        size: usize,
    ) -> Status;
    pub fn headrace_batch_part(batch: Raw, frame: usize, part: usize, array: *mut Array) -> Status;
    pub fn headrace_batch_acquisition(batch: Raw, start: *mut Event, size: usize) -> Status;
    pub fn headrace_batch_stages(batch: Raw, json: *mut *mut c_char) -> Status;
    pub fn headrace_batch_compressed(batch: Raw, compressed: *mut c_int) -> Status;
    pub fn headrace_batch_decompress(
        batch: Raw,
        first: usize,
        to: *mut c_void,
        bytes: usize,
    ) -> Status;
    pub fn headrace_batch_reply(
        batch: Raw,
        frame: usize,
        parts: *const Array,
        count: usize,
        meta: Text,
        timeout: i64,
    ) -> Status;
    pub fn headrace_batch_release(batch: Raw);
    pub fn headrace_batch_release_after(batch: Raw, stream: *mut c_void) -> Status;

    pub fn headrace_publisher_open(
        listen: Text,
        options: *const PublisherOptions,
        size: usize,
        publisher: *mut Raw,
    ) -> Status;
    pub fn headrace_publisher_address(publisher: Raw, text: *mut *mut c_char) -> Status;
    pub fn headrace_publisher_invite(publisher: Raw, text: *mut *mut c_char) -> Status;
    pub fn headrace_publisher_wait_for_consumers(
        publisher: Raw,
        count: usize,
        timeout: i64,
    ) -> Status;
    pub fn headrace_publisher_set_next_id(publisher: Raw, id: u64) -> Status;
    pub fn headrace_publisher_set_id_step(publisher: Raw, step: u64) -> Status;
    pub fn headrace_publisher_borrow_frames(
        publisher: Raw,
        count: usize,
        timeout: i64,
        slot: *mut Raw,
    ) -> Status;
    pub fn headrace_publisher_borrow(
        publisher: Raw,
        parts: *const Array,
        count: usize,
        timeout: i64,
        slot: *mut Raw,
    ) -> Status;
    pub fn headrace_publisher_publish(publisher: Raw, slot: Raw, id: *mut u64) -> Status;
    pub fn headrace_publisher_publish_after(
        publisher: Raw,
        slot: Raw,
        stream: *mut c_void,
        id: *mut u64,
    ) -> Status;
    pub fn headrace_publisher_send(
        publisher: Raw,
        parts: *const Array,
        count: usize,
        meta: Text,
        id: *mut u64,
        sending: *mut Raw,
        request: *mut Raw,
    ) -> Status;
    pub fn headrace_publisher_empty_slot(publisher: Raw, slot: *mut Raw) -> Status;
    pub fn headrace_publisher_send_with(
        publisher: Raw,
        slot: Raw,
        parts: *const Array,
        count: usize,
        after: *const *mut c_void,
        id: *mut u64,
        sending: *mut Raw,
    ) -> Status;
    pub fn headrace_publisher_expect_replies(publisher: Raw) -> Status;
    pub fn headrace_publisher_next_reply(publisher: Raw, timeout: i64, reply: *mut Raw) -> Status;
    pub fn headrace_publisher_close(publisher: Raw, timeout: i64) -> Status;
    pub fn headrace_publisher_abandon(publisher: Raw, reason: Text) -> Status;
    pub fn headrace_publisher_report(
        publisher: Raw,
        group: Text,
        report: *mut PublisherReport,
        size: usize,
    ) -> Status;
    pub fn headrace_publisher_wake(publisher: Raw, wakeup: Raw) -> Status;
    pub fn headrace_publisher_free(publisher: Raw);

    pub fn headrace_slot_data(slot: Raw, index: usize, data: *mut *mut c_void) -> Status;
    pub fn headrace_slot_set_meta(slot: Raw, meta: *const Text, count: usize) -> Status;
    pub fn headrace_slot_set_identity(slot: Raw, identity: *const Identity, size: usize) -> Status;
    pub fn headrace_slot_expect_reply(slot: Raw, request: *mut Raw) -> Status;
    pub fn headrace_slot_free(slot: Raw);

    pub fn headrace_request_wait(request: Raw, timeout: i64, reply: *mut Raw) -> Status;
    pub fn headrace_request_free(request: Raw);

    pub fn headrace_wakeup_open(wakeup: *mut Raw, fd: *mut c_int) -> Status;
    pub fn headrace_wakeup_clear(wakeup: Raw) -> Status;
    pub fn headrace_wakeup_free(wakeup: Raw);
}
