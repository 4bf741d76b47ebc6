"""The shared vocabulary: plain frozen data and the protocols at the edges. No I/O."""
