//! The one list of kernels. It yields the device entry points, the names that the host loads and
//! the emulator's dispatch.

use crate::params::*;

#[cfg(any(target_arch = "nvptx64", feature = "emulated"))]
use crate::{
    arch::{self, Byte, F32, F64, Half, I32, I64, Quad},
    gather::{self, TILE_SHARED_BYTES},
    padding::{self, BIN_SHARED_BYTES, PLACE_SHARED_BYTES},
    reduce::{self, BF16, F16, LEAVES_SHARED_BYTES},
    sort::{self, COUNT_SHARED_BYTES, UNIQUE_SHARED_BYTES, sort_shared_bytes},
};

macro_rules! catalog {
    ($($name:ident($params:ty, shared = $shared:expr) => $body:expr;)*) => {
        /// A kernel, named as its PTX entry point is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(non_camel_case_types, missing_docs)]
        pub enum Kernel {
            $($name,)*
        }

        impl Kernel {
            /// Every kernel, in the order of the discriminants.
            pub const ALL: &[Kernel] = &[$(Kernel::$name,)*];

            /// The name of the entry point and of its PTX file.
            #[inline]
            pub const fn name(self) -> &'static str {
                match self {
                    $(Kernel::$name => stringify!($name),)*
                }
            }

            /// The size of the kernel's one parameter.
            #[inline]
            pub const fn params_bytes(self) -> usize {
                match self {
                    $(Kernel::$name => size_of::<$params>(),)*
                }
            }

            /// The number of threads in each block.
            #[inline]
            pub const fn threads(self) -> u32 {
                BLOCK_THREADS
            }
        }

        #[cfg(feature = "emulated")]
        impl Kernel {
            /// The size of each block's shared memory.
            pub const fn shared_bytes(self) -> usize {
                match self {
                    $(Kernel::$name => $shared,)*
                }
            }

            /// Runs one thread of the kernel on the current [`arch::emulated::Machine`].
            ///
            /// # Safety
            ///
            /// `params` must meet the kernel's obligations, or the machine must check each access.
            pub unsafe fn emulate(self, params: &[u8]) {
                match self {
                    // SAFETY: passed on to the caller.
                    $(Kernel::$name => unsafe {
                        arch::emulated::run_thread::<$params>(params, $body)
                    },)*
                }
            }
        }

        $(
            #[cfg(any(target_arch = "nvptx64", feature = "emulated"))]
            arch::entry!($name, $params, $shared, $body);
        )*
    };
}

catalog! {
    check_index(CheckParams, shared = 0) => gather::check;

    gather_rows_1(RowsParams, shared = TILE_SHARED_BYTES) => gather::rows::<Byte>;
    gather_rows_2(RowsParams, shared = TILE_SHARED_BYTES) => gather::rows::<Half>;
    gather_rows_4(RowsParams, shared = TILE_SHARED_BYTES) => gather::rows::<u32>;
    gather_rows_8(RowsParams, shared = TILE_SHARED_BYTES) => gather::rows::<u64>;
    gather_rows_16(RowsParams, shared = TILE_SHARED_BYTES) => gather::rows::<Quad>;

    gather_scalars_1(ScalarsParams, shared = 0) => gather::scalars::<Byte, { scalars_depth(1) }>;
    gather_scalars_2(ScalarsParams, shared = 0) => gather::scalars::<Half, { scalars_depth(2) }>;
    gather_scalars_4(ScalarsParams, shared = 0) => gather::scalars::<u32, { scalars_depth(4) }>;
    gather_scalars_8(ScalarsParams, shared = 0) => gather::scalars::<u64, { scalars_depth(8) }>;
    gather_scalars_16(ScalarsParams, shared = 0) => gather::scalars::<Quad, { scalars_depth(16) }>;

    gather_small_1(SmallParams, shared = 0) => gather::small::<Byte>;
    gather_small_2(SmallParams, shared = 0) => gather::small::<Half>;
    gather_small_4(SmallParams, shared = 0) => gather::small::<u32>;
    gather_small_8(SmallParams, shared = 0) => gather::small::<u64>;
    gather_small_16(SmallParams, shared = 0) => gather::small::<Quad>;

    gather_cat_1(CatParams, shared = TILE_SHARED_BYTES) => gather::cat::<Byte>;
    gather_cat_2(CatParams, shared = TILE_SHARED_BYTES) => gather::cat::<Half>;
    gather_cat_4(CatParams, shared = TILE_SHARED_BYTES) => gather::cat::<u32>;
    gather_cat_8(CatParams, shared = TILE_SHARED_BYTES) => gather::cat::<u64>;
    gather_cat_16(CatParams, shared = TILE_SHARED_BYTES) => gather::cat::<Quad>;

    fetch_rows(FetchParams, shared = 0) => gather::fetch;

    sort_count(SortParams, shared = COUNT_SHARED_BYTES) => sort::count;
    sort_pass_8(SortParams, shared = sort_shared_bytes(8)) => sort::pass::<8>;
    sort_pass_12(SortParams, shared = sort_shared_bytes(12)) => sort::pass::<12>;
    sort_block_4(SortParams, shared = sort_shared_bytes(4)) => sort::block::<4>;
    sort_block_16(SortParams, shared = sort_shared_bytes(16)) => sort::block::<16>;

    plan_repeat_error(PlanParams, shared = 0) => sort::repeat_error;
    mark_winners(PlanParams, shared = 0) => sort::winners;
    mark_firsts(PlanParams, shared = 0) => sort::firsts;
    unique_count(PlanParams, shared = UNIQUE_SHARED_BYTES) => sort::unique_count;
    unique_fill(PlanParams, shared = UNIQUE_SHARED_BYTES) => sort::unique_fill;

    bin_rows(PaddingParams, shared = BIN_SHARED_BYTES) => padding::bin_rows;
    place_bins(PaddingParams, shared = PLACE_SHARED_BYTES) => padding::place_bins;
    pad_rows(PaddingParams, shared = 0) => padding::pad_rows;

    leaves_f16(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<F16, Half>;
    leaves_bf16(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<BF16, Half>;
    leaves_f32(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<F32, u32>;
    leaves_f64(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<F64, u64>;
    leaves_i32(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<I32, u32>;
    leaves_i64(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<I64, u64>;

    leaves_f16_16(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<F16, Quad>;
    leaves_bf16_16(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<BF16, Quad>;
    leaves_f32_16(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<F32, Quad>;
    leaves_f64_16(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<F64, Quad>;
    leaves_i32_16(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<I32, Quad>;
    leaves_i64_16(ReduceParams, shared = LEAVES_SHARED_BYTES) => reduce::leaves::<I64, Quad>;

    join_f16(ReduceParams, shared = 0) => reduce::join::<F16>;
    join_bf16(ReduceParams, shared = 0) => reduce::join::<BF16>;
    join_f32(ReduceParams, shared = 0) => reduce::join::<F32>;
    join_f64(ReduceParams, shared = 0) => reduce::join::<F64>;
    join_i32(ReduceParams, shared = 0) => reduce::join::<I32>;
    join_i64(ReduceParams, shared = 0) => reduce::join::<I64>;

    copy_last_1(ReduceParams, shared = 0) => reduce::copy_last::<Byte>;
    copy_last_2(ReduceParams, shared = 0) => reduce::copy_last::<Half>;
    copy_last_4(ReduceParams, shared = 0) => reduce::copy_last::<u32>;
    copy_last_8(ReduceParams, shared = 0) => reduce::copy_last::<u64>;
    copy_last_16(ReduceParams, shared = 0) => reduce::copy_last::<Quad>;

    add_atomic_f32(DirectParams, shared = 0) => reduce::add_atomic::<F32>;
    add_atomic_f64(DirectParams, shared = 0) => reduce::add_atomic::<F64>;
    add_atomic_i32(DirectParams, shared = 0) => reduce::add_atomic::<I32>;
    add_atomic_i64(DirectParams, shared = 0) => reduce::add_atomic::<I64>;

    weigh_f16(DirectParams, shared = 0) => reduce::weigh::<F16>;
    weigh_bf16(DirectParams, shared = 0) => reduce::weigh::<BF16>;
    weigh_f32(DirectParams, shared = 0) => reduce::weigh::<F32>;
    weigh_f64(DirectParams, shared = 0) => reduce::weigh::<F64>;
    weigh_i32(DirectParams, shared = 0) => reduce::weigh::<I32>;
    weigh_i64(DirectParams, shared = 0) => reduce::weigh::<I64>;
}
