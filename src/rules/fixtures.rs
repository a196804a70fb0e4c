//! Facts for tests of the rules.
