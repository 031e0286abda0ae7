//! From a call to its results.
//!
//! ```text
//! choose the kernel -> infer the outputs -> find where they go -> lock -> prepare inputs
//!     -> run, or queue on a stream -> deliver
//! ```
//!
//! Everything that can refuse a call comes before the first write, so a refused call changes
//! nothing. The runtime knows no op: a generated [`Op`] tells it all that it needs.

mod accumulate;
mod backward;
mod call;
mod choose;
mod destination;
mod execute;
mod expression;
mod formula;
mod function;
pub(crate) mod hooks;
mod infer;
mod inputs;
mod job;
mod op;
mod operators;
mod outputs;
mod policy;
mod prepare;
mod recording;
mod run;
mod sharding;
mod shortcut;
mod trial;

pub(crate) use accumulate::accumulate;
pub(crate) use backward::wanting;
pub use backward::{Backward, DERIVATIVES, Derivative, Saved, SavedArgument, if_wanted};
pub use call::{Call, Flag, Input, Outputs, OwnedCall, TensorArgument};
pub(crate) use choose::Choice;
pub(crate) use destination::check_fits;
pub use expression::Expression;
pub use function::WriteBack;
pub use op::{DTypeSelector, Entry, Op, Param, PlaceSelector, Rule};
pub use operators::{BinaryOp, OPERATORS, Operand, Operator, Operators, UnaryOp, number_as_input};
pub use policy::Policy;
pub(crate) use prepare::InputConversion;
pub(crate) use recording::{Chosen, with_recorder};
pub(crate) use run::{Code, Operands};
pub use sharding::{Sharding, SpmdRule};
pub use trial::Trial;
