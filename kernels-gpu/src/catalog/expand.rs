//! Expands each line of the catalog into one kernel for each of its types and widths.

/// Defines a [`Family`](super::Family) for each line, and `FAMILIES`, which lists their entries.
macro_rules! catalog {
    ($(
        $family:ident<$key:ty, $params:ty> $(for $($axis:ident)+)? $(, shared = $shared:expr)?
        $(, resident = $resident:expr)? => $body:expr;
    )+) => { pastey::paste! {
        #[allow(non_camel_case_types)]
        enum Number { $($family,)+ }

        const FAMILIES: &[&[Entry]] = &[$($family::MEMBERS,)+];

        $(
            #[allow(missing_docs)]
            pub const [<$family:upper>]: Family<$key, $params> =
                Family(Number::$family as usize, core::marker::PhantomData);

            mod $family {
                members!([] [$($($axis)+)?] $family, $params, 0 $(+ $shared)?, 0 $(+ $resident)?, $body);
            }
        )+
    }};
}

/// Replaces each axis with its members: a suffix, a number type and a vector with its bytes.
macro_rules! members {
    ([] [] $($family:tt)+) => { members!([([] _ u32 4)] [] $($family)+); };
    ([$($done:tt)*] [narrow_widths $($more:ident)*] $($family:tt)+) => {
        members!([$($done)* ([_1] _ Byte 1) ([_2] _ Half 2) ([_4] _ u32 4) ([_8] _ u64 8)]
            [$($more)*] $($family)+);
    };
    ([$($done:tt)*] [widths $($more:ident)*] $($family:tt)+) => {
        members!([$($done)* ([_16] _ Quad 16)] [narrow_widths $($more)*] $($family)+);
    };
    ([$($done:tt)*] [full_floats $($more:ident)*] $($family:tt)+) => {
        members!([$($done)* ([_f32] F32 u32 4) ([_f64] F64 u64 8)] [$($more)*] $($family)+);
    };
    ([$($done:tt)*] [floats $($more:ident)*] $($family:tt)+) => {
        members!([$($done)* ([_f16] F16 Half 2) ([_bf16] BF16 Half 2)]
            [full_floats $($more)*] $($family)+);
    };
    ([$($done:tt)*] [integers $($more:ident)*] $($family:tt)+) => {
        members!([$($done)* ([_i32] I32 u32 4) ([_i64] I64 u64 8)] [$($more)*] $($family)+);
    };
    ([$($done:tt)*] [float_vectors $($more:ident)*] $($family:tt)+) => {
        members!([$($done)* ([_f16_16] F16 Quad 16) ([_bf16_16] BF16 Quad 16)
            ([_f32_16] F32 Quad 16) ([_f64_16] F64 Quad 16)] [$($more)*] $($family)+);
    };
    ([$($done:tt)*] [integer_vectors $($more:ident)*] $($family:tt)+) => {
        members!([$($done)* ([_i32_16] I32 Quad 16) ([_i64_16] I64 Quad 16)]
            [$($more)*] $($family)+);
    };
    (
        [$(([$($suffix:ident)?] $number:tt $vector:ident $bytes:literal))+] []
        $family:ident, $params:ty, $shared:expr, $resident:expr, $body:expr
    ) => { pastey::paste! {
        pub(super) const MEMBERS: &[super::Entry] = &[$([<$family $($suffix)? _kernel>]::ENTRY,)+];
        const _: () = assert!(MEMBERS.len() <= super::family::MAX_MEMBERS);

        $(#[allow(dead_code, reason = "a line uses only some of these names")]
        mod [<$family $($suffix)? _kernel>] {
            use crate::catalog::*;

            members!(@number $number);
            const VECTOR_BYTES: u32 = $bytes;
            #[cfg(any(target_arch = "nvptx64", feature = "emulated"))]
            type W = $vector;

            pub(super) const ENTRY: Entry = Entry {
                name: stringify!([<$family $($suffix)?>]),
                resident_blocks: $resident,
                #[cfg(feature = "emulated")]
                shared_bytes: $shared,
                #[cfg(feature = "emulated")]
                // SAFETY: passed on to the caller of `emulate`.
                emulate: |params| unsafe { arch::emulated::run_thread::<$params>(params, $body) },
                number: NUMBER,
                vector_bytes: VECTOR_BYTES,
            };

            #[cfg(any(target_arch = "nvptx64", feature = "emulated"))]
            arch::entry!([<$family $($suffix)?>], $params, $shared, $body);
        })+
    }};
    (@number _) => { const NUMBER: Option<NumberKind> = None; };
    (@number $number:ident) => {
        const NUMBER: Option<NumberKind> = Some(NumberKind::$number);
        const ELEMENT_BYTES: usize = NumberKind::$number.bytes();
        const PER_VECTOR: usize = VECTOR_BYTES as usize / ELEMENT_BYTES;
        #[cfg(any(target_arch = "nvptx64", feature = "emulated"))]
        type T = $number;
    };
}
