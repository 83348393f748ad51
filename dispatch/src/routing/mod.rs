//! The routing of a mixture of experts: what lies before and after its grouped products.

mod kernel;

pub use self::kernel::{RoutingArgs, RoutingKernel, RoutingStep};
use crate::gemm::{CallError, GroupTable, RoutedRows};
use crate::hardware::Capability;
use crate::message::{Message, display_as_described};
use crate::mismatch::Mismatch;
use crate::types::{DType, MAX_EXTENT};

/// What a `[[routing]]` entry fixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Router {
    pub experts: u16,
    pub top_k: u8,
    pub logits: DType,
    /// Of the experts' results, and of their sum.
    pub dtype: DType,
    /// Whether a token's weights add up to 1, as they do not when its softmax is over all experts.
    pub normalises: bool,
}

impl Router {
    /// A lane keeps each of a token's choices.
    pub const MAX_TOP_K: u32 = 32;

    const fn is(self, other: Self) -> bool {
        (self.experts == other.experts && self.top_k == other.top_k)
            && (self.logits as u8 == other.logits as u8 && self.dtype as u8 == other.dtype as u8)
            && self.normalises == other.normalises
    }
}

/// The choice of each token's experts from a router's logits, and the weighted sum of their results.
///
/// Each `[[routing]]` entry gives its module a constant of this type, which needs
/// [its sizes](Self::with_shape) before it can be planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Routing {
    router: Router,
    has_shape: bool,
    tokens: usize,
    width: usize,
    first_expert: usize,
    groups: usize,
}

impl Routing {
    /// As many as a grouped product can have rows.
    const MAX_SLOTS: usize = 1 << 28;

    #[doc(hidden)]
    pub const fn from_router(router: Router) -> Self {
        Self {
            router,
            has_shape: false,
            tokens: 0,
            width: 0,
            first_expert: 0,
            groups: router.experts as usize,
        }
    }

    /// Sets the tokens, and the values in each expert's result for a token.
    pub const fn with_shape(self, tokens: usize, width: usize) -> Self {
        Self { has_shape: true, tokens, width, ..self }
    }

    /// Keeps only `count` experts from `first` on, which become groups 0 and up. Slots that have chosen
    /// another are left to the device that has it: they are not multiplied, and not added.
    pub const fn with_local_experts(self, first: usize, count: usize) -> Self {
        Self { first_expert: first, groups: count, ..self }
    }

    getters! {
        /// The tokens.
        fn tokens -> usize = tokens;
        /// The values in an expert's result for one token.
        fn width -> usize = width;
        /// The expert that is group 0.
        fn first_expert -> usize = first_expert;
        /// The experts that are here.
        fn groups -> usize = groups;
        /// The type of the logits.
        fn logits_dtype -> DType = router.logits;
        /// The type of the experts' results and of their sum.
        fn dtype -> DType = router.dtype;
        #[doc(hidden)]
        fn router -> Router = router;
    }

    /// The experts that a token chooses among.
    pub const fn experts(&self) -> usize {
        self.router.experts as usize
    }

    /// How many it chooses.
    pub const fn top_k(&self) -> usize {
        self.router.top_k as usize
    }

    /// The choices of all tokens, which are the m of the grouped products.
    pub const fn slots(&self) -> usize {
        self.tokens.saturating_mul(self.top_k())
    }

    /// That of the groups that it fills.
    #[doc(hidden)]
    pub const fn table(&self) -> GroupTable {
        let routing = RoutedRows {
            tokens: self.tokens,
            top_k: self.top_k(),
            first: self.first_expert as u32,
            all: self.router.experts as u32,
        };
        GroupTable { groups: self.groups, capacity: self.slots(), routing: Some(routing) }
    }

    #[doc(hidden)]
    pub fn check_table(&self, table: &GroupTable) -> Result<(), CallError> {
        if (GroupTable { capacity: self.slots(), ..*table }) == self.table() {
            return Ok(());
        } else if table.groups != self.groups {
            return Err(CallError::WrongGroups { expected: self.groups, found: table.groups });
        }
        let found = table.routing.map(|routing| [routing.tokens, routing.top_k]);
        Err(CallError::WrongRouting { m: self.slots(), top_k: Some(self.top_k()), found })
    }

    /// Whether any target could run it.
    #[doc(hidden)]
    pub const fn validate(&self) -> Result<(), Mismatch> {
        if !self.has_shape {
            Err(Mismatch::NoLength)
        } else if self.groups == 0 || self.first_expert.saturating_add(self.groups) > self.experts()
        {
            Err(Mismatch::Groups)
        } else if self.slots() > Self::MAX_SLOTS
            || self.width > MAX_EXTENT
            || RoutingStep::Combine.blocks(self) > MAX_EXTENT as u64
        {
            Err(Mismatch::Grid)
        } else {
            Ok(())
        }
    }

    pub(crate) const fn describe(self, out: &mut Message) -> &mut Message {
        out.text("the routing of ").number(self.tokens as u64).text(" ").text(self.dtype().name());
        out.text(" tokens to ").number(self.top_k() as u64).text(" of ");
        out.number(self.experts() as u64).text(" experts")
    }

    /// Why it is invalid, or nothing.
    #[doc(hidden)]
    pub const fn fault(&self) -> &'static str {
        match self.validate() {
            Ok(()) => "",
            Err(Mismatch::NoLength) => "nothing has set its sizes; call `with_shape`",
            Err(Mismatch::Groups) => {
                "`with_local_experts` must name one or more of the experts that exist"
            }
            Err(_) => "there can be 2^28 slots, and fewer than 2^31 values in a row",
        }
    }

    #[allow(clippy::wildcard_enum_match_arm, reason = "the advice on the rest is shared")]
    pub(crate) const fn advise(
        self,
        mismatch: Mismatch,
        gpu: Capability,
        out: &mut Message,
    ) -> &mut Message {
        match mismatch {
            Mismatch::NoLength | Mismatch::Groups | Mismatch::Grid => out.text(self.fault()),
            Mismatch::Expression => out.text("it is declared in another set; load that one"),
            _ => mismatch.advise_on_device(gpu, out),
        }
    }
}

display_as_described!(Routing);
