"""What came of each setup: results, the scorecard and lessons."""
