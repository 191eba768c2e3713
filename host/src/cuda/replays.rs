//! Launches a call that keeps coming back as one CUDA graph.
//!
//! A training loop repeats its calls to the last address, and a small one is bound by the host,
//! which pays for each launch. A graph costs about as much as one. Only work that is equal in every
//! byte is replayed, so this changes nothing but the time.

use std::num::NonZero;
use std::sync::Mutex;

use cust::sys::CUstream_st;
use lru::LruCache;

use super::context::{Context, outside_capture};
use super::graph::{self, CudaGraph};
use super::handle::Handle;
use super::stream::{RawStream, create_stream};
use crate::error::Result;
use crate::process::lock;
use crate::runtime::Work;

/// A shorter call is as quickly launched step by step.
const FEWEST_STEPS: usize = 3;

/// Building a graph costs about as much as it saves in so many calls.
const CALLS_BEFORE_GRAPH: u32 = 8;

/// The calls that are remembered, which should cover a model's step.
const REMEMBERED: NonZero<usize> = NonZero::new(512).unwrap();

pub(super) struct Replays(Mutex<Recent>);

struct Recent {
    calls: LruCache<Work, Seen>,
    /// The stream on which graphs are captured. Nothing ever runs on it.
    idle: Option<Handle<CUstream_st>>,
}

#[derive(Default)]
struct Seen {
    times: u32,
    graph: Option<CudaGraph>,
}

impl Replays {
    /// All streams of a context share its graphs, which last as long as it does.
    pub(super) fn of(context: &'static Context) -> &'static Self {
        static ALL: Mutex<Vec<(&Context, &Replays)>> = Mutex::new(Vec::new());

        let mut all = lock(&ALL);
        if let Some((_, known)) = all.iter().find(|(owner, _)| std::ptr::eq(*owner, context)) {
            return known;
        }
        let recent = Recent { calls: LruCache::new(REMEMBERED), idle: None };
        let replays = Box::leak(Box::new(Self(Mutex::new(recent))));
        all.push((context, replays));
        replays
    }

    /// Queues `work` as a graph, if it has come often enough. `None` means that nothing was queued.
    ///
    /// # Safety
    ///
    /// As for [`RawStream::submit`].
    pub(super) unsafe fn launch(&self, stream: RawStream, work: &Work) -> Option<Result<()>> {
        if work.len() < FEWEST_STEPS {
            return None;
        }
        // A launch can block on a full queue, so no thread waits for another's.
        let Recent { calls, idle } = &mut *self.0.try_lock().ok()?;
        let seen = calls.get_or_insert_mut_ref(work, Seen::default);
        seen.times = seen.times.saturating_add(1);
        if seen.times < CALLS_BEFORE_GRAPH || stream.is_being_captured().ok()? {
            return None;
        }
        if seen.graph.is_none() {
            // Work for which the driver cannot build a graph is still launched, and tried later.
            seen.times = 0;
            seen.graph = Some(capture(stream, work, idle).ok()?);
            seen.times = CALLS_BEFORE_GRAPH;
        }
        // SAFETY: the graph is this very work.
        seen.graph.as_mut().map(|graph| unsafe { graph.launch_on(stream) })
    }
}

fn capture(
    stream: RawStream,
    work: &Work,
    idle: &mut Option<Handle<CUstream_st>>,
) -> Result<CudaGraph> {
    let _bound = stream.context.bind()?;
    let handle = match *idle {
        Some(handle) => handle,
        None => *idle.insert(outside_capture(create_stream)?),
    };
    let captured = RawStream { handle, ..stream };
    // SAFETY: captured work does not run, so it touches no memory.
    graph::instantiate(stream, captured, || unsafe { captured.submit(work) })
}
