//! Values from the other lanes of a warp. All of its lanes must be at each of these.

use tilebake_dispatch::Arch;

use super::{Global, IntoValue, Number, Pred, U32, Vector, WARP_SIZE};

/// The distances in a scan or a reduction over `lanes` lanes, the least first.
pub(crate) fn doublings(lanes: u32) -> impl Iterator<Item = u32> {
    (0..lanes.ilog2()).map(|power| 1 << power)
}

impl<'k> U32<'k> {
    #[track_caller]
    fn shuffle(self, mode: &str, other: U32<'k>) -> Self {
        let (result, limit) = (self.k.register(), if mode == "up" { 0 } else { WARP_SIZE - 1 });
        self.k.emit(format_args!("shfl.sync.{mode}.b32 {result},{self},{other},{limit},-1"));
        result
    }

    /// Only the lowest five bits of `lane` count.
    #[track_caller]
    pub(crate) fn of_lane(self, lane: impl IntoValue<'k, u32>) -> Self {
        self.shuffle("idx", lane.into_value(self.k))
    }

    /// Lane 0's value.
    #[track_caller]
    pub(crate) fn broadcast(self) -> Self {
        self.of_lane(0)
    }

    /// That of the lane `distance` lower, or its own if there is none.
    #[track_caller]
    pub(crate) fn of_lane_below(self, distance: u32) -> Self {
        self.shuffle("up", self.k.constant(distance))
    }

    /// The sum over this lane and those below it.
    #[track_caller]
    pub(crate) fn running_total(self) -> Self {
        let mut total = self;
        for distance in doublings(WARP_SIZE) {
            total = total + self.k.lane_id().lt(distance).select(0, total.of_lane_below(distance));
        }
        total
    }
}

impl<'k> Number<'k> {
    #[track_caller]
    fn shuffle(self, mode: &str, other: u32) -> Self {
        let mut words = self.words();
        for word in &mut words {
            *word = word.shuffle(mode, self.k.constant(other));
        }
        self.k.join(self.dtype, &words)
    }

    #[track_caller]
    pub(crate) fn of_lane(self, lane: u32) -> Self {
        self.shuffle("idx", lane)
    }

    /// That of the lane `distance` lower, or its own if there is none.
    #[track_caller]
    pub(crate) fn of_lane_below(self, distance: u32) -> Self {
        self.shuffle("up", distance)
    }

    /// The sum over each aligned group of `lanes` lanes, with the same bits in all of them.
    #[track_caller]
    pub(crate) fn total_over(self, lanes: u32) -> Self {
        self.fold_over(lanes, |a, b| a + b)
    }

    /// The greatest of the warp's i32s.
    #[track_caller]
    pub(crate) fn warp_max(self) -> Self {
        if self.k.arch.is_at_least(Arch::Sm80) {
            self.k.calculate(self.dtype, "redux.sync.max.s32", format_args!("{self},-1"))
        } else {
            self.fold_over(WARP_SIZE, Self::max)
        }
    }

    /// As [`Self::total_over`], for any operation whose operands can change places.
    #[track_caller]
    pub(crate) fn fold_over(self, lanes: u32, combine: impl Fn(Self, Self) -> Self) -> Self {
        let mut total = self;
        for distance in doublings(lanes) {
            total = combine(total, total.shuffle("bfly", distance));
        }
        total
    }
}

impl<'k> Global<'k> {
    /// The address in lane `nth` of this one's aligned group of `lanes`.
    #[track_caller]
    pub(crate) fn of_lane_among(self, lanes: u32, nth: u32) -> Self {
        let address = self.address();
        let k = address.k;
        let halves: [U32; 2] = [k.register(), k.register()];
        k.emit(format_args!("mov.b64 {},{address}", Vector(&halves)));
        // The second byte has the bits of a lane's number that pick its group.
        let limits = (WARP_SIZE - lanes) << 8 | (WARP_SIZE - 1);
        let theirs = halves.map(|half| {
            let result: U32 = k.register();
            k.emit(format_args!("shfl.sync.idx.b32 {result},{half},{nth},{limits},-1"));
            result
        });
        Self::new(k.compute("mov.b64", format_args!("{}", Vector(&theirs))))
    }
}

impl<'k> Pred<'k> {
    /// A bit for each lane in which it holds.
    #[track_caller]
    pub(crate) fn ballot(self) -> U32<'k> {
        let lanes = self.k.register();
        self.k.emit(format_args!("vote.sync.ballot.b32 {lanes},{self},-1"));
        lanes
    }
}
