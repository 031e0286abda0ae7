//! ResNet v1.5 at inference, from weights with timm's and torchvision's names.

use std::path::Path;

use opwright::ops;
use opwright::prelude::*;

use crate::weights::Weights;

/// A ResNet of any depth. The weights say which.
pub struct ResNet {
    stem: ConvNorm,
    blocks: Vec<Block>,
    classifier_weight: Tensor,
    classifier_bias: Tensor,
}

/// Two convolutions, or the three of a bottleneck, around a shortcut.
struct Block {
    layers: Vec<ConvNorm>,
    shortcut: Option<ConvNorm>,
}

/// A convolution that keeps the image's size but for its stride, then a batch norm.
struct ConvNorm {
    filters: Tensor,
    stride: i32,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor,
    shift: Tensor,
}

impl ResNet {
    /// Reads a `model.safetensors`. The network runs where its weights are, which is `place`.
    pub fn load(path: &Path, place: Place) -> Result<Self> {
        Self::new(&Weights::load(path, place)?)
    }

    pub(crate) fn new(weights: &Weights) -> Result<Self> {
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            for position in 0.. {
                let name = format!("layer{stage}.{position}");
                if position > 0 && !weights.has(&format!("{name}.conv1.weight")) {
                    break;
                }
                let stride = if stage > 1 && position == 0 { 2 } else { 1 };
                blocks.push(Block::load(weights, &name, stride)?);
            }
        }
        Ok(Self {
            stem: ConvNorm::load(weights, "conv1", "bn1", 2)?,
            blocks,
            classifier_weight: weights.take("fc.weight")?,
            classifier_bias: weights.take("fc.bias")?,
        })
    }

    /// The logits, `[N, classes]`, of normalised RGB images, `[N, 3, H, W]`.
    pub fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let stem = ops::relu_(&self.stem.forward(images)?)?;
        let pooled = ops::max_pool2d::with().strides(&[2]).padding(&[1]).call(&stem, &[3])?;
        let features = self.blocks.iter().try_fold(pooled, |x, block| block.forward(&x))?;
        let features = ops::adaptive_avg_pool2d(&features, &[1])?.flatten(1, 3)?;
        ops::linear(&features, &self.classifier_weight, Some(&self.classifier_bias))
    }
}

impl Block {
    fn load(weights: &Weights, name: &str, stride: i32) -> Result<Self> {
        // The stride is on the first 3x3 convolution.
        let is_bottleneck = weights.has(&format!("{name}.conv3.weight"));
        let strides = if is_bottleneck { vec![1, stride, 1] } else { vec![stride, 1] };
        let layers = (1..).zip(strides).map(|(layer, stride)| {
            let (conv, norm) = (format!("{name}.conv{layer}"), format!("{name}.bn{layer}"));
            ConvNorm::load(weights, &conv, &norm, stride)
        });
        let layers = layers.collect::<Result<_>>()?;
        let (conv, norm) = (format!("{name}.downsample.0"), format!("{name}.downsample.1"));
        let has_shortcut = weights.has(&format!("{conv}.weight"));
        let shortcut = has_shortcut.then(|| ConvNorm::load(weights, &conv, &norm, stride));
        Ok(Self { layers, shortcut: shortcut.transpose()? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut y = self.layers[0].forward(x)?;
        for layer in &self.layers[1..] {
            y = layer.forward(&ops::relu_(&y)?)?;
        }
        let shortcut = self.shortcut.as_ref().map(|shortcut| shortcut.forward(x)).transpose()?;
        ops::relu_(&ops::add_(&y, shortcut.as_ref().unwrap_or(x))?)
    }
}

impl ConvNorm {
    fn load(weights: &Weights, conv: &str, norm: &str, stride: i32) -> Result<Self> {
        Ok(Self {
            // `conv2d` would convert the filters on every call.
            filters: weights.take(&format!("{conv}.weight"))?.to_layout(Layout::ChannelsLast)?,
            stride,
            mean: weights.take(&format!("{norm}.running_mean"))?,
            variance: weights.take(&format!("{norm}.running_var"))?,
            scale: weights.take(&format!("{norm}.weight"))?,
            shift: weights.take(&format!("{norm}.bias"))?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (strides, padding) = ([self.stride], [self.filters.dim(-1)? as i32 / 2]);
        let y =
            ops::conv2d::with().strides(&strides).padding(&padding).call(x, &self.filters, None)?;
        ops::batch_norm(&y, &self.mean, &self.variance, Some(&self.scale), Some(&self.shift))
    }
}
