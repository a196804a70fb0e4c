//! Tests of intervention.
