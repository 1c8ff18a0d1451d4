//! Five outages from public post-mortems. In each, a job looked alive while it did nothing, and its log
//! pointed away from the cause.

mod closed_connection;
mod dry_pool;
mod endless_start;
mod quiet_producer;
mod unanswered_lookup;
