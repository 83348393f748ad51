//! Ranking, forcing and limiting.

use tilebake::__private::Tables;
use tilebake::{Basis, Choice, DType, Device, Gemm, Kernel, Layout, Math, Mismatch, Split};
use tilebake_cli::stock;

use crate::linear;

#[test]
fn a_constant_can_rank_and_force() {
    const GEMM: Gemm = linear(8, 4096, 4096);
    const TOP: [Option<Choice>; 3] = match stock::SET.candidates(Device::A100, GEMM) {
        Ok(candidates) => candidates.top(),
        Err(error) => error.panic(),
    };
    const SECOND: &Kernel = TOP[1].unwrap().kernel();
    const FORCED: Result<Choice, tilebake::SelectError> =
        Choice::new(stock::SET.by_name(SECOND.name()).unwrap(), Device::A100, GEMM);

    let names = stock::SET.candidates(Device::A100, GEMM).unwrap().map(|own| own.kernel().name());
    assert!(names.take(3).eq(TOP.map(|choice| choice.unwrap().kernel().name())));
    let forced = FORCED.unwrap();
    assert_eq!((forced.kernel().id(), forced.basis()), (SECOND.id(), Basis::Forced));
    assert_eq!(forced.estimate(), TOP[1].unwrap().estimate());
    assert_eq!(Choice::new(SECOND, Device::T4, GEMM).unwrap_err().mismatch(), Mismatch::Arch);
    assert!(stock::SET.by_name(&SECOND.name()[1..]).is_none() && stock::SET.by_id(0).is_none());
}

#[test]
fn an_id_depends_on_the_knobs_and_not_on_the_name() {
    let id = |name: &str, knobs: &str| {
        let text = format!(
            "arch = 'sm80'\n[[gemm]]\nname = '{name}'\nlayouts = 'nt'\ntiles = '32x32x32'\nstages = 3\n{knobs}"
        );
        tilebake_build::internal::KernelSet::from_toml(&text, "").unwrap().leak::<Gemm>().kernels[0]
            .id()
    };
    // Users keep ids, so this one must hold in every release.
    assert_eq!([id("a", "warps = '2x2'"), id("b", "warps = '2x2'")], [0xb81f_108e_f14b_2912; 2]);
    assert_ne!(id("a", "warps = '1x2'"), id("a", "warps = '2x2'"));
    assert_ne!(id("a", "band = 4"), id("a", "band = 8"));
    for kernel in stock::SET.kernels() {
        assert_eq!(stock::SET.by_id(kernel.id()).unwrap().config(), kernel.config());
    }
}

#[test]
fn a_workspace_limit_costs_parts_before_it_refuses() {
    let gemm = linear(16, 64, 65536);
    let within = |bytes| stock::select(Device::A100, gemm.with_workspace_limit(bytes)).estimate();
    let free = within(u64::MAX);
    let parts = [0, free.workspace_bytes() - 1].map(|bytes| within(bytes).parts());
    assert!(parts[0] == 1 && parts[1] > 1, "{parts:?}");

    let forced = gemm.with_split(Split::Parts(4)).with_workspace_limit(1000);
    let error = stock::try_select(Device::A100, forced).unwrap_err().to_string();
    assert!(error.contains("bytes of workspace for that split, and the limit is 1000"), "{error}");
}

#[test]
fn a_required_math_shuts_out_more_exact_kernels() {
    let gemm = Gemm::new(64, 64, 64, DType::F32, Layout::NT);
    let maths = |gemm| -> Vec<_> {
        stock::SET.candidates(Device::A100, gemm).unwrap().map(|own| own.kernel().math()).collect()
    };
    assert!(maths(gemm.with_math(Math::Tf32)).contains(&Math::Full));
    assert_eq!(maths(gemm.with_required_math(Math::Tf32)), [Math::Tf32]);
    let error = stock::try_select(Device::T4, gemm.with_required_math(Math::Tf32)).unwrap_err();
    assert!(error.to_string().contains("tf32 needs sm80 or later"), "{error}");
}

#[test]
fn a_user_s_own_knobs_compete_like_any_others() {
    let text = "arch = 'sm80'\n[[gemm]]\nlayouts = 'nt'\n[[gemm]]\nname = 'own'\nlayouts = 'nt'\n\
                tiles = '48x96x64'\nstages = 5\nsplit = true\norder = 'serpentine'\nband = 4";
    let set = tilebake_build::internal::KernelSet::from_toml(text, "").unwrap();
    let set = Tables { gemms: set.leak::<Gemm>(), ..Tables::EMPTY }.into_set();
    let wins = |m, n, k| {
        let pick = set.select(Device::A100, Gemm::new(m, n, k, DType::F16, Layout::NT)).unwrap();
        pick.kernel().name().starts_with("own_")
    };
    assert!(wins(48, 96 * 108, 256) && !wins(4096, 4096, 4096));
}
