//! How a start must end when a server and `etl` do not trust each other.

use crate::support::*;

/// Exit code 1 shows that it did not wait for `startup_timeout`, which ends with 3.
#[track_caller]
pub fn assert_wrong_credentials(pipeline: &Pipeline, server: &str) -> Outcome {
    let outcome = pipeline.command("run", &[]).exits(1).mentions(&[server]);
    let message = outcome.output().to_lowercase();
    assert!(
        ["credentials", "password", "authenticat"].iter().any(|word| message.contains(word)),
        "{message}"
    );
    outcome
}

/// A failed handshake may be taken for final, or tried again until `startup_timeout`.
#[track_caller]
pub fn assert_no_handshake(pipeline: Pipeline, facts: &[&str]) {
    let outcome = pipeline.set("runtime.startup_timeout=3s").command("run", &[]).mentions(facts);
    assert!(matches!(outcome.code, 1 | 3), "{outcome:?}");
}
