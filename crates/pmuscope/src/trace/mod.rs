//! What is traced: the `options`, and which tracepoints their patterns have turned on.

mod options;
mod points;

pub(crate) use options::{Rule, Tracing};
pub(crate) use points::{Points, Selection, may_be_on};
