//! XProf's inputs: the XSpace that JAX and TensorFlow record, and the op statistics that XProf derives from it.

pub mod tables;
