//! What the offline and the online tuner share.

mod race;
mod record;

pub use self::race::{Lane, Race, Standing};
pub use self::record::{Clock, FORMAT, GENERATOR, Quoted, Subject, TuningRecord, write_file};
