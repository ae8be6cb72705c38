//! Plays a scenario: backends that misbehave on command, and load that does not wait for answers.
//! async-io's timers are exact, where a millisecond tick would add a tenth to a 10 ms backend.

pub mod backends;
pub mod load;
mod wire;
