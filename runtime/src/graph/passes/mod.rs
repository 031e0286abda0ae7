//! The passes that turn a captured graph into a plan, in order. Each is a plain function, whose result is verified.

mod addresses;
mod compact;
mod conversions;
mod cse;
mod dce;
mod epilogues;
mod fold;
mod fusion;
mod growth;
mod layouts;
mod memory;
mod patterns;
mod prepare;
mod rewrites;
mod streams;
mod write_through;

pub use memory::Arena;
pub(super) use memory::{Offsets, arena_place};
pub use patterns::{Fusion, Pattern};
pub use rewrites::{REWRITES, Rewrite, Site};
pub use streams::{Role, StreamName};
pub(super) use streams::{Schedule, is_self_contained};

use super::ir::Graph;
use super::verify::{Stage, verify};
use crate::error::Result;
use rewrites::Phase;

pub(super) fn run(graph: &mut Graph) -> Result<(Schedule, Offsets)> {
    let mut stage = Stage::Captured;
    verify(graph, stage, "capture")?;
    macro_rules! passes {
        ($($name:literal: $pass:expr;)*) => {$(
            $pass;
            verify(graph, stage, $name)?;
        )*};
    }

    passes! {
        "merge conversions": conversions::merge(graph);
        "CSE": cse::eliminate(graph);
        "DCE": dce::eliminate(graph);
        "rewrite before fusion": rewrites::apply(graph, Phase::BeforeFusion)?;
        "fuse patterns": rewrites::apply(graph, Phase::Fusion)?;
        "rewrite after fusion": rewrites::apply(graph, Phase::AfterFusion)?;
        "choose layouts": layouts::choose(graph);
    }
    stage = Stage::Prepared;
    passes! {
        "prepare inputs": prepare::insert_conversions(graph)?;
        "merge conversions": conversions::merge(graph);
        "CSE": cse::eliminate(graph);
        "DCE": dce::eliminate(graph);
        "fold constants": fold::fold(graph)?;
        "fuse kernels": fusion::fuse_kernels(graph);
        "write through": write_through::skip_copies(graph);
        "fuse epilogues": epilogues::fuse(graph);
    }
    stage = Stage::Addressed;
    passes! {
        "copy addresses": addresses::insert_copies(graph);
    }
    let schedule = streams::assign(graph);
    verify(graph, stage, "assign streams")?;
    passes! {
        "compact": compact::compact(graph);
    }
    let offsets = memory::plan(graph, &schedule)?;
    Ok((schedule, offsets))
}
