//! `sim` as a [`Device`].

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::memory::{Operands, Span};
use super::races::{Access, Clock};
use super::{Sim, SimEvent, SimMemory, SimStream, Step, Traffic};
use crate::device::{Device, Elements, HostCode, HostSpan, Job, place_of};
use crate::error::{Error, Result};
use crate::meta::Meta;
use crate::random;
use crate::transform::{View, ViewMut};

#[expect(unsafe_code, reason = "it flags the linker section, but only in the macro's own crate")]
mod registration {
    crate::register_device!(super::Sim);
}

impl Device for Sim {
    const KIND: &'static str = "sim";
    const IS_PLUG_IN: bool = false;
    const HAS_STRIDED_COPY: bool = true;

    type Memory = SimMemory;
    type Stream = SimStream;
    type Event = SimEvent;

    fn count() -> u16 {
        1
    }

    fn open(index: u16) -> Result<Self> {
        let streams = AtomicUsize::new(0);
        Ok(Self { place: place_of::<Self>(index), index, streams, state: Arc::default() })
    }

    fn allocate(&self, bytes: usize) -> Result<Option<SimMemory>> {
        self.attempt(Step::Allocation)?;
        Ok(SimMemory::new(self, bytes))
    }

    fn pin(&self, _: &[u8]) -> Result<()> {
        self.attempt(Step::Allocation)
    }

    fn create_stream(&self) -> Result<SimStream> {
        SimStream::spawn((self.index, self.streams.fetch_add(1, Relaxed)))
            .map_err(|error| Error::device(self.place, format!("cannot start a stream: {error}")))
    }

    fn upload(&self, stream: &SimStream, from: HostSpan, to: Span<'_>) -> Result<()> {
        let bytes = to.range.len();
        let code: HostCode = Box::new(move |_, to| from.read(|from| to[0].copy_from_slice(from)));
        let job = Job { op: "upload", reads: Vec::new(), writes: vec![to], code };
        self.submit(stream, Step::Copy, job, bytes, |traffic| traffic.uploaded_bytes += bytes)
    }

    fn download(&self, stream: &SimStream, from: Span<'_>, to: HostSpan) -> Result<()> {
        let bytes = from.range.len();
        let code: HostCode = Box::new(move |from, _| to.write(|to| to.copy_from_slice(from[0])));
        let job = Job { op: "download", reads: vec![from], writes: Vec::new(), code };
        self.submit(stream, Step::Copy, job, bytes, |traffic| traffic.downloaded_bytes += bytes)
    }

    fn copy(&self, stream: &SimStream, from: Span<'_>, to: Span<'_>) -> Result<()> {
        let crossing = if from.memory.place == self.place { 0 } else { from.range.len() };
        let code: HostCode = Box::new(|from, to| to[0].copy_from_slice(from[0]));
        let job = Job { op: "copy", reads: vec![from], writes: vec![to], code };
        self.submit(stream, Step::Copy, job, crossing, |traffic| {
            traffic.peer_bytes += crossing;
            traffic.local_copies += usize::from(crossing == 0);
        })
    }

    fn copy_strided(
        &self,
        stream: &SimStream,
        dims: &[usize],
        from: Elements<'_, SimMemory>,
        to: Elements<'_, SimMemory>,
    ) -> Result<()> {
        let own = |side: &Elements<'_, SimMemory>| {
            Meta::new(dims, side.dtype)
                .map(|meta| (Cow::Owned(meta), side.strides.to_vec(), side.origin))
        };
        let (source, target) = (own(&from)?, own(&to)?);
        let code: HostCode = Box::new(move |from, to| {
            let source =
                View { meta: source.0, strides: &source.1, bytes: from[0], origin: source.2 };
            ViewMut { meta: target.0, strides: target.1.into(), bytes: to[0], origin: target.2 }
                .copy_from(&source)
                .expect("both sides have the same dims");
        });
        let job = Job { op: "strided copy", reads: vec![from.span], writes: vec![to.span], code };
        self.submit(stream, Step::Copy, job, 0, |traffic| traffic.local_copies += 1)
    }

    fn reaches(&self, _: &Self) -> bool {
        true
    }

    fn record(&self, stream: &SimStream) -> Result<SimEvent> {
        Ok(stream.record())
    }

    fn wait(&self, stream: &SimStream, event: &SimEvent) -> Result<()> {
        if self.attempt(Step::Wait).is_ok() {
            self.state.lock().traffic.waits += 1;
            stream.wait(event);
        }
        Ok(())
    }

    fn is_reached(&self, event: &SimEvent) -> Result<bool> {
        Ok(event.is_reached())
    }

    fn synchronize(&self, event: &SimEvent) -> Result<()> {
        event.block();
        Ok(())
    }

    fn elapsed(&self, start: &SimEvent, end: &SimEvent) -> Result<Duration> {
        Ok(end.block() - start.block())
    }

    fn runs_reference(&self, kernel: &str) -> bool {
        self.state.lock().lacking.iter().all(|lacking| lacking != kernel)
    }

    fn launch(&self, stream: &SimStream, job: Job<'_, SimMemory>) -> Result<()> {
        self.submit(stream, Step::Launch, job, 0, |traffic| traffic.launches += 1)
    }
}

impl Sim {
    /// Counts one operation of the kind `step`, and gives an error if `Sim::fail` has planned for this one to fail.
    fn attempt(&self, step: Step) -> Result<()> {
        let faults = &mut self.state.lock().faults;
        let due = faults.extract_if(.., |fault| *fault == (step, 0)).count();
        faults.iter_mut().filter(|fault| fault.0 == step).for_each(|fault| fault.1 -= 1);
        if due > 0 {
            return Err(Error::device(self.place, format!("an injected failure of step {step:?}")));
        }
        Ok(())
    }

    /// Checks a kernel or copy for races, and queues it. `crossing` is how many bytes it moves between places, which
    /// sets its simulated transfer time. Once it is queued, `count` adds it to the device's statistics.
    fn submit(
        &self,
        stream: &SimStream,
        step: Step,
        Job { op, reads, writes, code }: Job<'_, SimMemory>,
        crossing: usize,
        count: impl FnOnce(&mut Traffic),
    ) -> Result<()> {
        self.attempt(step)?;
        let operands = Operands::new(&reads, &writes).ok_or_else(|| {
            Error::faulty(format!("`{op}` goes outside its memory, or what it writes overlaps"))
        })?;
        let check = |stream, number, clock: &Clock| {
            let writes = writes.iter().map(|span| (span, true));
            let uses = reads.iter().map(|span| (span, false)).chain(writes);
            let mut races = uses.filter_map(|(Span { memory, range }, writes)| {
                let access = Access { what: op, stream, number, range: range.clone(), writes };
                memory.add_access(access, clock)
            });
            races.next().map_or(Ok(()), |race| Err(Error::faulty(race.to_string())))
        };
        let delay = self.next_delay(crossing);
        stream.queue(check, move || {
            thread::sleep(delay);
            operands.run(code);
        })?;
        count(&mut self.state.lock().traffic);
        Ok(())
    }

    fn next_delay(&self, crossing: usize) -> Duration {
        let mut state = self.state.lock();
        let (most, seed) = state.jitter;
        state.jitter.1 = seed.wrapping_add(1);
        let jitter = most.mul_f64(random::with_seed(seed, random::draw).uniform(0));
        let link = state.link_speed.map_or(0.0, |speed| crossing as f64 / speed as f64);
        state.delay.saturating_add(jitter).saturating_add(Duration::from_secs_f64(link))
    }
}
