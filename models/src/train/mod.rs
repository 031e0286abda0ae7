//! A small transformer that learns to predict the next byte of a text.

mod batches;
mod model;
mod state;
#[cfg(test)]
mod tests;

pub use batches::Batches;
pub use model::{CONTEXT, Transformer};
pub use state::State;
