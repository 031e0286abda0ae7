//! Finds the calls that fall back from a device to the CPU.

use std::collections::BTreeSet;

use opwright_runtime::{DType, Family, Kind, Place, profile};

use crate::gradients::backward_pass;
use crate::inputs::Case;
use crate::op_under_test::{Candidate, Form, Run};
use crate::runner::Fault;
use crate::{Failure, OpUnderTest};

impl OpUnderTest {
    /// Runs each dense sample and its gradient at `place`, in each float dtype. Returns each op that fell back to the CPU
    /// on the way, with the dtype of the sample.
    pub fn fallbacks(&self, place: Place) -> Result<BTreeSet<(&'static str, DType)>, Failure> {
        let candidates = self.candidates(Place::Cpu).map_err(|error| self.failure(error))?;
        let is_tried = |it: &&Candidate| it.is_reference() && it.dtype.family() == Family::Float;
        let mut found = BTreeSet::new();
        for &candidate in candidates.iter().filter(is_tried) {
            let cases = self.samples.iter().filter_map(|it| Case::of(self, it, candidate).ok());
            for case in
                cases.filter(|case| case.all_inputs().all(|it| it.sample.kind == Kind::Dense))
            {
                let (outcome, profile) = profile::record(|| {
                    self.run_with_gradient(Candidate { place, ..candidate }, &case)
                });
                outcome.map_err(|Fault(fault)| {
                    self.failure(format!("in {}: {fault}", candidate.dtype))
                })?;
                found.extend(profile.fallbacks().iter().map(|it| (it.op, candidate.dtype)));
            }
        }
        Ok(found)
    }

    fn run_with_gradient(&self, candidate: Candidate, case: &Case) -> Result<(), Fault> {
        let call = self.call.or(self.call_in_place).expect("an op has a form to call");
        // Without a kernel to hold it to, the call chooses as a user's does.
        let candidate = Candidate { kernel: None, ..candidate };
        match self.run(Run { candidate, call, poison: 0, form: Form::default() }, case)? {
            Ok(_) if self.has_backward || self.op.is_none() => {
                backward_pass(self, case, candidate.place)
            }
            _ => Ok(()),
        }
    }
}
