//! The instruction families that act on one thread's registers, with expected values.

use tilebake_emulator::Model;

use crate::harness::{Gpu, module};

/// Runs each line, `instructions => value`, and compares the last of `%p0`, `%h0`, `%r0` and `%d0`
/// that it names. Floats are written as their bits.
fn check(table: &str) {
    let gpu = Gpu::new(Model::H100);
    let stores = [
        ("%p0", "selp.u32 %r0, 1, 0, %p0; st.global.u32 [%out], %r0;"),
        ("%h0", "st.global.u16 [%out], %h0;"),
        ("%r0", "st.global.u32 [%out], %r0;"),
        ("%d0", "st.global.u64 [%out], %d0;"),
    ];
    for case in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (code, expected) = case.split_once(" => ").unwrap();
        let (_, store) = stores.iter().max_by_key(|(result, _)| code.rfind(result)).unwrap();
        let words =
            gpu.run(gpu.function(&module(&format!("{code};\n{store}"))), 1, 1, &[0; 2]).unwrap();
        let found = u64::from(words[1]) << 32 | u64::from(words[0]);
        assert_eq!(found, u64::from_str_radix(expected, 16).unwrap(), "{case}: found {found:x}");
    }
}

#[test]
fn integer_arithmetic() {
    check(
        "add.u16 %h0, 0xffff, 3 => 2
        add.sat.s32 %r0, 0x7fffffff, 1 => 7fffffff
        sub.sat.s32 %r0, -2147483648, 1 => 80000000
        sub.s64 %d0, 1, 2 => ffffffffffffffff
        mov.b32 %r1, 0x0001ffff; add.u16x2 %r0, %r1, %r1 => 0002fffe
        mul.lo.s32 %r0, -3, 5 => fffffff1
        mul.hi.s32 %r0, -3, 5 => ffffffff
        mul.hi.u32 %r0, 0xfffffffd, 5 => 4
        mul.hi.u64 %d0, -1, -1 => fffffffffffffffe
        mul.hi.s64 %d0, -1, -1 => 0
        mul.wide.s16 %r0, -2, 3 => fffffffa
        mad.wide.s32 %d0, -2, 3, 0x100000000 => fffffffa
        mad.wide.u32 %d0, 0xffffffff, 2, 1 => 1ffffffff
        mad.hi.sat.s32 %r0, 0x7fffffff, 0x7fffffff, 0x7fffffff => 7fffffff
        mul24.lo.s32 %r0, 0x7fffffff, 2 => fffffffe
        mad24.hi.u32 %r0, 0xffffff, 0x100, 1 => 10000
        div.s32 %r0, -7, 2 => fffffffd
        rem.s32 %r0, -7, 2 => ffffffff
        div.u64 %d0, -1, 16 => 0fffffffffffffff
        div.s32 %r0, -2147483648, -1 => 80000000
        min.s32 %r0, -1, 1 => ffffffff
        min.u32 %r0, -1, 1 => 1
        max.relu.s32 %r0, -5, -2 => 0
        mov.b32 %r1, 0x80000005; mov.b32 %r2, 0x0001ffff; max.s16x2 %r0, %r1, %r2 => 00010005
        abs.s16 %h0, -5 => 5
        neg.s32 %r0, 5 => fffffffb
        sad.s32 %r0, -2, 3, 10 => f
        dp4a.s32.u32 %r0, 0xff020304, 0xff010101, 1000 => 2f2
        dp2a.hi.s32.s32 %r0, 0xffff0002, 0x03040000, 0 => 5",
    );
}

#[test]
fn carry_chains() {
    check(
        "add.cc.u32 %r1, 0xffffffff, 1; addc.u32 %r0, 5, 0 => 6
        add.cc.u32 %r1, 1, 1; addc.u32 %r0, 5, 0 => 5
        add.cc.u64 %d1, -1, 1; addc.cc.u64 %d1, -1, 0; addc.u64 %d0, 0, 0 => 1
        sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0 => 4
        mad.lo.cc.u32 %r1, 0xffffffff, 0xffffffff, 0xffffffff; madc.hi.u32 %r0, 0xffffffff, 0xffffffff, 0 => ffffffff",
    );
}

#[test]
fn bits() {
    check(
        "xor.b64 %d0, -1, 0xff => ffffffffffffff00
        mov.pred %p1, 1; not.pred %p2, %p1; or.pred %p0, %p2, %p2 => 0
        cnot.b32 %r0, 0 => 1
        lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1e => 1e
        mov.pred %p1, 0; lop3.or.b32 _|%p0, 1, 1, 1, 0x80, %p1 => 1
        shl.b32 %r0, 1, 32 => 0
        shr.s32 %r0, -8, 100 => ffffffff
        sub.s32 %r1, 0, 8; shr.u32 %r0, %r1, 28 => f
        shr.s16 %h0, 0x8000, 4 => f800
        shf.l.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 40 => bcdef012
        shf.r.clamp.b32 %r0, 0x12345678, 0x9abcdef0, 40 => 9abcdef0
        popc.b32 %r0, -1 => 20
        clz.b64 %r0, 1 => 3f
        clz.b32 %r0, 0 => 20
        brev.b32 %r0, 6 => 60000000
        bfind.s32 %r0, -9 => 3
        bfind.shiftamt.u32 %r0, 16 => 1b
        bfind.u64 %r0, 0 => ffffffff
        fns.b32 %r0, 0xaaaaaaaa, 3, 2 => 5
        fns.b32 %r0, 0xaaaaaaaa, 2, -1 => 1
        bfe.u32 %r0, 0xabcd1234, 24, 16 => ab
        bfe.s32 %r0, 0xabcd1234, 24, 16 => ffffffab
        bfe.s32 %r0, 0x1834, 8, 4 => fffffff8
        bfe.s32 %r0, -1, 4, 0 => 0
        bfi.b32 %r0, 0xfff, 0x10000001, 4, 8 => 10000ff1
        bmsk.wrap.b32 %r0, 1, 2 => 6
        bmsk.clamp.b32 %r0, 28, 40 => f0000000
        szext.clamp.s32 %r0, 0x1f8, 8 => fffffff8
        szext.wrap.u32 %r0, -1, 32 => 0
        prmt.b32 %r0, 0x83020100, 0x07060504, 0xb740 => ff070400
        prmt.b32.f4e %r0, 0x03020100, 0x07060504, 1 => 04030201
        prmt.b32.b4e %r0, 0x03020100, 0x07060504, 0 => 05060700
        prmt.b32.rc16 %r0, 0x03020100, 0x07060504, 1 => 03020302",
    );
}

#[test]
fn single_and_double_precision() {
    check(
        "add.f32 %r0, 1.0, 0f33800000 => 3f800000
        add.rp.f32 %r0, 1.0, 0f00000001 => 3f800001
        sub.rz.f32 %r0, 1.0, 0f00000001 => 3f7fffff
        sub.rm.f32 %r0, 1.0, 1.0 => 80000000
        add.rp.ftz.f32 %r0, 1.0, 0f00000001 => 3f800000
        add.sat.f32 %r0, 0.75, 0.75 => 3f800000
        mul.sat.f32 %r0, 0f7f800000, 0.0 => 0
        mul.f32 %r0, 0f7f800000, 0.0 => 7fffffff
        mul.rz.f32 %r0, 0f7f7fffff, 2.0 => 7f7fffff
        mul.ftz.f32 %r0, 0f80800000, 0.5 => 80000000
        fma.rn.f32 %r0, 0f3f800001, 0f3f7ffffe, -1.0 => a8800000
        mad.rm.f32 %r0, 0f3f800001, 0f3f800001, 0.0 => 3f800002
        div.rn.f32 %r0, 1.0, 3.0 => 3eaaaaab
        div.rz.f32 %r0, 1.0, 3.0 => 3eaaaaaa
        div.full.f32 %r0, 0f7f000000, 0f7f000000 => 3f800000
        div.approx.f32 %r0, 0f7f000000, 0f7f000000 => 0
        sqrt.rp.f32 %r0, 2.0 => 3fb504f4
        rcp.rn.f32 %r0, 4.0 => 3e800000
        add.rp.f64 %d0, 1.0, 1e-300 => 3ff0000000000001
        fma.rm.f64 %d0, 1e-300, -1e-300, 0.0 => 8000000000000001
        div.rp.f64 %d0, 1.0, 3.0 => 3fd5555555555556
        sqrt.rn.f64 %d0, 2.0 => 3ff6a09e667f3bcd
        sqrt.rz.f64 %d0, 2.0 => 3ff6a09e667f3bcc
        rcp.approx.ftz.f64 %d0, 3.0 => 3fd5555500000000
        min.f32 %r0, 0.0, -0.0 => 80000000
        max.f32 %r0, 0f7fc00000, 2.0 => 40000000
        max.NaN.f32 %r0, 0f7fc00000, 2.0 => 7fffffff
        min.xorsign.abs.f32 %r0, -4.0, 2.0 => c0000000
        abs.f64 %d0, -2.0 => 4000000000000000
        neg.ftz.f32 %r0, 0f00000001 => 80000000
        copysign.f32 %r0, -1.0, 2.0 => c0000000
        testp.subnormal.f32 %p0, 0f00000001 => 1
        testp.finite.f64 %p0, 0d7ff0000000000000 => 0
        ex2.approx.f32 %r0, 3.0 => 41000000
        lg2.approx.ftz.f32 %r0, 8.0 => 40400000
        rsqrt.approx.f32 %r0, 4.0 => 3f000000
        sin.approx.f32 %r0, -0.0 => 80000000
        cos.approx.f32 %r0, 0.0 => 3f800000
        tanh.approx.f32 %r0, 0fff800000 => bf800000",
    );
}

#[test]
fn half_precision() {
    check(
        "mov.b16 %h1, 0x3c00; add.f16 %h0, %h1, %h1 => 4000
        mov.b16 %h1, 0x3c00; add.sat.f16 %h0, %h1, %h1 => 3c00
        mov.b16 %h1, 1; add.ftz.f16 %h0, %h1, %h1 => 0
        mov.b32 %r1, 0x7bff4000; mul.f16x2 %r0, %r1, %r1 => 7c004400
        mov.b32 %r1, 0x4000bf00; fma.rn.bf16x2 %r0, %r1, %r1, %r1 => 40c0be80
        mov.b32 %r1, 0x4000bf00; fma.rn.relu.bf16x2 %r0, %r1, %r1, %r1 => 40c00000
        mov.b32 %r1, 0x3c00bc00; neg.f16x2 %r0, %r1 => bc003c00
        mov.b32 %r1, 0xbf80bf80; abs.bf16x2 %r0, %r1 => 3f803f80
        mov.b32 %r1, 0x7fff3c00; mov.b32 %r2, 0x40004000; min.f16x2 %r0, %r1, %r2 => 40003c00
        mov.b16 %h1, 0x4200; ex2.approx.f16 %h0, %h1 => 4800",
    );
}

#[test]
fn comparison_and_selection() {
    check(
        "setp.lt.s32 %p0, -1, 0 => 1
        setp.lo.u32 %p0, -1, 0 => 0
        sub.s32 %r1, 0, 1; setp.eq.b32 %p0, %r1, 0xffffffff => 1
        setp.ne.f32 %p0, 0f7fc00000, 1.0 => 0
        setp.neu.f32 %p0, 0f7fc00000, 1.0 => 1
        setp.nan.f64 %p0, 1.0, 2.0 => 0
        setp.eq.ftz.f32 %p0, 0f00000001, 0.0 => 1
        mov.pred %p1, 1; setp.gt.and.s32 %p1|%p0, 1, 2, %p1 => 1
        mov.pred %p1, 1; setp.lt.xor.s32 %p0, 1, 2, !%p1 => 1
        mov.pred %p1, 1; mov.pred %p0, 0; @%p1 setp.gt.s32 %p1|%p0, 1, 2 => 1
        mov.b32 %r1, 0x3c004000; mov.b32 %r2, 0x40003c00; setp.lt.f16x2 %p1|%p0, %r1, %r2 => 1
        mov.b32 %r1, 0x3c004000; mov.b32 %r2, 0x40003c00; set.lt.f16x2.f16x2 %r0, %r1, %r2 => 3c000000
        set.le.u32.s32 %r0, 1, 1 => ffffffff
        set.ge.f32.f32 %r0, 2.0, 1.0 => 3f800000
        mov.pred %p1, 0; selp.b64 %d0, 1, 2, %p1 => 2
        slct.b32.s32 %r0, 1, 2, -1 => 2
        slct.b32.f32 %r0, 1, 2, -0.0 => 1",
    );
}

#[test]
fn conversions() {
    check(
        "cvt.s64.s32 %d0, -2 => fffffffffffffffe
        cvt.u64.u32 %d0, -2 => fffffffe
        mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1 => ffffff80
        cvt.sat.u8.s32 %r0, 300 => ff
        cvt.sat.s8.s32 %r0, -300 => ffffff80
        cvt.rni.s32.f32 %r0, 2.5 => 2
        cvt.rmi.s32.f32 %r0, -2.5 => fffffffd
        cvt.rzi.u32.f32 %r0, -1.5 => 0
        cvt.rpi.s32.f64 %r0, 1e30 => 7fffffff
        cvt.rzi.s32.f32 %r0, 0f7fc00000 => 0
        cvt.rzi.s64.f32 %d0, 0f7fc00000 => 8000000000000000
        cvt.rn.f32.s32 %r0, 16777217 => 4b800000
        cvt.rp.f32.s32 %r0, 16777217 => 4b800001
        cvt.rn.f32.u64 %r0, 0x8000008000000001 => 5f000001
        cvt.rz.f64.u64 %d0, -1 => 43efffffffffffff
        cvt.rni.f32.f32 %r0, 3.5 => 40800000
        cvt.sat.f32.f32 %r0, -3.5 => 0
        cvt.rm.f32.f64 %r0, 0.1 => 3dcccccc
        cvt.ftz.f64.f32 %d0, 0f00000001 => 0
        cvt.rn.f16.f32 %h0, 65520.0 => 7c00
        cvt.rz.f16.f32 %h0, 1e9 => 7bff
        cvt.rn.satfinite.f16.f32 %h0, 0fff800000 => fbff
        cvt.rn.f16.f64 %h0, 0d3ff0020000000001 => 3c01
        cvt.rn.relu.bf16x2.f32 %r0, 1.0, -1.0 => 3f800000
        cvt.rn.f16x2.f32 %r0, 0f7fc00000, 2.0 => 7fff4000
        mov.b16 %h1, 0xbf80; cvt.f32.bf16 %r0, %h1 => bf800000
        cvt.rna.tf32.f32 %r0, 0f3f801000 => 3f802000
        cvt.rn.tf32.f32 %r0, 0f3f801000 => 3f800000
        cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, -1.0 => 7eb8
        cvt.rn.satfinite.relu.e5m2x2.f32 %h0, 0f7f800000, -1.0 => 7b00
        mov.b32 %r1, 0x7fff3c00; cvt.rn.satfinite.e4m3x2.f16x2 %h0, %r1 => 7f38
        mov.b16 %h1, 0x7e01; cvt.rn.f16x2.e4m3x2 %r0, %h1 => 5f001800
        cvt.pack.sat.s16.s32 %r0, 100000, -1 => 7fffffff
        cvt.pack.sat.u8.s32.b32 %r0, 300, -1, 0x1234 => 1234ff00",
    );
}

#[test]
fn moves_and_memory() {
    check(
        "mov.b64 %d0, {1, 2} => 200000001
        mov.b64 %d1, 0x1111222233334444; mov.b64 {_, %h1, %h0, _}, %d1 => 2222
        st.shared.u32 [tile], 0x80ff; ld.shared.s8 %r0, [tile+1] => ffffff80
        st.shared.v2.u16 [tile], {1, 2}; ld.shared::cta.u32 %r0, [%tile] => 20001
        cvta.shared.u64 %d1, tile; st.u32 [%d1+8], 7; ld.shared.u32 %r0, [%tile+8] => 7
        cvta.shared.u64 %d1, tile; isspacep.shared %p0, %d1 => 1
        isspacep.shared %p0, %out => 0
        .local .b32 own; cvta.local.u64 %d1, own; st.u32 [%d1], 9; ld.local.u32 %r0, [own] => 9
        createpolicy.fractional.L2::evict_first.b64 %d1, 1.0; prefetch.global.L2 [%out+4096]; st.global.cs.u32 [%out], 4; ld.global.L1::no_allocate.L2::cache_hint.L2::128B.u32 %r0, [%out], %d1 => 4
        st.shared.u32 [tile], 5; atom.shared.cas.b32 %r1, [tile], 5, 6; atom.shared.cas.b32 %r1, [tile], 5, 7; ld.shared.u32 %r0, [tile] => 6
        st.shared.u32 [tile], 5; red.shared.inc.u32 [tile], 5; red.shared.dec.u32 [tile], 9; atom.shared.exch.b32 %r0, [tile], 0 => 9
        red.global.min.s32 [%out], -3; red.global.max.u32 [%out], 3; atom.acq_rel.gpu.or.b32 %r0, [%out], 0 => fffffffd
        red.global.add.f32 [%out], 0f00000001; ld.global.u32 %r0, [%out] => 0
        st.shared.u32 [tile], 0; red.shared.add.f32 [tile], 0f00000001; ld.shared.u32 %r0, [tile] => 1
        mov.b32 %r1, 0x3c004000; red.add.noftz.f16x2 [%out], %r1; red.add.noftz.f16x2 [%out], %r1; ld.u32 %r0, [%out] => 40004400
        red.global.add.v2.f32 [%out], {1.0, 2.0}; ld.global.u64 %d0, [%out] => 400000003f800000",
    );
}
