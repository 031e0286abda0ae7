//! A layer's weight, whether it is quantised or not.

use opwright::{DType, IntoPlace, Result, Tensor, ops};

use super::Format;

/// A tensor of floats, or the bytes of one in a [`Format`]. Model code that holds its weights so serves both.
#[derive(Clone, Debug)]
pub struct Weight {
    stored: Tensor,
    format: Option<&'static Format>,
    dims: Vec<usize>,
}

impl Weight {
    /// The weight whose rows are stored in the format of this name. `bytes` is a uint8 tensor with the weight's dims, but
    /// for the last, which counts the bytes of a row.
    pub fn quantized(bytes: Tensor, format: &str) -> Result<Self> {
        let format = Format::named(format)?;
        let dims = crate::standard::quantized::decoded_dims(bytes.meta(), format)?;
        Ok(Self { stored: bytes, format: Some(format), dims })
    }

    /// The size of each axis, in elements.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The format, if the weight is quantised.
    pub fn format(&self) -> Option<&'static Format> {
        self.format
    }

    /// The tensor that holds it: its elements, or if it is quantised, its bytes.
    pub fn stored(&self) -> &Tensor {
        &self.stored
    }

    /// The same weight in `place`, where it takes as many bytes.
    pub fn to(&self, place: impl IntoPlace) -> Result<Self> {
        Ok(Self { stored: self.stored.to(place)?, ..self.clone() })
    }

    /// All the elements, in `dtype`.
    pub fn dequantize(&self, dtype: DType) -> Result<Tensor> {
        match self.format {
            Some(format) => ops::dequantize::with().dtype(dtype).call(&self.stored, format.name()),
            None => self.stored.to_dtype(dtype),
        }
    }

    /// [`ops::linear()`] or [`ops::quantized_linear()`] with this weight.
    pub fn linear(&self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        match self.format {
            Some(format) => ops::quantized_linear(x, &self.stored, bias, format.name()),
            None => ops::linear(x, &self.stored, bias),
        }
    }

    /// The row for each of `ids`, in `dtype`. Only those rows are decoded.
    pub fn embedding(&self, ids: &Tensor, dtype: DType) -> Result<Tensor> {
        match self.format {
            Some(format) => {
                ops::quantized_embedding::with().dtype(dtype).call(ids, &self.stored, format.name())
            }
            None => ops::embedding(ids, &self.stored)?.to_dtype(dtype),
        }
    }
}

impl From<Tensor> for Weight {
    fn from(tensor: Tensor) -> Self {
        Self { dims: tensor.dims().to_vec(), stored: tensor, format: None }
    }
}
