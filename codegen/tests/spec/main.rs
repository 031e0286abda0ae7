//! Tests of the front end: from the text of a spec to its model or its errors.

mod external;
mod limits;
mod manual;
mod mistakes;
mod model;
mod paddle;
mod saved_forms;
mod support;
