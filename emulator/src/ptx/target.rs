//! PTX versions and targets, and which drivers and GPUs accept them.

use std::fmt;

/// A PTX ISA version as `10 * major + minor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u32);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once('.')?;
        let (major, minor) = (major.parse::<u8>().ok()?, minor.parse::<u8>().ok()?);
        (minor < 10).then(|| Self(10 * u32::from(major) + u32::from(minor)))
    }

    /// Whether NVIDIA released this version, or may yet.
    pub fn exists(self) -> bool {
        matches!(self.0, 23 | 30..=32 | 40..=43 | 50 | 60..=65 | 70..=78 | 80..=88 | 90..)
    }

    /// The newest version that a driver compiles, given its CUDA version such as 12040.
    pub fn newest_for_driver(cuda: u32) -> Self {
        Self(match (cuda / 1000, (cuda % 1000 / 10).min(9)) {
            (..=9, _) => 62,
            (10, minor) => 63 + minor,
            // CUDA 12.6 brought no new ISA version.
            (12, minor @ 6..) => 79 + minor,
            (major, minor) => 10 * (major - 4) + minor,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 10, self.0 % 10)
    }
}

/// A `.target` such as `sm_90a`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub sm: u32,
    reach: Reach,
    /// The first version of the ISA to have this target.
    pub since: Version,
}

/// The GPUs that can run a target's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    AllLater,
    Family,
    Architecture,
}

impl Target {
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"))?;
        let (digits, reach) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(digits), _) => (digits, Reach::Architecture),
            (_, Some(digits)) => (digits, Reach::Family),
            _ => (name, Reach::AllLater),
        };
        let sm = digits.parse().ok()?;
        let since = match (sm, reach) {
            (50, Reach::AllLater) => 40,
            (52, Reach::AllLater) => 41,
            (53, Reach::AllLater) => 42,
            (60..=62, Reach::AllLater) => 50,
            (70, Reach::AllLater) => 60,
            (72, Reach::AllLater) => 61,
            (75, Reach::AllLater) => 63,
            (80, Reach::AllLater) => 70,
            (86, Reach::AllLater) => 71,
            (87, Reach::AllLater) => 74,
            (89 | 90, Reach::AllLater) => 78,
            (90, Reach::Architecture) => 80,
            (100 | 101 | 120, Reach::Family) | (103 | 121, _) => 88,
            (100 | 101, _) => 86,
            (120, _) => 87,
            (88, Reach::AllLater) | (110, _) => 90,
            _ => return None,
        };
        Some(Self { sm, reach, since: Version(since) })
    }

    pub fn is_portable(self) -> bool {
        self.reach == Reach::AllLater
    }

    pub fn runs_on(self, sm: u32) -> bool {
        match self.reach {
            Reach::AllLater => sm >= self.sm,
            Reach::Family => sm >= self.sm && sm / 10 == self.sm / 10,
            Reach::Architecture => sm == self.sm,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.reach {
            Reach::AllLater => "",
            Reach::Family => "f",
            Reach::Architecture => "a",
        };
        write!(f, "sm_{}{suffix}", self.sm)
    }
}
