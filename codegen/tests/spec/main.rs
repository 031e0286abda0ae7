//! Tests of the front end: from the text of a spec to its model or its errors.

mod limits;
mod manual;
mod mistakes;
mod model;
mod saved_forms;
mod support;
