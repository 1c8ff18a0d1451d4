//! Input past a stated limit, and stored data that cannot be trusted, get a quick and clear refusal.

mod budget;
mod checkpoints;
mod input;
