//! Faults that are made on purpose, which show in a rehearsal that the other work goes on.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Planted {
    Hang,
    Trap,
    WrongResult,
}

impl Planted {
    pub const ALL: [Self; 3] = [Self::Hang, Self::Trap, Self::WrongResult];

    /// Of the kernel that has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hang => "planted_hang",
            Self::Trap => "planted_fault",
            Self::WrongResult => "planted_wrong",
        }
    }
}
