//! `RunMetadata` and `StepStats` of TensorFlow and OneFlow.

pub mod tables;
