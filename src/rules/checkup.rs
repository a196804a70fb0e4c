//! What would go wrong in a cluster.
