//! A function with its cache of plans.

use std::collections::HashMap;
use std::fmt;
use std::iter::zip;
use std::sync::Arc;

use parking_lot::Mutex;

use super::buckets::{Buckets, Fit};
use super::capture::{self, is_capturing};
use super::plan::{Plan, check_usable};
use super::replay::ArenaPool;
use super::tensors::{Tensors, rebuilt, try_map, without_data};
use crate::dispatch::Policy;
use crate::distributed;
use crate::error::{Result, in_op};
use crate::intercept::{self, Role, check_not_capturing, isolated, without_custom};
use crate::memory::Holder;
use crate::tensor::Tensor;

/// The most plans that are kept for each rank, unless the function has more buckets or says otherwise.
const MOST_PLANS: usize = 8;

type Function<'a, I, O> = dyn Fn(&I) -> Result<O> + Send + Sync + 'a;

/// A function that runs as a graph, as [`compile`] returns it. Any number of threads may run it at once.
pub struct Compiled<'a, I = Tensor, O = Tensor> {
    function: Box<Function<'a, I, O>>,
    /// The cached plans, with the most recently used last.
    entries: Mutex<Vec<Arc<Entry<I, O>>>>,
    /// This lock is held while a plan is compiled. Plans that are cached go on running meanwhile.
    compiler: Mutex<Compiler>,
    buckets: Vec<Buckets>,
    most_plans: Option<usize>,
    arenas: Arc<ArenaPool>,
}

struct Entry<I, O> {
    plan: Arc<Plan>,
    setting: Setting,
    /// The function's argument and result, with dataless tensors. A call must match `inputs`, and its result is built
    /// in the form of `outputs`.
    inputs: I,
    outputs: O,
}

/// The thread's settings that a captured graph depends on. A cached plan is reused only under the same ones.
#[derive(PartialEq)]
struct Setting {
    policy: Policy,
    rank: usize,
    ranks: usize,
}

impl Setting {
    fn current() -> Self {
        Self { policy: Policy::current(), rank: distributed::rank(), ranks: distributed::ranks() }
    }
}

#[derive(Default)]
struct Compiler {
    /// The holders, by id, that were written after a plan folded them into constants. Later plans do not fold them.
    variables: HashMap<usize, Holder>,
    compilations: usize,
}

/// Makes `function` run as a graph.
///
/// For each new set of input shapes, `function` is called once, on tensors without data, to capture its ops. Its other
/// effects, such as printing, happen only in that call. Every run reads, and may write, the tensors that it uses beside
/// its arguments, such as weights. If the graph does not write such a tensor, it is folded as a constant. If other code
/// writes it later, the next run compiles a new plan, which reads the tensor each time.
pub fn compile<'a, I: Tensors, O: Tensors>(
    function: impl Fn(&I) -> Result<O> + Send + Sync + 'a,
) -> Compiled<'a, I, O> {
    Compiled {
        function: Box::new(function),
        entries: Mutex::default(),
        compiler: Mutex::default(),
        buckets: Vec::new(),
        most_plans: None,
        arenas: ArenaPool::new(),
    }
}

impl<I: Tensors, O: Tensors> Compiled<'_, I, O> {
    /// Pads one dimension of the inputs up to the sizes of `buckets`. Call it once for each dimension that changes.
    #[must_use]
    pub fn with_buckets(mut self, buckets: Buckets) -> Self {
        self.buckets.push(buckets);
        self
    }

    /// Keeps up to `count` plans for each rank, and at least one. With more shapes in use, the least recently used plan is
    /// dropped. The default is 8, or one for each combination of buckets if that is more.
    #[must_use]
    pub fn with_most_plans(self, count: usize) -> Self {
        Self { most_plans: Some(count.max(1)), ..self }
    }

    /// Makes the plans that are compiled from now on use the arenas of `other`, as those of one function do. Runs at the
    /// same time still get an arena each.
    #[must_use]
    pub fn sharing_arenas<J, P>(self, other: &Compiled<'_, J, P>) -> Self {
        Self { arenas: Arc::clone(&other.arenas), ..self }
    }

    /// Runs the function's graph on `inputs`, and returns new tensors. Inside another capture, the function becomes a
    /// part of that graph. While a tape is open, the plain function runs instead, so that the tape sees its ops.
    pub fn run(&self, inputs: &I) -> Result<O> {
        if self.buckets.is_empty() {
            return self.call(inputs, None);
        }
        let (padded, fits) = self.padded(inputs)?;
        let mut own = owned(&padded);
        let version = |tensor: &Tensor| tensor.known_holder().version();
        let versions: Vec<_> = own.iter().map(version).collect();
        let outputs = self.call(&padded, Some(inputs))?;
        let mut trimmed = owned(&outputs);
        internally(|| {
            for (buckets, fit) in zip(&self.buckets, fits) {
                buckets.trim_inputs(fit, &mut own)?;
                buckets.trim_outputs(fit, &mut trimmed)?;
            }
            for ((given, own), before) in zip(zip(inputs.tensors(), &own), versions) {
                if !given.is_shared_with(own) && version(own) != before {
                    given.copy_from(own)?;
                }
            }
            Ok(())
        })?;
        Ok(rebuilt(&outputs, trimmed))
    }

    fn padded(&self, inputs: &I) -> Result<(I, Vec<Fit>)> {
        check_all_usable("input", &inputs.tensors())?;
        let mut tensors = owned(inputs);
        let fits = internally(|| self.buckets.iter().map(|it| it.pad(&mut tensors)).collect())?;
        Ok((rebuilt(inputs, tensors), fits))
    }

    /// `unpadded` are the caller's tensors, if some of `inputs` may be copies of those.
    fn call(&self, inputs: &I, unpadded: Option<&I>) -> Result<O> {
        if is_capturing() || intercept::is_active(Role::Tape) {
            return without_custom(|| try_map(&(self.function)(inputs)?, &Tensor::copy));
        }
        let tensors = inputs.tensors();
        // Another thread may at any moment write a tensor that the plan has folded into a constant. The plan then
        // declines to run, and this loop compiles another, which reads that tensor in each run.
        loop {
            let entry = self.entry(inputs, &tensors)?;
            unpadded.map_or(Ok(()), |given| entry.plan.check_overlaps(&given.tensors()))?;
            if let Some(outputs) = entry.plan.run_if_current(&tensors)? {
                return Ok(rebuilt(&entry.outputs, outputs));
            }
        }
    }

    /// The plan for tensors like `inputs`, which is compiled unless the cache has it. With buckets, it takes them padded.
    pub fn plan(&self, inputs: &I) -> Result<Arc<Plan>> {
        in_op("graph", check_not_capturing)?;
        let (inputs, _) = &self.padded(inputs)?;
        Ok(Arc::clone(&self.entry(inputs, &inputs.tensors())?.plan))
    }

    /// How many plans have been compiled so far.
    pub fn compilations(&self) -> usize {
        self.compiler.lock().compilations
    }

    fn entry(&self, inputs: &I, tensors: &[&Tensor]) -> Result<Arc<Entry<I, O>>> {
        if let Some(entry) = self.cached(inputs, tensors) {
            return Ok(entry);
        }
        let mut compiler = self.compiler.lock();
        if let Some(entry) = self.cached(inputs, tensors) {
            return Ok(entry);
        }
        let is_outdated = |entry: &mut Arc<Entry<I, O>>| entry.plan.changed().next().is_some();
        let outdated: Vec<_> = self.entries.lock().extract_if(.., is_outdated).collect();
        let changed = outdated.iter().flat_map(|entry| entry.plan.changed());
        compiler.variables.extend(changed.map(|holder| (holder.id(), holder.clone())));
        let entry = Arc::new(isolated(|| self.compile(&mut compiler, inputs, tensors))?);

        let mut entries = self.entries.lock();
        let own = (0..entries.len()).filter(|&it| entries[it].setting.rank == entry.setting.rank);
        let combinations = self.buckets.iter().map(Buckets::count).fold(1, usize::saturating_mul);
        let most = self.most_plans.unwrap_or(combinations.max(MOST_PLANS));
        let evicted = own.rev().nth(most - 1).map(|oldest| entries.remove(oldest));
        entries.push(Arc::clone(&entry));
        // The lock is released before the evicted plan is dropped, which may wait for its device.
        drop((entries, evicted));
        Ok(entry)
    }

    fn cached(&self, inputs: &I, tensors: &[&Tensor]) -> Option<Arc<Entry<I, O>>> {
        let (mut entries, setting) = (self.entries.lock(), Setting::current());
        let index = entries.iter().rposition(|it| {
            it.setting == setting
                && it.inputs.has_form_of(inputs)
                && it.plan.takes(tensors)
                && it.plan.changed().next().is_none()
        })?;
        entries[index..].rotate_left(1);
        entries.last().cloned()
    }

    fn compile(
        &self,
        compiler: &mut Compiler,
        inputs: &I,
        tensors: &[&Tensor],
    ) -> Result<Entry<I, O>> {
        check_all_usable("input", tensors)?;
        let (variables, mut form) = (compiler.variables.keys().copied().collect(), None);
        let graph = capture::graph(tensors, variables, |placeholders| {
            let results = (self.function)(&rebuilt(inputs, placeholders))?;
            form = Some(results.map(&mut without_data));
            let results = results.tensors();
            check_all_usable("output", &results).map(|()| results.into_iter().cloned().collect())
        })?;
        let plan = Arc::new(in_op("graph", || Plan::new(graph, Arc::clone(&self.arenas)))?);
        compiler.compilations += 1;
        let (inputs, outputs) =
            (inputs.map(&mut without_data), form.expect("the function has run"));
        Ok(Entry { plan, setting: Setting::current(), inputs, outputs })
    }
}

fn owned(all: &impl Tensors) -> Vec<Tensor> {
    all.tensors().into_iter().cloned().collect()
}

/// Runs the copies around a replay, which the caller's interceptors see no more than its steps.
fn internally<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    in_op("graph", || without_custom(body))
}

fn check_all_usable(what: &str, tensors: &[&Tensor]) -> Result<()> {
    in_op("graph", || (0..).zip(tensors).try_for_each(|(index, it)| check_usable(what, index, it)))
}

impl<I, O> fmt::Debug for Compiled<'_, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({} plans)", self.entries.lock().len())
    }
}
