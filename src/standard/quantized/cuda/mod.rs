//! The ops on quantised weights, on a GPU. Their kernels are printed from each format's traced function.

pub(crate) mod project;
mod source;

use opwright::cuda::{Cuda, Epilogue, Grid};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;
use opwright::quantized::Format;

use super::{FEW_ROWS, SLAB_ELEMENTS, format_named};
use project::{Project, Projection};
use source::{Sources, print_format};

static DECODERS: Sources<&str> = Sources::new();

#[kernel(place = cuda, dtypes = [floats])]
fn dequantize<T: FloatElement>(
    launch: Launch<Cuda>,
    weight: OnDevice<In<u8>>,
    format: &str,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    decode(&launch, format_named(format)?, &weight, &out)
}

fn decode(
    launch: &Launch<Cuda>,
    format: &Format,
    weight: &DeviceTensor,
    out: &DeviceTensor,
) -> Result<()> {
    let source = DECODERS.get(format.name(), |text| print_format(text, "Format", format))?;
    let blocks = weight.meta().numel() / format.block_bytes();
    launch.run(source, "decode_blocks<Format>", Grid::per_element(blocks), &[weight, &blocks, out])
}

/// Many rows go to the library's product, a slab of the weight at a time. A GPU never rounds `x`.
#[kernel(place = cuda, tier = vendor, dtypes = [floats])]
fn quantized_linear<T: FloatElement>(
    launch: Launch<Cuda>,
    x: OnDevice<In<T>>,
    weight: OnDevice<In<u8>>,
    bias: Option<OnDevice<In<T>>>,
    format: &str,
    _exact: bool,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let (format, outputs) = (format_named(format)?, weight.dims()[0]);
    let (rows, depth) = (out.meta().numel() / outputs, format.elements_in(weight.dims()[1])?);
    if rows <= FEW_ROWS && T::DTYPE != DType::F64 {
        let projections = &[Projection {
            weight: &weight,
            format: Some(format),
            bias: bias.as_deref(),
            out: &out,
        }];
        return Project {
            x: &x,
            gain: None,
            epsilon: None,
            projections,
            residual: None,
            is_gated: false,
        }
        .queue(&launch);
    }
    // The library is fastest on whole tiles of columns.
    let len = (SLAB_ELEMENTS / depth.max(1)).max(1).next_multiple_of(128).min(outputs);
    let (x, out) = (x.reshape(&[rows, depth])?, out.reshape(&[rows, outputs])?);
    let room = launch.scratch(Meta::new(&[len, depth], T::DTYPE)?)?;
    for first in (0..outputs).step_by(len) {
        let len = len.min(outputs - first);
        let (slab, bias) = (
            room.narrow(0, 0, len)?,
            bias.as_ref().map(|it| it.narrow(0, first, len)).transpose()?,
        );
        decode(&launch, format, &weight.narrow(0, first, len)?, &slab)?;
        let epilogue = Epilogue { bias: bias.as_ref(), ..Epilogue::default() };
        launch.multiply_then(
            &x,
            &slab.read_only().permute(&[1, 0])?,
            epilogue,
            &out.narrow(1, first, len)?,
        )?;
    }
    Ok(())
}
