//! All that training changes: the weights, Adam's moments and the number of steps. A checkpoint holds just that.

use std::iter::zip;
use std::path::Path;

use anyhow::{Context, ensure};
use opwright::distributed::{self, Group};
use opwright::prelude::*;
use opwright::{autograd, ops, random, safetensors};

use super::model::{CONTEXT, OF_BYTES};

const LEARNING_RATE: f32 = 2e-3;

/// The state of one rank's training run.
pub struct State {
    names: Vec<String>,
    weights: Vec<Tensor>,
    moments: Vec<[Tensor; 2]>,
    steps: Tensor,
    /// The loss of the last step.
    loss: Tensor,
    seed: Tensor,
    learning_rate: Tensor,
}

impl State {
    /// The state before the first step, with weights drawn from `seed`.
    pub fn new(seed: u64, place: Place) -> Result<Self> {
        let (names, weights): (_, Vec<_>) =
            random::with_seed(seed, || OF_BYTES.initial_weights())?.into_iter().unzip();
        let zeros = |weight: &Tensor| Tensor::zeros(weight.dims(), DType::F32)?.to(place);
        let moments = weights.iter().map(|it| Ok([zeros(it)?, zeros(it)?]));
        Ok(Self {
            names,
            moments: moments.collect::<Result<_>>()?,
            weights: weights.iter().map(|it| it.to(place)).collect::<Result<_>>()?,
            steps: Tensor::scalar(0i64)?.to(place)?,
            loss: Tensor::scalar(f32::NAN)?.to(place)?,
            seed: Tensor::scalar(seed.cast_signed())?,
            learning_rate: Tensor::scalar(LEARNING_RATE)?.to(place)?,
        })
    }

    /// The number of steps taken so far.
    pub fn steps(&self) -> Result<u64> {
        self.steps.to_scalar().map(i64::cast_unsigned)
    }

    /// The loss of the last step, or NaN before the first.
    pub fn last_loss(&self) -> Result<f32> {
        self.loss.to_scalar()
    }

    /// This rank's term of the mean loss. `windows` are its part of a batch of `batch`.
    pub fn loss_term(&self, windows: &Tensor, batch: usize) -> Result<Tensor> {
        OF_BYTES.total_loss(&self.weights, windows)? / (batch * CONTEXT) as f64
    }

    /// Takes a step, and gives the whole batch's loss before it.
    pub fn step(&self, windows: &Tensor, batch: usize) -> Result<Tensor> {
        let (term, gradients) =
            autograd::summed_gradients(&self.weights, || self.loss_term(windows, batch))?;
        self.steps.copy_from(&(&self.steps + 1)?)?;
        let updates = zip(zip(&self.weights, &gradients), &self.moments);
        for ((weight, gradient), [first, second]) in updates {
            ops::adam_(weight, gradient, first, second, &self.steps, &self.learning_rate)?;
        }
        ops::copy_(&self.loss, &distributed::all_reduce(&term)?)
    }

    /// Rank 0 writes the checkpoint. The file is replaced only once the new one is whole.
    pub fn save(&self, path: &Path) -> Result<()> {
        if distributed::rank() == 0 { safetensors::save(path, self.named()) } else { Ok(()) }
    }

    /// Rank 0 reads the checkpoint, if it exists, and sends the state to the other ranks.
    pub fn resume(&self, path: &Path) -> anyhow::Result<()> {
        if distributed::rank() == 0 && path.try_exists()? {
            self.load(path).with_context(|| format!("cannot resume from {}", path.display()))?;
        }
        for (_, tensor) in self.named() {
            tensor.copy_from(&Group::all().broadcast(tensor, 0)?)?;
        }
        Ok(())
    }

    fn load(&self, path: &Path) -> anyhow::Result<()> {
        let (saved, seed) = (safetensors::load(path)?, self.seed.to_scalar::<i64>()?);
        for (name, tensor) in self.named() {
            let found = saved.get(&name).with_context(|| format!("it has no `{name}`"))?;
            let (meta, expected) = (found.meta(), tensor.meta());
            ensure!(meta == expected, "`{name}` is {meta:?}, not {expected:?}");
            tensor.copy_from(found)?;
        }
        let found = self.seed.to_scalar::<i64>()?;
        ensure!(found == seed, "it is of a run with `--seed {}`", found.cast_unsigned());
        Ok(())
    }

    fn named(&self) -> impl Iterator<Item = (String, &Tensor)> {
        let parameters = zip(&self.names, zip(&self.weights, &self.moments));
        let of_weights = parameters.flat_map(|(name, (weight, [first, second]))| {
            [("", weight), (".moment1", first), (".moment2", second)]
                .map(|(suffix, it)| (format!("{name}{suffix}"), it))
        });
        let others = [("steps", &self.steps), ("loss", &self.loss), ("seed", &self.seed)];
        of_weights.chain(others.map(|(name, it)| (name.to_owned(), it)))
    }
}
