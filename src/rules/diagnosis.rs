//! Why a node is held.
