//! From a call to its results.
//!
//! ```text
//! interceptors -> resolve, or find in the cache -> bind
//! resolve:  choose the kernel -> infer the outputs -> plan each input's conversion and each output's memory
//! bind:     allocate -> lock -> convert inputs -> run, or queue on a stream -> deliver
//! ```
//!
//! Everything that can refuse a call comes before the first write, so a refused call changes
//! nothing. The runtime knows no op: a generated [`Op`] tells it all that it needs.

#[cfg(feature = "distributed")]
mod accumulate;
mod backward;
mod bind;
mod cache;
mod call;
mod choice;
mod choose;
mod conversion;
#[cfg(feature = "autograd")]
mod derived;
mod destination;
mod device_program;
mod executable;
mod expression;
mod function;
mod infer;
mod inputs;
mod op;
mod operators;
mod outputs;
mod policy;
mod prepared;
mod resolve;
pub(crate) mod rows;
mod run;
mod shapes;
mod sharding;
mod signature;
mod wanted;

#[cfg(feature = "distributed")]
pub(crate) use accumulate::{accumulate, sum_along};
pub use backward::{Backward, Saved, SavedArgument};
pub(crate) use cache::forget_resolved_calls;
pub use call::{Call, Flag, Input, TensorArgument};
pub(crate) use choice::Choice;
pub(crate) use conversion::InputConversion;
pub(crate) use destination::{OutputAlias, check_fits};
pub(crate) use executable::{Code, Executable, Operand as KernelOperand, OperandLists, Storage};
pub use expression::Expression;
pub use function::WriteBack;
pub use op::{DTypeSelector, Entry, Op, Param, PlaceSelector, Rule};
pub use operators::{BinaryOp, OPERATORS, Operand, Operator, Operators, UnaryOp, number_as_input};
pub use policy::Policy;
pub use prepared::PreparedCall;
pub use rows::{Along, TracedRows};
pub use run::{Outputs, OwnedCall};
pub use shapes::{Dim, Pattern, Shapes};
pub use sharding::{Sharding, SpmdRule};
pub use wanted::if_wanted;
pub(crate) use wanted::wanting;
