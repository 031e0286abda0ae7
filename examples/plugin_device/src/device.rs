//! The hardware as a [`Device`].

use std::time::Duration;

use opwright::device::{Device, HostSpan, Span, place_of};
use opwright::{Error, Place, Result};

use crate::hardware::{CommandQueue, Fence, Memory, Region};

opwright::register_device!(Npu);

/// The device `npu:0`.
#[derive(Debug)]
pub struct Npu {
    place: Place,
}

impl Npu {
    pub(crate) fn queue(
        &self,
        stream: &CommandQueue,
        command: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        stream.push(command).map_err(|error| Error::device(self.place, error.to_string()))
    }
}

impl From<Span<'_, Memory>> for Region {
    fn from(Span { memory, range }: Span<'_, Memory>) -> Self {
        Self { memory: memory.clone(), range }
    }
}

impl Device for Npu {
    const KIND: &'static str = "npu";

    type Memory = Memory;
    type Stream = CommandQueue;
    type Event = Fence;

    fn count() -> u16 {
        1
    }

    fn open(index: u16) -> Result<Self> {
        let place = place_of::<Self>(index);
        if index >= Self::count() {
            return Err(Error::device(place, "there is only npu:0"));
        }
        Ok(Self { place })
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Memory>> {
        Ok(Memory::new(bytes))
    }

    fn create_stream(&self) -> Result<CommandQueue> {
        CommandQueue::start().map_err(|error| Error::device(self.place, error.to_string()))
    }

    fn upload(&self, stream: &CommandQueue, from: HostSpan, to: Span<'_, Memory>) -> Result<()> {
        let to = Region::from(to);
        self.queue(stream, move || to.write(|to| from.read(|from| to.copy_from_slice(from))))
    }

    fn download(&self, stream: &CommandQueue, from: Span<'_, Memory>, to: HostSpan) -> Result<()> {
        let from = Region::from(from);
        self.queue(stream, move || to.write(|to| to.copy_from_slice(&from.read())))
    }

    fn copy(
        &self,
        stream: &CommandQueue,
        from: Span<'_, Memory>,
        to: Span<'_, Memory>,
    ) -> Result<()> {
        let (from, to) = (Region::from(from), Region::from(to));
        self.queue(stream, move || {
            let bytes = from.read::<u8>();
            to.write(|to| to.copy_from_slice(&bytes));
        })
    }

    fn record(&self, stream: &CommandQueue) -> Result<Fence> {
        let fence = Fence::default();
        let signal = fence.clone();
        self.queue(stream, move || _ = signal.set(std::time::Instant::now()))?;
        Ok(fence)
    }

    fn wait(&self, stream: &CommandQueue, event: &Fence) -> Result<()> {
        let fence = event.clone();
        self.queue(stream, move || _ = fence.wait())
    }

    fn is_reached(&self, event: &Fence) -> Result<bool> {
        Ok(event.get().is_some())
    }

    fn synchronize(&self, event: &Fence) -> Result<()> {
        event.wait();
        Ok(())
    }

    fn elapsed(&self, start: &Fence, end: &Fence) -> Result<Duration> {
        Ok(*end.wait() - *start.wait())
    }
}
