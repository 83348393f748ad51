//! Addresses in global and shared memory, and the instructions that move data through them.

use std::{array, fmt};

use tilebake_dispatch::DType;

use super::{Builder, IntoValue, Number, Pred, U32, U64, Var, Vector};

/// An address in global memory. Its constant part goes into the instruction that uses it.
#[derive(Clone, Copy)]
pub(crate) struct Global<'k> {
    base: U64<'k>,
    offset: u32,
}

/// An address in the block's shared memory. Its constant part goes into the instruction.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'k> {
    base: U32<'k>,
    offset: u32,
}

/// What a load leaves in the caches.
#[derive(Clone, Copy)]
pub(crate) enum Cache<'k> {
    Default,
    /// Nothing in L1, which other SMs' writes do not reach.
    L2Only,
    /// What is evicted first, in both L1 and L2.
    Once,
    /// As usual, for data that nothing writes while the kernel runs.
    ///
    /// After [`Builder::wait_for_previous_kernel`] it is `Default`: that kernel ran beside this one,
    /// and ptxas may move a `.nc` load above the wait.
    ReadOnly,
    /// In L2, what [`Builder::eviction_policy`] says.
    Hinted(U64<'k>),
    /// The same, and nothing in L1. A miss fetches 256 bytes, which the next loads will ask for.
    NoAllocate(U64<'k>),
}

impl Cache<'_> {
    /// The instruction's qualifiers, and its extra operand.
    fn syntax(self, k: &Builder) -> (&'static str, String) {
        match self {
            Self::Default => ("", String::new()),
            Self::L2Only => (".cg", String::new()),
            Self::Once => (".cs", String::new()),
            Self::ReadOnly if k.body.borrow().follows_a_kernel => ("", String::new()),
            Self::ReadOnly => (".nc", String::new()),
            Self::Hinted(policy) => (".L2::cache_hint", format!(",{policy}")),
            Self::NoAllocate(policy) => {
                (".L1::no_allocate.L2::cache_hint.L2::256B", format!(",{policy}"))
            }
        }
    }
}

impl<'k> Global<'k> {
    /// For a pointer from the host: global memory has the same addresses in the generic space.
    pub(crate) fn new(address: U64<'k>) -> Self {
        Self { base: address, offset: 0 }
    }

    #[track_caller]
    pub(crate) fn address(self) -> U64<'k> {
        match self.offset {
            0 => self.base,
            offset => self.base.k.compute("add.u64", format_args!("{},{offset}", self.base)),
        }
    }

    /// The lower half of the address, which holds its alignment.
    #[track_caller]
    pub(crate) fn low_bits(self) -> U32<'k> {
        self.base.k.compute("cvt.u32.u64", format_args!("{}", self.address()))
    }

    pub(crate) fn plus(self, bytes: u32) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// The address `count * stride_bytes` further on. The product has 64 bits.
    #[track_caller]
    pub(crate) fn strided(self, stride_bytes: U32<'k>, count: impl IntoValue<'k, u32>) -> Self {
        let (k, count) = (self.base.k, count.into_value(self.base.k));
        if count.known() == Some(0) {
            return self;
        }
        let base = k.compute("mad.wide.u32", format_args!("{stride_bytes},{count},{}", self.base));
        Self { base, ..self }
    }

    /// The address of an item in an array that starts here.
    #[track_caller]
    pub(crate) fn item(self, index: U32<'k>, bytes: usize) -> Self {
        self.strided(index, bytes as u32)
    }

    /// The same for an index that is an i64.
    #[track_caller]
    pub(crate) fn far_item(self, index: Number<'k>, bytes: usize) -> Self {
        let (k, base) = (self.base.k, self.base.k.register());
        k.emit(format_args!("mad.lo.s64 {base},{index},{bytes},{}", self.base));
        Self { base, ..self }
    }

    /// The address of item `row * pitch + column` in an array that starts here.
    #[track_caller]
    pub(crate) fn indexed(self, row: U32<'k>, pitch: U32<'k>, column: U32<'k>, size: u32) -> Self {
        let k = self.base.k;
        let column: U64 = k.compute("cvt.u64.u32", format_args!("{column}"));
        let index: U64 = k.compute("mad.wide.u32", format_args!("{row},{pitch},{column}"));
        Self { base: k.compute("mad.lo.u64", format_args!("{index},{size},{}", self.base)), ..self }
    }

    /// The address `count * stride_bytes` further on, for a stride of 64 bits.
    #[track_caller]
    pub(crate) fn far_strided(self, stride_bytes: U64<'k>, count: U32<'k>) -> Self {
        let k = self.base.k;
        let count: U64 = k.compute("cvt.u64.u32", format_args!("{count}"));
        Self {
            base: k.compute("mad.lo.u64", format_args!("{stride_bytes},{count},{}", self.base)),
            ..self
        }
    }

    /// Zeros where `mask` does not hold, and then nothing is read.
    #[track_caller]
    pub(crate) fn load_words<const N: usize>(
        self,
        cache: Cache<'k>,
        mask: Pred<'k>,
    ) -> [U32<'k>; N] {
        let words = array::from_fn(|_| self.destination(mask));
        self.load_into(Data("b32", &words), cache, mask);
        words
    }

    /// Where `mask` does not hold, the variables keep what they have.
    #[track_caller]
    pub(crate) fn reload(self, words: &[Var<'k, u32>], cache: Cache<'k>, mask: Pred<'k>) {
        let words: Vec<_> = words.iter().map(|word| word.0).collect();
        self.load_into(Data("b32", &words), cache, mask);
    }

    #[track_caller]
    pub(super) fn load_into(
        self,
        data: Data<'_, impl fmt::Display>,
        cache: Cache<'k>,
        mask: Pred<'k>,
    ) {
        let (level, policy) = cache.syntax(self.base.k);
        self.base
            .k
            .emit_if(mask, format_args!("ld.global{level}{} {data},{self}{policy}", data.suffix()));
    }

    /// An element of 1, 2 or 4 bytes in the low bits of a word, or 0 where `mask` does not hold.
    #[track_caller]
    pub(crate) fn load_element_if(self, bytes: u32, mask: Pred<'k>) -> U32<'k> {
        self.load_element_with(bytes, Cache::Default, mask)
    }

    #[track_caller]
    pub(crate) fn load_element_with(self, bytes: u32, cache: Cache<'k>, mask: Pred<'k>) -> U32<'k> {
        let (word, (level, policy)) = (self.destination(mask), cache.syntax(self.base.k));
        self.base
            .k
            .emit_if(mask, format_args!("ld.global{level}.u{} {word},{self}{policy}", 8 * bytes));
        word
    }

    /// A register for a load, which is zero if the load may not happen.
    #[track_caller]
    pub(super) fn destination(self, mask: Pred<'k>) -> U32<'k> {
        let k = self.base.k;
        if mask.known() == Some(true) { k.register() } else { k.var(0).0 }
    }

    #[track_caller]
    pub(super) fn store_from(self, data: Data<'_, impl fmt::Display>, mask: Pred<'k>) {
        self.base.k.emit_if(mask, format_args!("st.global{} {self},{data}", data.suffix()));
    }

    /// Brings the line into L2. It reads nothing, so it cannot see stale data.
    #[track_caller]
    pub(crate) fn prefetch_if(self, mask: Pred<'k>) {
        self.base.k.emit_if(mask, format_args!("prefetch.global.L2 {self}"));
    }

    /// Where `mask` holds, sets bits in a word that any other thread may be setting some in too.
    #[track_caller]
    pub(crate) fn set_bits_if(self, mask: Pred<'k>, bits: u32) {
        self.base.k.emit_if(mask, format_args!("red.relaxed.gpu.global.or.b32 {self},{bits}"));
    }

    /// A counter, and with it all that [`Self::count_if`] has published there.
    #[track_caller]
    pub(crate) fn load_acquiring(self) -> U32<'k> {
        let count = self.base.k.register();
        self.base.k.emit(format_args!("ld.acquire.gpu.global.u32 {count},{self}"));
        count
    }

    /// Where `mask` holds, brings a word up to `least`. Any other thread may be raising it too.
    #[track_caller]
    pub(crate) fn raise_if(self, mask: Pred<'k>, least: U32<'k>) {
        self.base.k.emit_if(mask, format_args!("red.relaxed.gpu.global.max.u32 {self},{least}"));
    }

    /// Where `mask` holds, adds 1 to a counter that goes from `last` back to 0, and gives what it was.
    ///
    /// It publishes to the whole GPU what came before it, and sees what earlier ones published.
    #[track_caller]
    pub(crate) fn count_if(self, mask: Pred<'k>, last: U32<'k>) -> U32<'k> {
        let before = self.destination(mask);
        self.base
            .k
            .emit_if(mask, format_args!("atom.acq_rel.gpu.global.inc.u32 {before},{self},{last}"));
        before
    }
}

impl<'k> Shared<'k> {
    #[track_caller]
    pub(crate) fn plus(self, bytes: impl IntoValue<'k, u32>) -> Self {
        let bytes = bytes.into_value(self.base.k);
        match bytes.known() {
            Some(bytes) => Self { offset: self.offset + bytes, ..self },
            None => Self { base: self.base + bytes, ..self },
        }
    }

    #[track_caller]
    pub(crate) fn plus_if(self, condition: Pred<'k>, bytes: u32) -> Self {
        Self { base: condition.select(self.base + bytes, self.base), ..self }
    }

    #[track_caller]
    pub(super) fn address(self) -> U32<'k> {
        self.base + self.offset
    }

    /// The same place in the block of this cluster that has `rank`.
    #[track_caller]
    pub(super) fn in_block(self, rank: U32<'k>) -> Self {
        Self {
            base: self
                .base
                .k
                .compute("mapa.shared::cluster.u32", format_args!("{},{rank}", self.base)),
            ..self
        }
    }

    pub(super) fn builder(self) -> &'k Builder {
        self.base.k
    }

    #[track_caller]
    pub(crate) fn load_words(self, count: u32) -> Vec<U32<'k>> {
        let words: Vec<_> = (0..count).map(|_| self.base.k.register()).collect();
        self.load_into(Data("b32", &words));
        words
    }

    #[track_caller]
    pub(crate) fn store_words(self, words: &[U32<'k>]) {
        self.store_from(Data("b32", words));
    }

    #[track_caller]
    pub(super) fn load_into(self, data: Data<'_, impl fmt::Display>) {
        self.base.k.emit(format_args!("ld.shared{} {data},{self}", data.suffix()));
    }

    #[track_caller]
    pub(super) fn store_from(self, data: Data<'_, impl fmt::Display>) {
        self.base.k.emit(format_args!("st.shared{} {self},{data}", data.suffix()));
    }

    /// Starts to fill `bytes` here: `valid_bytes` from `source`, and zeros after them.
    ///
    /// Both addresses are multiples of `bytes`, which is 4, 8 or 16.
    ///
    /// It takes no eviction policy. From sm_90 on, ptxas 12.0 to 13.3 turn a `cp.async` that has one
    /// into an illegal instruction, and a driver compiles sm_80's PTX for those GPUs too.
    #[track_caller]
    pub(crate) fn copy_async_if(
        self,
        mask: Pred<'k>,
        source: Global<'k>,
        (bytes, valid_bytes): (u32, U32<'k>),
    ) {
        // Only whole 16-byte copies can bypass L1. Fetching the full line into L2 serves the next
        // K step when a tile's rows are shorter than one.
        let cache = if bytes == 16 { "cg" } else { "ca" };
        self.base.k.require(7, 4);
        self.base.k.emit_if(
            mask,
            format_args!(
                "cp.async.{cache}.shared.global.L2::128B {self},{source},{bytes},{valid_bytes}"
            ),
        );
    }
}

impl Builder {
    /// The start of the block's dynamic shared memory.
    #[track_caller]
    pub(crate) fn shared_memory(&self) -> Shared<'_> {
        Shared { base: self.compute("mov.u32", format_args!("smem")), offset: 0 }
    }

    /// A hint to L2: where `first` holds, to evict what is loaded before anything else.
    #[track_caller]
    pub(crate) fn eviction_policy<'k>(&'k self, first: Pred<'k>) -> U64<'k> {
        self.require(7, 4);
        let [soon, usual]: [U64; 2] = ["first", "normal"].map(|priority| {
            self.compute(
                &format!("createpolicy.fractional.L2::evict_{priority}.b64"),
                format_args!("{}", self.number(DType::F32, 1.0)),
            )
        });
        first.select(soon, usual)
    }

    /// Closes a group of this thread's asynchronous copies, which may be empty.
    #[track_caller]
    pub(crate) fn commit_copies(&self) {
        self.emit(format_args!("cp.async.commit_group"));
    }

    /// Waits for all but the newest `pending` groups of this thread's copies.
    #[track_caller]
    pub(crate) fn wait_copies(&self, pending: u32) {
        self.emit(format_args!("cp.async.wait_group {pending}"));
    }
}

fn write_address(f: &mut fmt::Formatter<'_>, base: impl fmt::Display, offset: u32) -> fmt::Result {
    if offset == 0 { write!(f, "[{base}]") } else { write!(f, "[{base}+{offset}]") }
}

impl fmt::Display for Global<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_address(f, self.base, self.offset)
    }
}

impl fmt::Display for Shared<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_address(f, self.base, self.offset)
    }
}

/// What a load or store moves: the type of its registers, and one or a vector of them.
pub(super) struct Data<'a, T>(pub(super) &'static str, pub(super) &'a [T]);

impl<T> Data<'_, T> {
    pub(super) fn suffix(&self) -> String {
        match self.1.len() {
            1 => format!(".{}", self.0),
            count => format!(".v{count}.{}", self.0),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Data<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            [only] => only.fmt(f),
            several => Vector(several).fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use tilebake_dispatch::Arch;

    use super::{Builder, Cache, Global};

    #[test]
    fn no_load_after_the_wait_for_a_kernel_is_free_to_move_above_it() {
        let k = Builder::new(Arch::Sm90);
        let (address, always) = (Global::new(k.argument(0)), k.constant(true));
        let load = || {
            address.load_words::<1>(Cache::ReadOnly, always);
            address.load_element_with(2, Cache::ReadOnly, always);
        };
        load();
        k.wait_for_previous_kernel();
        load();
        let body = k.body.borrow();
        let loads = body.lines.iter().filter(|line| line.text.contains("ld.global"));
        assert!(loads.map(|line| line.text.contains(".nc")).eq([true, true, false, false]));
    }
}
