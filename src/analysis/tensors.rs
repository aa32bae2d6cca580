//! An op's inputs, from the JSON of their shapes, types, strides and values.

use super::arguments::{self, Argument};
use crate::trace::{OpSite, Trace};

/// The classes of element type for which devices state a peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Fp64,
    Fp32,
    Tf32,
    Fp16,
    Bf16,
    Fp8,
    Int8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElementType {
    pub bytes: i64,
    pub precision: Option<Precision>,
}

impl ElementType {
    /// Knows the C++ names in `Input type`, and the names of `ScalarType` in a collective's `dtype`.
    pub fn named(name: &str) -> Option<Self> {
        let (bytes, precision) = match name.strip_prefix("c10::").unwrap_or(name) {
            "float" | "Float" => (4, Some(Precision::Fp32)),
            "BFloat16" => (2, Some(Precision::Bf16)),
            "Half" => (2, Some(Precision::Fp16)),
            "double" | "Double" => (8, Some(Precision::Fp64)),
            "signed char" | "unsigned char" | "Char" | "Byte" => (1, Some(Precision::Int8)),
            "bool" | "Bool" => (1, None),
            "short" | "short int" | "short unsigned int" | "unsigned short" | "Short" | "UInt16" => (2, None),
            "int" | "unsigned int" | "Int" | "UInt32" | "complex<c10::Half>" | "ComplexHalf" => (4, None),
            "long" | "long int" | "long long" | "__int64" | "long unsigned int" | "unsigned long" => (8, None),
            "Long" | "UInt64" | "complex<float>" | "ComplexFloat" => (8, None),
            "complex<double>" | "ComplexDouble" => (16, None),
            name if name.starts_with("Float8") => (1, Some(Precision::Fp8)),
            _ => return None,
        };
        Some(ElementType { bytes, precision })
    }
}

/// `None` if it overflows.
pub fn product(sizes: &[i64]) -> Option<i64> {
    sizes.iter().try_fold(1i64, |product, &size| product.checked_mul(size))
}

#[derive(Debug)]
pub struct Tensor {
    pub shape: Vec<i64>,
    pub element: ElementType,
    pub elements: i64,
    /// The bytes that it takes in memory. An expanded dimension takes none.
    pub bytes: i64,
}

impl Tensor {
    fn read(shape: Argument, element: Argument, strides: Argument) -> Option<Self> {
        let sizes = |json: Argument| serde_json::from_str::<Vec<i64>>(&json.text()?).ok();
        let name = element.text()?;
        let element = ElementType::named(&name)?;
        let shape = sizes(shape).filter(|shape| shape.iter().all(|&size| size >= 0))?;
        // Traces of 2021 call their scalars `Int`, `Double` and `Bool`.
        if shape.is_empty() && ["Int", "Double", "Bool"].contains(&&*name) {
            return None;
        }
        let elements = product(&shape)?;
        let strides = sizes(strides).unwrap_or_default();
        let expanded = shape.iter().zip(strides).filter(|&(_, stride)| stride == 0);
        let stored = expanded.fold(elements, |stored, (&size, _)| stored / size.max(1));
        Some(Tensor { shape, element, elements, bytes: stored.checked_mul(element.bytes)? })
    }
}

pub struct Inputs<'a> {
    /// `None` where the input is no tensor, or one of an unknown type or an impossible shape.
    tensors: Vec<Option<Tensor>>,
    values: Vec<Argument<'a>>,
}

impl<'a> Inputs<'a> {
    pub fn of(trace: &'a Trace, site: &OpSite) -> Self {
        let list = |json| arguments::parse::<Vec<Argument>>(trace, json).unwrap_or_default();
        let strides = list(site.input_strides).into_iter().chain(std::iter::repeat(Argument::default()));
        let described = list(site.input_shapes).into_iter().zip(list(site.input_types)).zip(strides);
        let tensors = described.map(|((shape, element), strides)| Tensor::read(shape, element, strides)).collect();
        Inputs { tensors, values: list(site.concrete_inputs) }
    }

    pub fn tensor(&self, position: usize) -> Option<&Tensor> {
        self.tensors.get(position)?.as_ref()
    }

    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().flatten()
    }

    /// The bytes of all tensors. `None` without any.
    pub fn bytes(&self) -> Option<i64> {
        self.tensors().next()?;
        self.tensors().try_fold(0i64, |sum, tensor| sum.checked_add(tensor.bytes))
    }

    pub fn integers(&self, position: usize) -> Option<Vec<i64>> {
        self.list(position, |item| item.parse().ok())
    }

    pub fn flags(&self, position: usize) -> Option<Vec<bool>> {
        self.list(position, |item| item.to_ascii_lowercase().parse().ok())
    }

    pub fn flag(&self, position: usize) -> Option<bool> {
        self.flags(position)?.first().copied()
    }

    /// Values are printed as Python would: `[1, 2]`, `True`.
    fn list<T>(&self, position: usize, read: fn(&str) -> Option<T>) -> Option<Vec<T>> {
        let text = self.values.get(position)?.text()?;
        text.trim_matches(['[', ']']).split(',').map(|item| read(item.trim())).collect()
    }
}
