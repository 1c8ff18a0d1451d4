//! Summaries of bounded size, for `approx_distinct`, `percentile` and `top`. Each can be merged and stored.

mod frequent;
mod histogram;
mod unique_count;

pub use frequent::Frequent;
pub use histogram::Histogram;
pub use unique_count::UniqueCount;
