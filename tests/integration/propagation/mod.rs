//! Tests of propagation.
