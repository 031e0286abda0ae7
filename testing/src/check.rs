//! Which checks a case gets, and what each is called.

use opwright_runtime::Kind;

use crate::inputs::Case;
use crate::op_under_test::{Candidate, Form, OpUnderTest};
use crate::runner::{Fault, Runner};
use crate::storage::Storage;

#[derive(Clone, Copy, Debug)]
pub(super) enum Check {
    /// No panic, all of each output written, and no input changed.
    Runs,
    Reference,
    Float64,
    Expected,
    /// One input, or all of them, stored in another way.
    Stored(Option<usize>, Storage),
    InPlace(Storage),
    /// On a device, while its default stream is busy.
    OtherStream,
    /// In a graph with at most this many inputs.
    Compiled(usize),
    CompiledInPlace,
    /// As the calls that it fuses, and also in such a graph.
    Unfused(Option<usize>),
}

/// Why the op does not take the case in the candidate's dtype, if it does not.
pub(super) fn refusal(subject: &OpUnderTest, candidate: Candidate, case: &Case) -> Option<String> {
    let refusal_of =
        |candidate| Runner { subject, candidate, form: Form::default() }.plain(case).ok()?.err();
    let reference =
        subject.reference(candidate, candidate.dtype).filter(|_| !candidate.is_reference());
    // What only another kernel refuses is that kernel's fault.
    refusal_of(reference.unwrap_or(candidate))
}

impl Check {
    /// The checks that other values and sizes can fail.
    pub(super) const OF_VALUES: [Self; 5] = [
        Self::Runs,
        Self::Reference,
        Self::Float64,
        Self::InPlace(Storage::Contiguous),
        Self::Compiled(1),
    ];

    /// For a kernel that the CPU has tested already, and that a device borrows.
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
        [Self::Runs, Self::Expected, Self::Reference, Self::Float64, Self::OtherStream]
            .into_iter()
            .chain(stored)
            .chain(in_place)
            .chain([Self::Compiled(usize::MAX), Self::Compiled(1), Self::CompiledInPlace])
            .chain([None, Some(1)].map(Self::Unfused))
            .collect()
    }

    /// What it means that the check failed.
    pub(super) fn describe(self, subject: &OpUnderTest, case: &Case) -> String {
        match self {
            _ if let Some(input) =
                (0..case.inputs.len()).find(|&input| self.splits_entries(case, input)) =>
            {
                format!(
                    "the result changes when `{}` is stored otherwise: repeated entries must be added up first, and may be out of order",
                    subject.inputs[input]
                )
            }
            Self::OtherStream => {
                "the kernel does not queue all of its work on the stream of its launch".to_owned()
            }
            Self::Compiled(_) => "the op gives another result in a graph".to_owned(),
            Self::CompiledInPlace => "the in-place form gives another result in a graph".to_owned(),
            Self::Unfused(_) => "the op disagrees with the calls under its `fuses`".to_owned(),
            Self::Runs => "a plain call goes wrong".to_owned(),
            Self::Reference => "a kernel disagrees with the reference kernel".to_owned(),
            Self::Float64 => {
                "a dtype disagrees with the reference kernel in double precision".to_owned()
            }
            Self::Expected => "the result is not what the sample expects".to_owned(),
            Self::Stored(Some(input), storage) => {
                format!("the result changes when `{}` is {}", subject.inputs[input], storage.name())
            }
            Self::Stored(None, storage) => {
                format!("the result changes when each input is {}", storage.name())
            }
            Self::InPlace(storage) => {
                format!("the in-place form goes wrong on a tensor that is {}", storage.name())
            }
        }
    }

    /// Whether it gives the op input `input` as an awkward sparse tensor.
    pub(super) fn splits_entries(self, case: &Case, input: usize) -> bool {
        matches!(self, Self::Stored(chosen, _) if chosen.is_none_or(|chosen| chosen == input))
            && case.inputs[input].items().iter().any(|it| it.sample.kind != Kind::Dense)
    }

    pub(super) fn run(
        self,
        subject: &OpUnderTest,
        candidate: Candidate,
        case: &Case,
    ) -> Result<(), Fault> {
        let runner = Runner { subject, candidate, form: Form::default() };
        let compiled = |given| Form { compiled: Some(given), is_unfused: false };
        match self {
            Self::Runs => runner.runs(case),
            Self::Reference => runner.agrees_with_reference(case),
            Self::Float64 => runner.agrees_with_float64(case),
            Self::Expected => runner.gives_expected(case),
            Self::OtherStream => runner.keeps_to_its_stream(case),
            Self::Stored(input, storage) => runner.reads_storage(case, input, storage),
            Self::InPlace(_) | Self::CompiledInPlace if subject.call_in_place.is_none() => Ok(()),
            Self::Unfused(_) if subject.fusion.is_none() => Ok(()),
            Self::Compiled(given) => runner.agrees_in_form(case, compiled(given), false),
            Self::CompiledInPlace => runner.agrees_in_form(case, compiled(usize::MAX), true),
            Self::Unfused(compiled) => {
                runner.agrees_in_form(case, Form { compiled, is_unfused: true }, false)
            }
            Self::InPlace(storage) => runner.works_in_place(case, storage),
        }
    }
}
