//! Nothing that comes from outside makes memory, the log, descriptors, keys or a script's call grow without a bound.

mod answers;
mod connections;
mod marks;
mod slow_calls;
mod tables;
