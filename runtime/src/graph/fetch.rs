//! Brings named values from all replicas to the host, without holding up their streams.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;
use std::sync::LazyLock;

use parking_lot::Mutex;

use super::tensors::Tensors;
use crate::device::Stream;
use crate::error::{Cause, Error, Result, in_op};
use crate::lod::Lod;
use crate::memory::{Allocator, computing_results};
use crate::meta::Meta;
use crate::place::Place;
use crate::tensor::Tensor;

/// One result of a replica, which is one device's copy of a compiled function. To *fetch* it is to copy it to the host.
#[derive(Clone, Debug)]
pub enum Item {
    /// One dense tensor.
    Tensor(Tensor),
    /// A list of dense tensors.
    List(Vec<Tensor>),
}

/// Tensors and lists of tensors by name, such as the results of one replica of a function.
#[derive(Clone, Debug, Default)]
pub struct Named(BTreeMap<String, Item>);

/// The named results of one run of every replica, in the order of their ranks. Work on them may still be queued.
#[derive(Debug)]
pub struct Run(Vec<Named>);

/// A result whose copies to the host may still be running. It is safe to drop without waiting for them.
#[derive(Debug)]
#[must_use]
pub struct Pending<T> {
    value: Result<T>,
    copies: Vec<Tensor>,
}

impl Item {
    /// The item's tensors, as a slice.
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::List(tensors) => tensors,
        }
    }

    fn with_tensors(&self, mut tensors: Vec<Tensor>) -> Self {
        match self {
            Self::Tensor(_) => Self::Tensor(tensors.swap_remove(0)),
            Self::List(_) => Self::List(tensors),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Tensor(_) => "a tensor".to_owned(),
            Self::List(tensors) => format!("a list of length {}", tensors.len()),
        }
    }
}

impl From<Tensor> for Item {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Vec<Tensor>> for Item {
    fn from(tensors: Vec<Tensor>) -> Self {
        Self::List(tensors)
    }
}

impl Named {
    /// Makes an empty set of values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor or a list, in place of any other of this name.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, item: impl Into<Item>) -> Self {
        self.0.insert(name.into(), item.into());
        self
    }

    /// Returns the value of this name, without copying it to the host.
    pub fn get(&self, name: &str) -> Option<&Item> {
        self.0.get(name)
    }
}

impl Tensors for Named {
    fn tensors(&self) -> Vec<&Tensor> {
        self.0.values().flat_map(Item::tensors).collect()
    }

    fn map(&self, change: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        let mut changed =
            |item: &Item| item.with_tensors(item.tensors().iter().map(&mut *change).collect());
        Self(self.0.iter().map(|(name, item)| (name.clone(), changed(item))).collect())
    }

    fn has_form_of(&self, other: &Self) -> bool {
        let form = |item: &Item| (matches!(item, Item::List(_)), item.tensors().len());
        self.0.keys().eq(other.0.keys()) && self.0.values().map(form).eq(other.0.values().map(form))
    }
}

impl<T> Pending<T> {
    /// Waits for the copies to the host, and returns the value. It fails if they, or the work that computed it, failed.
    pub fn wait(self) -> Result<T> {
        in_op("fetch", || {
            let mut blocks = self.copies.iter().filter_map(|copy| copy.holder()?.tracked());
            blocks.try_for_each(|block| block.await_contents())?;
            self.value
        })
    }
}

impl Run {
    /// Wraps each replica's results, so that they can be fetched without [`Replicas::run`](super::Replicas::run).
    pub fn new(replicas: Vec<Named>) -> Self {
        Self(replicas)
    }

    /// The values of each replica, still on their devices.
    pub fn replicas(&self) -> &[Named] {
        &self.0
    }

    /// Starts copying each named value to the host, with its replicas joined on dim 0. Values without axes are stacked,
    /// lists are joined position by position, and LoDs are merged.
    pub fn fetch(&self, names: &[&str]) -> Result<Vec<Pending<Item>>> {
        self.slots(names, merged, |item| item.tensors().to_vec())
    }

    /// Starts copying each named value to the host, as one item for each replica. Their shapes and dtypes may differ.
    pub fn fetch_unmerged(&self, names: &[&str]) -> Result<Vec<Pending<Vec<Item>>>> {
        self.slots(names, unmerged, |items| items.iter().flat_map(Item::tensors).cloned().collect())
    }

    fn slots<T>(
        &self,
        names: &[&str],
        start: fn(&[&Item]) -> Result<T>,
        copies: fn(&T) -> Vec<Tensor>,
    ) -> Result<Vec<Pending<T>>> {
        in_op("fetch", || {
            if super::is_capturing() {
                let cause = "a graph cannot wait for a fetch, so it cannot be captured";
                return Err(Error::invalid(cause));
            }
            let values =
                names.iter().map(|name| self.replicas_of(name)).collect::<Result<Vec<_>>>()?;
            let slot = |(slot, (name, items)): (usize, (&&str, Vec<&Item>))| {
                let blame = |error: Error| {
                    let Cause::Invalid(cause) = error.cause() else { return error };
                    Error::invalid(format!("slot {slot}, `{name}`: {cause}"))
                };
                let value = check_dense(&items).and_then(|()| start(&items)).map_err(blame);
                Pending { copies: value.as_ref().map(copies).unwrap_or_default(), value }
            };
            Ok(computing_results(|| zip(names, values).enumerate().map(slot).collect()))
        })
    }

    fn replicas_of<'a>(&'a self, name: &str) -> Result<Vec<&'a Item>> {
        crate::ensure!(!self.0.is_empty(), "names", "there is no replica to fetch from");
        let find = |(rank, named): (usize, &'a Named)| {
            named.get(name).ok_or_else(|| {
                let known: Vec<_> = named.0.keys().map(|name| format!("`{name}`")).collect();
                let cause =
                    format!("replica {rank} has no value `{name}`, only {}", known.join(", "));
                Error::invalid_argument("names", cause)
            })
        };
        self.0.iter().enumerate().map(find).collect()
    }
}

fn check_dense(items: &[&Item]) -> Result<()> {
    for (rank, item) in items.iter().enumerate() {
        for tensor in item.tensors() {
            let is_empty = tensor.numel() == 0;
            let usable = if is_empty { tensor.check_dense() } else { tensor.readable().map(drop) };
            usable.map_err(|error| Error::invalid(format!("replica {rank}: {error}")))?;
        }
    }
    Ok(())
}

fn unmerged(items: &[&Item]) -> Result<Vec<Item>> {
    let copy = |tensor: &Tensor| {
        let copy = download_target(tensor.meta().clone(), &[tensor])?;
        download(tensor, &copy).map(|()| copy)
    };
    let copies = |item: &Item| item.tensors().iter().map(copy).collect::<Result<_>>();
    items.iter().map(|item| Ok(item.with_tensors(copies(item)?))).collect()
}

fn merged(items: &[&Item]) -> Result<Item> {
    let first = items[0];
    if let Some(rank) = items.iter().position(|item| item.describe() != first.describe()) {
        return Err(mismatch("", [rank, 0], [items[rank].describe(), first.describe()]));
    }
    // Each replica, a copy of the compiled function on one device, has given a list. The tensors at one position of
    // those lists form a column, which is joined on dim 0. Every column is checked to fit together before the first
    // copy.
    let columns: Vec<Vec<_>> = (0..first.tensors().len())
        .map(|at| items.iter().map(|item| &item.tensors()[at]).collect())
        .collect();
    let position = |at: usize| {
        if let Item::List(_) = first { format!("at position {at}, ") } else { String::new() }
    };
    let metas = columns.iter().enumerate().map(|(at, column)| merged_meta(column, &position(at)));
    let metas = metas.collect::<Result<Vec<_>>>()?;

    let join = |(column, meta): (Vec<&Tensor>, Meta)| {
        let (whole, mut row) = (download_target(meta, &column)?, 0);
        for tensor in column {
            let rows = row_count(tensor);
            download(tensor, &whole.narrow(0, row, rows)?)?;
            row += rows;
        }
        Ok(whole)
    };
    Ok(first.with_tensors(zip(columns, metas).map(join).collect::<Result<_>>()?))
}

fn merged_meta(replicas: &[&Tensor], position: &str) -> Result<Meta> {
    let reference = replicas.iter().position(|tensor| tensor.numel() > 0).unwrap_or(0);
    let model = replicas[reference];
    for (rank, tensor) in replicas.iter().enumerate() {
        let traits = |it: &Tensor| -> Vec<_> {
            let dims = (1..it.rank()).map(|axis| format!("size {} on dim {axis}", it.dims()[axis]));
            let dtype = (tensor.numel() > 0).then(|| it.dtype().to_string());
            let levels = format!("{} levels of LoD", it.lod().levels().len());
            [format!("rank {}", it.rank()), levels].into_iter().chain(dims).chain(dtype).collect()
        };
        if let Some(traits) = zip(traits(tensor), traits(model)).find(|(a, b)| a != b) {
            return Err(mismatch(position, [rank, reference], traits.into()));
        }
    }
    let rows = replicas.iter().map(|tensor| row_count(tensor)).fold(0, usize::saturating_add);
    let mut meta =
        Meta::new(&[&[rows], model.dims().get(1..).unwrap_or_default()].concat(), model.dtype())?;
    let level = |depth: usize| {
        replicas.iter().fold(vec![0], |mut level, tensor| {
            let end = level[level.len() - 1];
            level.extend(tensor.lod().levels()[depth][1..].iter().map(|entry| end + entry));
            level
        })
    };
    meta.set_lod(Lod::new((0..model.lod().levels().len()).map(level).collect())?).map(|()| meta)
}

/// The rows that `tensor` adds when replicas are joined on dim 0. A tensor without axes counts as one row.
fn row_count(tensor: &Tensor) -> usize {
    tensor.dims().first().copied().unwrap_or(1)
}

fn mismatch(
    position: &str,
    [rank, reference]: [usize; 2],
    [found, expected]: [String; 2],
) -> Error {
    Error::invalid(format!(
        "{position}replica {rank} has {found}, but replica {reference} has {expected}; use `fetch_unmerged`"
    ))
}

/// Allocates host memory to download `sources` into. It is pinned if any of them is on a device.
fn download_target(meta: Meta, sources: &[&Tensor]) -> Result<Tensor> {
    let is_on_device =
        sources.iter().filter_map(|source| source.location()).any(|place| !place.is_host());
    Tensor::new_in(&Allocator::of(if is_on_device { Place::Pinned } else { Place::Cpu })?, meta)
}

fn download(source: &Tensor, target: &Tensor) -> Result<()> {
    static STREAMS: LazyLock<Mutex<HashMap<Place, Stream>>> = LazyLock::new(Mutex::default);
    let Some(place) = source.location().filter(|_| source.numel() > 0) else { return Ok(()) };
    if place.is_host() {
        return target.copy_from(source);
    }
    let mut streams = STREAMS.lock();
    let stream = match streams.get(&place) {
        Some(stream) => stream.clone(),
        None => streams.entry(place).or_insert(Stream::new(place)?).clone(),
    };
    drop(streams);
    // The source is made contiguous on the device. To rearrange it on the host would mean waiting for the download.
    stream.scope(|| target.copy_from(&source.contiguous()?))
}
