//! Tests of disruption.
