//! Graphs: the same model code, captured once, optimised, and replayed.
//!
//! ```text
//! capture -> passes, each verified -> a plan -> record once -> replay -> fetch
//! ```
//!
//! [`compile`] is the way in. [`cond`] and [`while_loop`] branch on a tensor's value, [`Replicas`] runs
//! one function on several devices, and a [`Rewrite`] teaches the passes something about an op.

mod buckets;
mod capture;
mod capture_events;
mod compiled;
mod control;
mod fetch;
mod ir;
mod overlaps;
mod passes;
mod plan;
mod print;
mod races;
mod replay;
mod replicas;
mod steps;
mod tensors;
mod uses;
mod verify;

pub use buckets::Buckets;
pub use capture::{dry_run, is_capturing, is_constant};
pub use compiled::{Compiled, compile};
pub use control::{cond, while_loop};
pub use fetch::{Item, Named, Pending, Run};
pub use passes::{Arena, Rewrite, Role, Site, StreamName};
#[doc(hidden)]
pub use passes::{Fusion, Pattern, REWRITES};
pub use plan::Plan;
pub use races::check_races;
pub use replay::Launches;
pub use replicas::{Replica, Replicas};
pub use steps::{Access, Memory, Step};
pub use tensors::Tensors;
pub(crate) use tensors::rebuilt;
