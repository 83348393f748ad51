//! Where a transform's items lie in its buffers.

use super::{InvalidTransform, Placement, Transform};
use crate::compare::same_text;
use crate::types::{Parameter, Role};

/// The settings that say where rows start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Spacing {
    parameter_pitches: [u32; Transform::MAX_PARAMETERS],
    output_pitches: [u32; Transform::MAX_OUTPUTS],
    indexed_rows: u32,
    /// A setting that the closure has no use for. A builder cannot fail, so planning reports it.
    mistake: Option<InvalidTransform>,
}

const UNSET: u32 = u32::MAX;

impl Spacing {
    pub(super) const DENSE: Self = Self {
        parameter_pitches: [UNSET; _],
        output_pitches: [UNSET; _],
        indexed_rows: UNSET,
        mistake: None,
    };
}

impl Transform {
    /// With the rows of the closure's `Matrix` of this name so many elements apart, as those of a
    /// slice of a wider matrix are. With 0, every row reads the same elements.
    pub const fn with_pitch(self, name: &str, pitch: usize) -> Self {
        let mut rest = self.parameters();
        while let [parameter, others @ ..] = rest {
            if same_text(parameter.name(), name) && matches!(parameter.role(), Role::Matrix) {
                let mut transform = self.within_limit(pitch);
                transform.spacing.parameter_pitches[parameter.index as usize] = pitch as u32;
                return transform;
            }
            rest = others;
        }
        self.mistaken(InvalidTransform::NoMatrix)
    }

    /// The same for an output that is a `Matrix` or `Indexed`. Outputs count from 0.
    pub const fn with_output_pitch(self, output: usize, pitch: usize) -> Self {
        if output >= self.outputs() || !self.placement(output).has_pitch() {
            return self.mistaken(InvalidTransform::NoMatrixOutput);
        }
        let mut transform = self.within_limit(pitch);
        transform.spacing.output_pitches[output] = pitch as u32;
        transform
    }

    /// With so many rows in each `Indexed` output. A row whose index is not below that is skipped.
    pub const fn with_indexed_rows(self, rows: usize) -> Self {
        if self.expression.row_indices.is_none() {
            return self.mistaken(InvalidTransform::NotIndexed);
        }
        let mut transform = self.within_limit(rows);
        transform.spacing.indexed_rows = rows as u32;
        transform
    }

    const fn within_limit(self, count: usize) -> Self {
        if count > Self::MAX_COLUMNS { self.mistaken(InvalidTransform::TooLarge) } else { self }
    }

    const fn mistaken(mut self, mistake: InvalidTransform) -> Self {
        self.spacing.mistake = Some(mistake);
        self
    }

    /// The rows of each `Indexed` output, once they have been set.
    pub const fn indexed_rows(&self) -> Option<usize> {
        match self.spacing.indexed_rows {
            UNSET => None,
            rows => Some(rows as usize),
        }
    }

    /// The elements from one row to the next, in an input that has a value for each item.
    pub const fn pitch(&self, parameter: &Parameter) -> usize {
        self.pitch_or_columns(self.spacing.parameter_pitches[parameter.index as usize])
    }

    /// The same in an output. It is 1 in one that has a value for each row.
    pub const fn output_pitch(&self, output: usize) -> usize {
        if output >= self.outputs() {
            0
        } else if self.placement(output).has_items() {
            self.pitch_or_columns(self.spacing.output_pitches[output])
        } else {
            1
        }
    }

    const fn pitch_or_columns(&self, pitch: u32) -> usize {
        if pitch == UNSET { self.columns } else { pitch as usize }
    }

    #[doc(hidden)]
    pub const fn placement(&self, output: usize) -> Placement {
        self.expression.outputs[output].placement
    }

    /// The elements that one of [`Self::parameters`] must have. A table can have any number.
    pub const fn parameter_len(&self, parameter: &Parameter) -> usize {
        match parameter.role() {
            Role::PerItem | Role::Matrix => self.span(self.rows, self.pitch(parameter)),
            Role::PerRow => self.rows,
            Role::PerColumn => self.columns,
            Role::Scalar | Role::Table => 0,
        }
    }

    /// The elements that an output must have.
    pub const fn output_len(&self, output: usize) -> usize {
        if output >= self.outputs() {
            return 0;
        }
        match (self.placement(output), self.indexed_rows()) {
            (Placement::PerRow, _) => self.rows,
            (Placement::Indexed, Some(rows)) => self.span(rows, self.output_pitch(output)),
            (Placement::Dense | Placement::Matrix | Placement::Indexed, _) => {
                self.span(self.rows, self.output_pitch(output))
            }
        }
    }

    /// The last row needs no gap after it.
    const fn span(&self, rows: usize, pitch: usize) -> usize {
        if rows == 0 || self.columns == 0 {
            return 0;
        }
        (rows - 1).saturating_mul(pitch).saturating_add(self.columns)
    }

    /// Whether it can be planned, on any target.
    #[doc(hidden)]
    pub const fn validate(&self) -> Result<(), InvalidTransform> {
        let is_too_large = self.rows > Self::MAX_COLUMNS || self.columns > Self::MAX_COLUMNS;
        if let Some(mistake) = self.spacing.mistake {
            return Err(mistake);
        } else if !self.has_len {
            return Err(InvalidTransform::NoLength);
        } else if self.has_rows() && is_too_large {
            return Err(InvalidTransform::TooLarge);
        } else if self.expression.row_indices.is_some() && self.indexed_rows().is_none() {
            return Err(InvalidTransform::NoIndexedRows);
        }
        let mut output = 0;
        while output < self.outputs() {
            let has_items = self.placement(output).has_items();
            if has_items && self.output_pitch(output) < self.columns {
                return Err(InvalidTransform::ShortPitch);
            } else if !has_items && self.columns == 0 && self.rows > 0 {
                return Err(InvalidTransform::EmptyRows);
            }
            output += 1;
        }
        Ok(())
    }
}
