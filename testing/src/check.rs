//! Which checks a case gets, and what each is called.

use crate::inputs::Case;
use crate::op_under_test::{Candidate, Form, OpUnderTest};
use crate::runner::{Fault, Runner};
use crate::storage::Storage;

#[derive(Clone, Copy, Debug)]
pub(super) enum Check {
    /// The call does not panic, writes all of each output, and changes no input.
    Runs,
    /// A row kernel agrees with its body, run plainly.
    Plain,
    /// The kernel agrees with the reference kernel.
    Reference,
    /// The dtype agrees with double precision.
    Float64,
    /// The outputs are those that the sample expects.
    Expected,
    /// The result is unchanged when the input of this number, or for `None` every input, has this storage.
    Stored(Option<usize>, Storage),
    /// The in-place form is right on a target with this storage.
    InPlace(Storage),
    /// On a device, the call is right on a second stream while the default stream is busy.
    OtherStream,
    /// The result is unchanged in a graph that has at most this many inputs, and the other tensors as constants.
    Compiled(usize),
    CompiledInPlace,
    /// The op agrees with the calls under its `fuses`. A number puts those calls in a graph, as in `Compiled`.
    Unfused(Option<usize>),
}

/// Returns the error with which the op refuses the case in the candidate's dtype, if it does.
pub(super) fn refusal(tested: &OpUnderTest, candidate: Candidate, case: &Case) -> Option<String> {
    let runner = Runner { tested, candidate, form: Form::default() };
    // The reference kernel decides. If only the candidate refuses the case, a check reports that as a fault.
    runner.reference().unwrap_or(runner).plain(case).ok()?.err()
}

impl Check {
    /// The checks that are repeated on each variation of a case, such as an empty axis or a NaN.
    pub(super) const OF_VALUES: [Self; 6] = [
        Self::Runs,
        Self::Plain,
        Self::Reference,
        Self::Float64,
        Self::InPlace(Storage::Contiguous),
        Self::Compiled(1),
    ];

    /// The checks for a device that runs the CPU's kernel. That kernel has had every check on the CPU, so these
    /// only test that the data gets there and back.
    pub(super) const OF_TRANSFERS: [Self; 7] = [
        Self::Runs,
        Self::Reference,
        Self::Stored(None, Storage::Stepped),
        Self::InPlace(Storage::Contiguous),
        Self::InPlace(Storage::Stepped),
        Self::Compiled(usize::MAX),
        Self::CompiledInPlace,
    ];

    pub(super) fn all(case: &Case) -> Vec<Self> {
        let present: Vec<_> = (0..case.inputs.len())
            .filter(|&index| !case.inputs[index].items().is_empty())
            .collect();
        let choices = present.iter().copied().map(Some).chain((present.len() > 1).then_some(None));
        let storages = || Storage::WRITABLE.into_iter().skip(1).chain(Storage::BROADCAST);
        let stored =
            choices.flat_map(|input| storages().map(move |storage| Self::Stored(input, storage)));
        let in_place = Storage::WRITABLE.map(Self::InPlace);
        [Self::Runs, Self::Expected, Self::Plain, Self::Reference, Self::Float64, Self::OtherStream]
            .into_iter()
            .chain(stored)
            .chain(in_place)
            .chain([Self::Compiled(usize::MAX), Self::Compiled(1), Self::CompiledInPlace])
            .chain([None, Some(1)].map(Self::Unfused))
            .collect()
    }

    /// Says what a failure of this check means, for the first line of the report.
    pub(super) fn describe(self, tested: &OpUnderTest, case: &Case) -> String {
        match self {
            _ if let Some(input) =
                (0..case.inputs.len()).find(|&input| self.splits_entries(case, input)) =>
            {
                format!(
                    "the result changes when `{}` is stored otherwise: repeated entries must be added up first, and may be out of order",
                    tested.inputs[input]
                )
            }
            Self::OtherStream => {
                "the kernel does not queue all of its work on the stream of its launch".to_owned()
            }
            Self::Compiled(_) => "the op gives another result in a graph".to_owned(),
            Self::CompiledInPlace => "the in-place form gives another result in a graph".to_owned(),
            Self::Unfused(_) => "the op disagrees with the calls under its `fuses`".to_owned(),
            Self::Runs => "a plain call goes wrong".to_owned(),
            Self::Plain => "a row kernel disagrees with its body, run plainly".to_owned(),
            Self::Reference => "a kernel disagrees with the reference kernel".to_owned(),
            Self::Float64 => {
                "a dtype disagrees with the reference kernel in double precision".to_owned()
            }
            Self::Expected => "the result is not what the sample expects".to_owned(),
            Self::Stored(Some(input), storage) => {
                format!("the result changes when `{}` is {}", tested.inputs[input], storage.name())
            }
            Self::Stored(None, storage) => {
                format!("the result changes when each input is {}", storage.name())
            }
            Self::InPlace(storage) => {
                format!("the in-place form goes wrong on a tensor that is {}", storage.name())
            }
        }
    }

    /// Whether this check passes input number `input` as a sparse tensor with repeated and unsorted entries.
    pub(super) fn splits_entries(self, case: &Case, input: usize) -> bool {
        matches!(self, Self::Stored(chosen, _) if chosen.is_none_or(|chosen| chosen == input))
            && case.is_sparse(input)
    }

    pub(super) fn run(
        self,
        tested: &OpUnderTest,
        candidate: Candidate,
        case: &Case,
    ) -> Result<(), Fault> {
        let runner = Runner { tested, candidate, form: Form::default() };
        let compiled = |given| Form { compiled: Some(given), is_unfused: false };
        match self {
            Self::Runs => runner.runs(case),
            Self::Plain => runner.agrees_with_its_body(case),
            Self::Reference => runner.agrees_with_reference(case),
            Self::Float64 => runner.agrees_with_float64(case),
            Self::Expected => runner.gives_expected(case),
            Self::OtherStream => runner.keeps_to_its_stream(case),
            Self::Stored(input, storage) => runner.reads_storage(case, input, storage),
            Self::InPlace(_) | Self::CompiledInPlace if tested.call_in_place.is_none() => Ok(()),
            Self::Unfused(_) if tested.fusion.is_none() => Ok(()),
            Self::Compiled(given) => runner.agrees_in_form(case, compiled(given), false),
            Self::CompiledInPlace => runner.agrees_in_form(case, compiled(usize::MAX), true),
            Self::Unfused(compiled) => {
                runner.agrees_in_form(case, Form { compiled, is_unfused: true }, false)
            }
            Self::InPlace(storage) => runner.works_in_place(case, storage),
        }
    }
}
