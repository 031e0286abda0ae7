//! What a driver would provide: memory, command queues and fences.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::thread;
use std::time::Instant;

use bytemuck::Pod;

const CAPACITY: usize = 1 << 30;

static USED: AtomicUsize = AtomicUsize::new(0);

/// A handle to one allocation, which is freed with the last handle.
#[derive(Clone, Debug)]
pub struct Memory(Arc<Bank>);

#[derive(Debug)]
struct Bank {
    /// Words this wide align every dtype.
    words: RwLock<Box<[u128]>>,
    bytes: usize,
}

impl Memory {
    /// `None` if the device is full.
    pub fn new(bytes: usize) -> Option<Self> {
        let claim = |used: usize| used.checked_add(bytes).filter(|&total| total <= CAPACITY);
        USED.try_update(Relaxed, Relaxed, claim).ok()?;
        let words = bytemuck::zeroed_slice_box(bytes.div_ceil(size_of::<u128>()));
        Some(Self(Arc::new(Bank { words: RwLock::new(words), bytes })))
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        USED.fetch_sub(self.bytes, Relaxed);
    }
}

/// Some bytes of an allocation, as a command names them.
#[derive(Debug)]
pub struct Region {
    pub memory: Memory,
    pub range: Range<usize>,
}

impl Region {
    pub fn read<T: Pod>(&self) -> Vec<T> {
        let words = self.memory.0.words.read().unwrap_or_else(PoisonError::into_inner);
        bytemuck::cast_slice(&bytemuck::cast_slice::<_, u8>(&words)[self.range.clone()]).to_vec()
    }

    pub fn write<T: Pod>(&self, body: impl FnOnce(&mut [T])) {
        let mut words = self.memory.0.words.write().unwrap_or_else(PoisonError::into_inner);
        let bytes = bytemuck::cast_slice_mut::<_, u8>(&mut words);
        body(bytemuck::cast_slice_mut(&mut bytes[self.range.clone()]));
    }
}

/// The time at which a queue came to it, once it has.
pub type Fence = Arc<OnceLock<Instant>>;

/// Runs commands in order, on a thread of its own.
#[derive(Debug)]
pub struct CommandQueue(Sender<Box<dyn FnOnce() + Send>>);

impl CommandQueue {
    pub fn start() -> io::Result<Self> {
        let (sender, commands) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let builder = thread::Builder::new().name("npu".into());
        builder.spawn(|| commands.into_iter().for_each(|run| run()))?;
        Ok(Self(sender))
    }

    pub fn push(&self, command: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.0.send(Box::new(command)).map_err(|_| io::Error::other("the queue has stopped"))
    }
}
