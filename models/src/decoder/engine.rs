//! Serves several texts with one decoder: their pages in one cache, and the few plans that all their sizes are padded to.
//!
//! A prompt is read alone, and cut in a way that depends only on its length. With weights in 16 bits or in a format with an
//! integer form, a step's kernels give each row the bits that it would get alone. So a text's tokens then do not depend on the texts
//! beside it. With other weights, the last bits of its logits may.

use std::iter::zip;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use opwright::graph::{self, Buckets, Compiled, Plan};
use opwright::prelude::*;
use opwright::{ops, random};

use super::{Cache, Decoder, Tokens, Wanted};

/// The most tokens of a page.
const PAGE: usize = 256;
const BATCHES: [usize; 4] = [1, 2, 4, 8];
/// A prompt is read in parts, which bounds the memory for its activations.
const PARTS: [usize; 4] = [8, 32, 96, 256];

/// The arguments of `multinomial`.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// With 0, the likeliest token is taken.
    pub temperature: f64,
    /// With 0, there is no limit.
    pub top_k: i64,
    /// With 1, there is no limit.
    pub top_p: f64,
}

impl Sampling {
    /// Always takes the likeliest token.
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: 0, top_p: 1.0 };
}

/// The ids, the positions, the page table and the random draws of a batch.
type Inputs = [Tensor; 4];
type Function<'a> = Arc<dyn Fn(&Inputs) -> Result<[Tensor; 2]> + Send + Sync + 'a>;

/// A decoder with a cache and its plans. Any number of threads may use it at once.
pub struct Engine<'a> {
    decoder: &'a Decoder,
    /// The most tokens of a sequence.
    context: usize,
    free_pages: Arc<FreePages>,
    function: Function<'a>,
    is_eager: bool,
    prompts: Compiled<'a, Inputs, [Tensor; 2]>,
    steps: Compiled<'a, Inputs, [Tensor; 2]>,
}

struct FreePages {
    /// The tokens of a page.
    len: usize,
    numbers: Mutex<Vec<i64>>,
}

impl FreePages {
    fn lock(&self) -> MutexGuard<'_, Vec<i64>> {
        self.numbers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A text's place in the cache, which is free again when this is dropped.
pub struct Sequence {
    len: usize,
    seed: u64,
    pages: Vec<i64>,
    free_pages: Arc<FreePages>,
}

/// What follows each sequence of a call.
pub struct Next {
    /// `[sequences, vocabulary]`, in the decoder's place.
    pub logits: Tensor,
    /// The token that was drawn from each row of those.
    pub tokens: Vec<u32>,
}

impl<'a> Engine<'a> {
    /// Makes room for so many `sequences` of `context` tokens, or for more that are shorter.
    pub fn new(
        decoder: &'a Decoder,
        sequences: usize,
        context: usize,
        sampling: Sampling,
    ) -> Result<Self> {
        let page_len = context.clamp(1, PAGE);
        let pages = sequences.saturating_mul(context.div_ceil(page_len));
        let cache = decoder.cache(pages, page_len)?;
        let function: Function<'a> =
            Arc::new(move |inputs| next(decoder, &cache, sampling, inputs));
        let compiled = || {
            graph::compile({
                let function = Arc::clone(&function);
                move |inputs| function(inputs)
            })
        };

        let lengths = Buckets::new(PARTS).input(0, 1, 0).input(1, 1, -1).padded_at_start();
        let batches =
            Buckets::new(BATCHES).input(0, 0, 0).input(1, 0, -1).input(2, 0, 0).input(3, 0, 0);
        let prompts = compiled().with_buckets(lengths);
        let steps =
            compiled().with_buckets(batches.output(0, 0).output(1, 0)).sharing_arenas(&prompts);
        let free_pages = Arc::new(FreePages {
            len: page_len,
            numbers: Mutex::new((0..pages as i64).rev().collect()),
        });
        Ok(Self { decoder, context, free_pages, function, is_eager: false, prompts, steps })
    }

    /// If `is_eager`, the engine runs op by op, and compiles no graph.
    #[must_use]
    pub fn eager(self, is_eager: bool) -> Self {
        Self { is_eager, ..self }
    }

    /// An empty text. The random numbers for its tokens depend only on `seed`.
    pub fn sequence(&self, seed: u64) -> Sequence {
        Sequence { len: 0, seed, pages: Vec::new(), free_pages: Arc::clone(&self.free_pages) }
    }

    /// Appends `tokens` to `sequence`. After an error the sequence is as it was.
    pub fn read(&self, sequence: &mut Sequence, tokens: &[u32]) -> Result<Next> {
        ensure!(!tokens.is_empty(), "tokens", "expected at least one");
        self.extend(&mut [sequence], tokens.len(), |sequences| {
            self.read_parts(sequences[0], tokens)
        })
    }

    fn read_parts(&self, sequence: &Sequence, mut tokens: &[u32]) -> Result<Next> {
        let mut first = sequence.len;
        loop {
            let part = tokens
                .split_off(..part_len(tokens.len()))
                .expect("a part is no longer than the rest");
            let next = self.run(&self.prompts, &self.inputs(&[(sequence, first)], part)?)?;
            first += part.len();
            if tokens.is_empty() {
                return Ok(next);
            }
        }
    }

    /// Appends a token to each of up to 8 sequences. After an error they are as they were.
    pub fn step(&self, sequences: &mut [&mut Sequence], tokens: &[u32]) -> Result<Next> {
        let (count, found) = (sequences.len(), tokens.len());
        let most = BATCHES[BATCHES.len() - 1];
        ensure!((1..=most).contains(&count), "sequences", "expected 1 to {most}, found {count}");
        ensure!(
            count == found,
            "tokens",
            "expected one for each of {count} sequences, found {found}"
        );
        self.extend(sequences, 1, |sequences| {
            let starts: Vec<_> =
                sequences.iter().map(|sequence| (&**sequence, sequence.len)).collect();
            self.run(&self.steps, &self.inputs(&starts, tokens)?)
        })
    }

    /// The plan for a step of `count` sequences.
    pub fn plan_of_step(&self, count: usize) -> Result<Arc<Plan>> {
        self.steps.plan(&self.inputs(&vec![(&self.sequence(0), 0); count], &vec![0; count])?)
    }

    /// How many plans have been compiled so far.
    pub fn compilations(&self) -> usize {
        self.prompts.compilations() + self.steps.compilations()
    }

    /// Makes each of `sequences` longer by `more` tokens, which `read` puts in the cache, or else leaves them as they were.
    fn extend(
        &self,
        sequences: &mut [&mut Sequence],
        more: usize,
        read: impl FnOnce(&[&mut Sequence]) -> Result<Next>,
    ) -> Result<Next> {
        let reserved = sequences.iter_mut().try_for_each(|sequence| self.reserve(sequence, more));
        let next = reserved.and_then(|()| read(sequences));
        for sequence in sequences {
            match next {
                Ok(_) => sequence.len += more,
                Err(_) => sequence.truncate(sequence.len),
            }
        }
        next
    }

    /// Gives `sequence` the pages for `more` tokens.
    fn reserve(&self, sequence: &mut Sequence, more: usize) -> Result<()> {
        ensure!(
            Arc::ptr_eq(&sequence.free_pages, &self.free_pages),
            "sequence",
            "it is another engine's"
        );
        let (len, context) = (sequence.len, self.context);
        ensure!(
            more <= context - len,
            "tokens",
            "{len} and {more} more exceed the context of {context}"
        );
        let missing =
            (len + more).div_ceil(self.free_pages.len).saturating_sub(sequence.pages.len());
        let mut free = self.free_pages.lock();
        let kept =
            free.len().checked_sub(missing).ok_or_else(|| Error::invalid("the cache is full"))?;
        sequence.pages.extend(free.drain(kept..).rev());
        Ok(())
    }

    /// `tokens` has as many for each sequence, of which the first goes to the position beside that.
    fn inputs(&self, starts: &[(&Sequence, usize)], tokens: &[u32]) -> Result<Inputs> {
        let (batch, width) = (starts.len(), self.context.div_ceil(self.free_pages.len));
        let len = tokens.len().checked_div(batch).unwrap_or(0);
        let positions = starts.iter().flat_map(|&(_, first)| first as i64..(first + len) as i64);
        let mut pages = vec![0; batch * width];
        for (row, (sequence, _)) in zip(pages.chunks_mut(width.max(1)), starts) {
            row[..sequence.pages.len()].copy_from_slice(&sequence.pages);
        }
        let draws = starts.iter().map(|&(sequence, first)| sequence.draw(first + len));
        let place = self.decoder.place()?;
        Ok([
            Tensor::from_vec(tokens.iter().map(|&id| i64::from(id)).collect(), &[batch, len])?
                .to(place)?,
            Tensor::from_vec(positions.collect(), &[batch, len])?.to(place)?,
            Tensor::from_vec(pages, &[batch, width])?.to(place)?,
            Tensor::from_vec(draws.collect::<Result<_>>()?, &[batch])?.to(place)?,
        ])
    }

    fn run(&self, compiled: &Compiled<'a, Inputs, [Tensor; 2]>, inputs: &Inputs) -> Result<Next> {
        let [logits, tokens] =
            if self.is_eager { (self.function)(inputs) } else { compiled.run(inputs) }?;
        Ok(Next {
            logits,
            tokens: tokens.to_vec::<i64>()?.into_iter().map(|id| id as u32).collect(),
        })
    }
}

/// The logits after each sequence's last token, and the token that its draw picks from those.
fn next(
    decoder: &Decoder,
    cache: &Cache,
    sampling: Sampling,
    [ids, positions, pages, draws]: &Inputs,
) -> Result<[Tensor; 2]> {
    let logits = decoder
        .forward(cache, Tokens { ids, positions, pages: Some(pages) }, Wanted::Last)?
        .flatten(0, 1)?;
    let Sampling { temperature, top_k, top_p } = sampling;
    let tokens = ops::multinomial_from::with()
        .temperature(temperature)
        .top_k(top_k)
        .top_p(top_p)
        .call(&logits, draws)?;
    Ok([logits, tokens])
}

/// How many of the `left` tokens of a prompt to read next. It pads them if they nearly fill a bucket, and else fills a smaller one.
fn part_len(left: usize) -> usize {
    let fits = |&size: &usize| left <= size && size <= left + left / 4 + 2 * PARTS[0];
    if PARTS.iter().any(fits) {
        left
    } else {
        PARTS.into_iter().rfind(|&size| size < left).unwrap_or(left)
    }
}

impl Sequence {
    /// How many tokens it has.
    pub fn tokens(&self) -> usize {
        self.len
    }

    /// Forgets all but the first `len` tokens, and frees the pages that it no longer needs.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        let spare = self.pages.drain(self.len.div_ceil(self.free_pages.len)..);
        self.free_pages.lock().extend(spare.rev());
    }

    /// The random number for the token at `position`.
    fn draw(&self, position: usize) -> Result<f64> {
        // An odd factor keeps the positions of nearby seeds apart.
        let seed = self.seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(position as u64);
        random::with_seed(seed, || {
            ops::uniform::with().dtype(DType::F64).place(Place::Cpu).call(&[])
        })?
        .to_scalar()
    }
}

impl Drop for Sequence {
    fn drop(&mut self) {
        self.truncate(0);
    }
}
