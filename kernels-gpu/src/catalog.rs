//! The one list of kernels. It yields the device entry points, the names that the host loads and
//! the emulator's dispatch.

use crate::params::{
    BLOCK_THREADS, CatParams, CheckParams, RowsParams, ScalarsParams, SmallParams,
};

#[cfg(any(target_arch = "nvptx64", feature = "emulated"))]
use crate::{
    arch::{self, Byte, Half, Quad},
    gather::{self, TILE_SHARED_BYTES},
    params::scalars_depth,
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
}
