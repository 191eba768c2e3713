//! The element types that some operator treats as more than bytes.

#[derive(Clone, Copy, PartialEq)]
pub enum DType {
    F32,
    I64,
    F16,
    BF16,
    I32,
    F64,
    U8,
    U32,
    Bool,
}

/// In the order of [`DType`], with their names.
pub const DTYPES: [(DType, &str); 9] = [
    (DType::F32, "float32"),
    (DType::I64, "int64"),
    (DType::F16, "float16"),
    (DType::BF16, "bfloat16"),
    (DType::I32, "int32"),
    (DType::F64, "float64"),
    (DType::U8, "uint8"),
    (DType::U32, "uint32"),
    (DType::Bool, "bool"),
];
